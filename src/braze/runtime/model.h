// The runtime's public interface: an artifact, loaded on a device and ready to run.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/engine/engine.h"
#include "braze/plan/language_model.h"
#include "braze/runtime/context.h"
#include "braze/runtime/session.h"

namespace braze {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

class Model;

// Speculative decoding, which changes a language model's speed and not its tokens.
struct DraftOptions {
  bool looks_up = false;         // in the sequence itself
  const Model* model = nullptr;  // or a smaller one with the same tokenizer. It needn't outlive the call
  int64_t tokens = 0;            // in each draft. With 0, as many as pay
};

// Fails unless that model can have such drafts. `draft` is the plan of the options' model, if they have one.
void check_draft(const Plan& plan, const Plan* draft, const DraftOptions& options);

// Safe to use from any number of threads. Copies share the weights, and contexts keep them alive.
class Model {
 public:
  // `device` is a CUDA ordinal, and means nothing to a model for the CPU. The last two are for a language model.
  static Model load(const std::string& path, int device = 0, const Capacity& capacity = {},
                    const DraftOptions& draft = {}) {
    return Model(Artifact::open(path), device, capacity, draft);
  }
  explicit Model(std::shared_ptr<const Artifact> artifact, int device = 0, const Capacity& capacity = {},
                 const DraftOptions& draft = {});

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
  std::vector<Completion> generate_batch(std::span<const TokenIds> prompts, const GenerateOptions& options = {},
                                         const TokenCallback& on_token = {}) const;
  Session session(std::string cache_salt = "") const;
  // All those calls are its clients, and share its steps.
  std::shared_ptr<engine::Engine> engine() const;
  const Capacity& capacity() const;
  GenerationCounters generation_counters() const;

 private:
  struct Contexts;
  const std::shared_ptr<LazyEngine>& lazy_engine() const;

  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<Contexts> contexts_;
  std::shared_ptr<LazyEngine> engine_;  // null unless it is a language model
};

}  // namespace braze
