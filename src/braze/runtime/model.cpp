#include "braze/runtime/model.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <tuple>

#include "braze/runtime/generation.h"
#include "braze/runtime/signature.h"
#include "braze/support/locks.h"

namespace braze {

struct Model::Contexts {
  struct Lane {
    CallMutex mutex{"the model"};
    std::unique_ptr<Context> context;
  };
  // Streams past this many share lanes, and so wait for each other.
  static constexpr size_t kLanes = 8;

  Lane& lane_for(Stream stream) {
    const std::lock_guard lock(mutex);
    const auto known = static_cast<size_t>(std::ranges::find(streams, stream) - streams.begin());
    if (known < streams.size()) return usable(lanes[known]);
    const size_t oldest = streams_seen++ % kLanes;
    streams.resize(std::min(streams_seen, kLanes));
    streams[oldest] = stream;
    return usable(lanes[oldest]);
  }

  Lane& lane_at(size_t index) {
    const std::lock_guard lock(mutex);
    return usable(lanes[index]);
  }

  static Lane& usable(std::unique_ptr<Lane>& lane) {
    // A lane that a fork caught in use may be half changed, so it isn't even destroyed.
    if (lane && lane->mutex.is_abandoned()) std::ignore = lane.release();
    if (!lane) lane = std::make_unique<Lane>();
    return *lane;
  }

  std::unique_ptr<Context> take_idle() {
    const std::lock_guard lock(mutex);
    if (idle.empty()) return nullptr;
    std::unique_ptr<Context> warmest = std::move(idle.back());
    idle.pop_back();
    return warmest;
  }

  void put_idle(std::unique_ptr<Context> context) {
    const std::lock_guard lock(mutex);
    idle.push_back(std::move(context));
  }

  ForkSafeMutex mutex;
  std::vector<std::unique_ptr<Context>> idle;       // for run
  std::array<std::unique_ptr<Lane>, kLanes> lanes;  // for enqueue
  std::vector<Stream> streams;                      // of each lane
  size_t streams_seen = 0;
};

Model::Model(std::shared_ptr<const Artifact> artifact, int device)
    : executable_(std::make_shared<Executable>(std::move(artifact), device)),
      contexts_(std::make_shared<Contexts>()),
      decoders_(std::make_shared<DecoderPool>(executable_)) {}

std::vector<Extents> Model::output_shapes(const SymbolValues& dimensions) const {
  return extents_of(outputs(), bind_symbols(entry_point(), dimensions));
}

std::vector<Extents> Model::output_shapes(std::span<const Extents> inputs) const {
  return extents_of(outputs(), bind_symbols(entry_point(), inputs));
}

std::unique_ptr<Context> Model::make_context() const {
  refuse_language_model(artifact().plan());
  return std::make_unique<Context>(executable_, entry_point());
}

std::unique_ptr<Context> Model::make_context(std::string_view entry, std::shared_ptr<const KvCache> cache) const {
  return std::make_unique<Context>(executable_, entry_named(artifact().plan(), entry), std::move(cache));
}

std::vector<NamedTensor> Model::run(std::span<const NamedTensor> inputs) const {
  refuse_language_model(artifact().plan());
  const std::vector<Tensor> ordered = in_port_order(entry_point().inputs, inputs, &NamedTensor::tensor, "input");

  std::unique_ptr<Context> context = contexts_->take_idle();
  if (!context) context = make_context();
  const auto give_back = [this](Context* used) { contexts_->put_idle(std::unique_ptr<Context>(used)); };
  const std::unique_ptr<Context, decltype(give_back)> borrowed(context.release(), give_back);
  std::vector<Tensor> results = borrowed->run(ordered);

  std::vector<NamedTensor> named;
  for (size_t i = 0; i < results.size(); ++i) named.push_back({outputs()[i].name, std::move(results[i])});
  return named;
}

void Model::enqueue(std::span<const TensorView> inputs, std::span<const TensorView> outputs, Stream stream) const {
  Contexts::Lane& lane = contexts_->lane_for(stream);
  const std::lock_guard lock(lane.mutex);
  if (!lane.context) lane.context = make_context();
  try {
    lane.context->check_faults();
  } catch (const Error& error) {
    fail("in an earlier run, {}", error.what());
  }
  lane.context->enqueue(inputs, outputs, stream);
}

void Model::synchronize() const {
  for (size_t index = 0; index < Contexts::kLanes; ++index) {
    Contexts::Lane& lane = contexts_->lane_at(index);
    const std::lock_guard lock(lane.mutex);
    if (lane.context) lane.context->synchronize();
  }
}

Tensor Model::logits(std::span<const int64_t> ids, const InterruptCheck& check_interrupt) const {
  check_prompt(ids, language_model(), "the prompt");
  return decoders_->take(1, language_model().max_sequences)->all_logits(ids, check_interrupt);
}

Completion Model::generate(const TokenIds& prompt, const GenerateOptions& options,
                           const TokenCallback& on_token) const {
  return generate_batch({&prompt, 1}, options, on_token).front();
}

std::vector<Completion> Model::generate_batch(std::span<const TokenIds> prompts, const GenerateOptions& options,
                                              const TokenCallback& on_token) const {
  const LanguageModel& model = language_model();
  check_options(options, artifact().plan());
  std::vector<Transcript> transcripts;
  for (const TokenIds& prompt : prompts) {
    check_prompt(prompt, model, prompts.size() == 1 ? "the prompt" : fmt::format("prompt {}", transcripts.size()));
    transcripts.push_back({prompt});
  }
  if (prompts.empty()) return {};
  const DecoderPool::Lease decoder =
      decoders_->take(std::min(std::ssize(prompts), model.max_sequences), model.max_sequences);
  return Generation(*decoder, transcripts, options).finish(on_token);
}

}  // namespace braze
