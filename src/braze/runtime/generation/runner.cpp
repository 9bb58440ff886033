#include "braze/runtime/generation/runner.h"

#include <functional>

#include "braze/support/text.h"

namespace braze {

Runner::Runner(std::shared_ptr<const Executable> executable, const Capacity& capacity)
    : executable_(std::move(executable)), capacity_(capacity), pool_(*executable_, capacity) {}

// A fault that ends a CUDA context is returned by every later call.
bool Runner::has_device() try {
  queue().submit(queue().own_stream(), [](Stream) {});
  queue().synchronize();
  return true;
} catch (const Error&) {
  return false;
}

Runner::StepTiming Runner::time_step(int64_t sequences, int64_t cached, double budget_seconds) {
  engine::BlockManager blocks(pool_, /*caches_prefixes=*/false);
  const int64_t tokens = sequences * blocks.pages_for(cached + 1) * blocks.page_tokens();
  if (!blocks.can_extend({}, {tokens})) fail("{}", pool_.shortage(tokens));
  pool_.cache().fill_with_noise();

  engine::ModelTraits model = plain_traits();
  model.max_context = cached + 2;
  engine::Step step{.tokens = sequences, .outputs = sequences};
  for (int64_t row = 0; row < sequences; ++row) {
    const auto sequence = std::make_shared<engine::Sequence>();
    sequence->ids.assign(cached + 1, row % model.vocabulary);
    sequence->job = std::make_shared<engine::Job>(engine::Request{.prompt = sequence->ids}, model, "the prompt");
    blocks.extend(sequence->table, {cached + 1});
    step.pieces.push_back({sequence, sequence->job, cached, 1, 1, row});
  }
  const Queue::Work work = repeatable(step);
  const int64_t before = counters().direct_launches;
  queue().submit(queue().own_stream(), work);
  const int64_t launches = counters().direct_launches - before;
  return {measure(queue(), work, budget_seconds), launches};
}

engine::ModelTraits Runner::plain_traits() const {
  const LanguageModel& model = language_model_of(plan());
  return {.vocabulary = model.vocabulary, .max_context = capacity_.max_context, .stop_ids = model.stop_ids};
}

const EntryPoint& entry_with_ports(const Plan& plan, std::string_view name, std::string_view inputs, size_t outputs) {
  const EntryPoint& entry = entry_named(plan, name);
  if (join(entry.inputs, " ", std::mem_fn(&Port::name)) != inputs || entry.outputs.size() != outputs) {
    fail("the entry point {} has ports that this version of Braze doesn't know. Compile the model again.",
         in_quotes(name));
  }
  return entry;
}

std::unique_ptr<Runner> make_runner(const std::shared_ptr<const Executable>& executable, const Capacity& capacity) {
  const auto make = is_paged(language_model_of(executable->artifact->plan())) ? make_paged_runner : make_slab_runner;
  return make(executable, capacity);
}

}  // namespace braze
