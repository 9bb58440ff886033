#include "braze/profiler/timed_run.h"

#include "braze/runtime/cpu/thread_pool.h"
#include "braze/runtime/gpu.h"
#include "braze/runtime/signature.h"
#include "braze/support/error.h"

namespace braze {
namespace {

std::shared_ptr<const KvCache> filled_cache(const Model& model, int64_t pages) {
  if (pages == 0) return nullptr;
  const auto cache = std::make_shared<const KvCache>(*model.executable(), pages);
  cache->fill_with_noise();
  return cache;
}

}  // namespace

TimedRun::TimedRun(const Model& model, const TimedInputs& timed)
    : model_(model),
      entry_(*timed.entry),
      context_(model.make_context(entry_.name, filled_cache(model, timed.pages))),
      queue_(model.device().make_queue()) {
  for (const Tensor& output : context_->run(timed.inputs)) device_outputs_.push_back(place(output));
  launches_ = context_->counters().direct_launches;
  std::vector<Extents> extents;
  for (size_t i = 0; i < timed.inputs.size(); ++i) {
    extents.push_back(timed.inputs[i].extents());
    device_inputs_.push_back(place(convert_input(entry_.inputs[i], timed.inputs[i])));
  }
  inputs_ = views_of(device_inputs_);
  outputs_ = views_of(device_outputs_);
  symbols_ = bind_symbols(entry_, extents);
  if (timed.pages != 0) symbols_.emplace("pages", timed.pages);
}

Tensor TimedRun::place(const Tensor& tensor) {
  const Memory memory = device().allocate(tensor.byte_size(), "the inputs and outputs");
  queue_->upload(memory.get(), tensor.bytes());
  return {tensor.dtype(), tensor.extents(), memory.get(), memory};
}

const Bucket& TimedRun::bucket() const { return bucket_for(entry_, symbols_); }

void TimedRun::enqueue(Stream stream, LaunchObserver* observer) {
  context_->set_observer(observer);
  context_->enqueue(inputs_, outputs_, stream);
}

Timing TimedRun::time() {
  const Timing timing = measure(
      *queue_, [&](Stream stream) { enqueue(stream); }, kBudgetSeconds);
  context_->synchronize();
  return timing;
}

void TimedRun::sample(const Queue::Work& work, const std::function<void(double)>& on_sample) {
  constexpr int kFewestSamples = 5;
  constexpr int kMostSamples = 200;
  double microseconds_left = kBudgetSeconds * 1e6;
  for (int i = 0; i < kFewestSamples || (i < kMostSamples && microseconds_left > 0); ++i) {
    const double microseconds = queue_->time(work);
    on_sample(microseconds);
    microseconds_left -= 2 * microseconds;
  }
}

std::string device_name(const Device& device, int ordinal) {
  std::string why_not;
  if (device.is_gpu()) return find_gpu(ordinal, why_not).value().name;
  return fmt::format("the CPU, {} thread{}", cpu_thread_count(), cpu_thread_count() == 1 ? "" : "s");
}

}  // namespace braze
