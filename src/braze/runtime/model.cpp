#include "braze/runtime/model.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <tuple>

#include "braze/runtime/generation/calls.h"
#include "braze/runtime/generation/lazy_engine.h"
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

void check_draft(const Plan& plan, const Plan* draft, const DraftOptions& options) {
  if (!options.looks_up && draft == nullptr) {
    if (options.tokens != 0) fail("draft_tokens is the length of a draft. Give a draft too.");
    return;
  }
  if (options.looks_up && draft != nullptr) fail("a draft comes from lookup or from a model. Give one of them.");
  if (options.tokens < 0 || options.tokens > engine::kMostDraftTokens) {
    fail("draft_tokens is {}, and must be from 1 to {}.", options.tokens, engine::kMostDraftTokens);
  }
  const LanguageModel& model = language_model_of(plan);
  if (!is_paged(model)) fail("this artifact is of the first release, which can't check a draft. Compile it again.");
  if (draft == nullptr) return;
  if (!draft->language_model) fail("the draft is no language model. Give one that was compiled from a checkpoint.");
  // Models of one family pad their vocabularies differently.
  constexpr int64_t kPadding = 1024;
  if (std::abs(draft->language_model->vocabulary - model.vocabulary) > std::min(kPadding, model.vocabulary / 100)) {
    fail("the draft has {} ids, and the model {}. Give a draft with the same tokenizer.",
         draft->language_model->vocabulary, model.vocabulary);
  }
}

Model::Model(std::shared_ptr<const Artifact> artifact, int device, const Capacity& capacity, const DraftOptions& draft)
    : contexts_(std::make_shared<Contexts>()) {
  // Before the weights are read, which takes long.
  const bool has_engine = artifact->plan().language_model || capacity != Capacity();
  const Capacity chosen = has_engine ? choose_capacity(artifact->plan(), capacity) : Capacity();
  check_draft(artifact->plan(), draft.model != nullptr ? &draft.model->artifact().plan() : nullptr, draft);
  executable_ = std::make_shared<Executable>(std::move(artifact), device);
  const DraftSource source{draft.looks_up, draft.model != nullptr ? draft.model->engine_ : nullptr, draft.tokens};
  if (has_engine) engine_ = std::make_shared<LazyEngine>(executable_, chosen, source);
}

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
  return EventReader(engine()).logits(
      {.prompt = {ids.begin(), ids.end()}, .max_new_tokens = 0, .logits = engine::Request::Logits::kAll},
      check_interrupt);
}

Completion Model::generate(const TokenIds& prompt, const GenerateOptions& options,
                           const TokenCallback& on_token) const {
  return generate_batch({&prompt, 1}, options, on_token).front();
}

std::vector<Completion> Model::generate_batch(std::span<const TokenIds> prompts, const GenerateOptions& options,
                                              const TokenCallback& on_token) const {
  EventReader reader(engine());
  check_options(request_for({}, options), reader.client().engine().model());
  std::vector<engine::Request> requests;
  for (const TokenIds& prompt : prompts) requests.push_back(request_for(prompt, options));
  reader.client().submit_all(std::move(requests));

  std::vector<Completion> completions(prompts.size());
  for (size_t unfinished = prompts.size(); unfinished > 0;) {
    engine::Event event = reader.next(options.check_interrupt);
    const auto prompt = static_cast<size_t>(event.request);
    Completion& completion = completions[prompt];
    if (add_to(completion, event) && on_token && !on_token({prompt, completion.ids.back()})) break;
    if (event.reason == FinishReason::kFailed) {
      fail("{}{}", prompts.size() == 1 ? "" : fmt::format("in prompt {}, ", prompt), event.error);
    }
    if (event.reason != FinishReason::kUnfinished) --unfinished;
  }
  // The reader cancels them as it goes.
  for (Completion& completion : completions) {
    const bool has_ended = completion.reason != FinishReason::kUnfinished && completion.reason != FinishReason::kFailed;
    if (!has_ended) completion.reason = FinishReason::kCancelled;
  }
  return completions;
}

Session Model::session(std::string cache_salt) const { return {lazy_engine(), std::move(cache_salt)}; }

std::shared_ptr<engine::Engine> Model::engine() const { return lazy_engine()->get(); }

const Capacity& Model::capacity() const { return lazy_engine()->capacity(); }

GenerationCounters Model::generation_counters() const { return engine_ ? engine_->counters() : GenerationCounters(); }

const std::shared_ptr<LazyEngine>& Model::lazy_engine() const {
  language_model();  // fails if there is none
  return engine_;
}

}  // namespace braze
