// The runtime's public interface: an artifact, loaded on a device and ready to run.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/runtime/context.h"
#include "braze/runtime/decoder_pool.h"
#include "braze/runtime/session.h"

namespace braze {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Safe to use from any number of threads. Copies share the weights, and contexts keep them alive.
class Model {
 public:
  // `device` is a CUDA ordinal, and means nothing to a model for the CPU.
  static Model load(const std::string& path, int device = 0) { return Model(Artifact::open(path), device); }
  explicit Model(std::shared_ptr<const Artifact> artifact, int device = 0);

  const Artifact& artifact() const { return *executable_->artifact; }
  const std::shared_ptr<const Executable>& executable() const { return executable_; }
  Device& device() const { return executable_->device; }
  const EntryPoint& entry_point() const { return artifact().plan().entry_points.front(); }
  const std::vector<Port>& inputs() const { return entry_point().inputs; }
  const std::vector<Port>& outputs() const { return entry_point().outputs; }

  // For the given dimensions, or for inputs of the given extents.
  std::vector<Extents> output_shapes(const SymbolValues& dimensions) const;
  std::vector<Extents> output_shapes(std::span<const Extents> inputs) const;

  std::unique_ptr<Context> make_context() const;
  // For one of a language model's entry points alone. See Context for `cache`.
  std::unique_ptr<Context> make_context(std::string_view entry, std::shared_ptr<const KvCache> cache = nullptr) const;

  // Context::run on a context that no other thread is using. The inputs may come in any order.
  std::vector<NamedTensor> run(std::span<const NamedTensor> inputs) const;

  // Context::enqueue on a context kept for `stream`. A bad index fails the next synchronize, or an enqueue on the same
  // stream that comes first.
  void enqueue(std::span<const TensorView> inputs, std::span<const TensorView> outputs, Stream stream) const;
  void synchronize() const;

  // A model from a checkpoint has these in place of run and enqueue. docs/generation.md is their manual.
  bool is_language_model() const { return artifact().plan().language_model.has_value(); }
  const LanguageModel& language_model() const { return language_model_of(artifact().plan()); }
  // f32[ids, vocabulary]: row i is for the token after ids[i].
  Tensor logits(std::span<const int64_t> ids, const InterruptCheck& check_interrupt = {}) const;
  Completion generate(const TokenIds& prompt, const GenerateOptions& options = {},
                      const TokenCallback& on_token = {}) const;
  // Past the model's max_sequences, the prompts take turns.
  std::vector<Completion> generate_batch(std::span<const TokenIds> prompts, const GenerateOptions& options = {},
                                         const TokenCallback& on_token = {}) const;
  Session session() const { return Session(*decoders_); }
  // Of the calls and sessions that have ended.
  GenerationCounters generation_counters() const { return decoders_->counters(); }

 private:
  struct Contexts;
  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<Contexts> contexts_;
  std::shared_ptr<DecoderPool> decoders_;
};

}  // namespace braze
