#include "braze/profiler/timed_run.h"

#include "braze/runtime/cpu/thread_pool.h"
#include "braze/runtime/gpu.h"
#include "braze/runtime/signature.h"
#include "braze/support/error.h"

namespace braze {
namespace {

std::shared_ptr<const KvCache> filled_cache(const Model& model, int64_t sequences) {
  if (sequences == 0) return nullptr;
  const auto cache = std::make_shared<const KvCache>(*model.executable(), sequences);
  cache->fill_with_noise();
  return cache;
}

}  // namespace

TimedRun::TimedRun(const Model& model, const TimedInputs& timed)
    : model_(model),
      entry_(*timed.entry),
      context_(model.make_context(entry_.name, filled_cache(model, timed.sequences))),
      queue_(model.device().make_queue()) {
  const std::vector<Tensor>& inputs = timed.inputs;
  const std::vector<Tensor> outputs = context_->run(inputs);
  launches_ = context_->counters().direct_launches;
  tensors_.reserve(inputs.size() + outputs.size());  // the views point into it
  std::vector<Extents> extents;
  for (size_t i = 0; i < inputs.size(); ++i) {
    extents.push_back(inputs[i].extents());
    place(convert_input(entry_.inputs[i], inputs[i]), inputs_);
  }
  for (const Tensor& output : outputs) place(output, outputs_);
  symbols_ = bind_symbols(entry_, extents);
}

void TimedRun::place(const Tensor& tensor, std::vector<TensorView>& views) {
  const Tensor& kept = tensors_.emplace_back(tensor);
  memory_.push_back(device().place(kept.bytes(), "the inputs and outputs"));
  views.push_back({memory_.back().get(), kept.dtype(), kept.extents()});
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
