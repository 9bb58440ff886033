#include "braze/profiler/tracers.h"
#include "braze/runtime/cuda/cuda_device.h"
#include "braze/support/error.h"

namespace braze::cuda {

void drain(const Device& device) {
  const ContextScope scope(context_of(device));
  check(driver().cuCtxSynchronize(), "finish the work queued before profiling");
}

std::unique_ptr<Recording> record_run(TimedRun& run, LaunchObserver& observer, const Queue::Work& epilogue) {
  std::unique_ptr<Recording> recording = run.queue().record([&](Stream stream) {
    run.enqueue(stream, &observer);
    if (epilogue) epilogue(stream);
  });
  if (!recording) fail("another thread synchronised the GPU while the run was recorded. Profile when others are idle.");
  return recording;
}

}  // namespace braze::cuda
