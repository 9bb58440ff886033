// The part of the engine that knows a device: it turns steps into inputs and launches. The runtime has the runners.
#pragma once

#include "braze/engine/scheduler.h"

namespace braze::engine {

// For one thread at a time.
class ModelRunner {
 public:
  struct Setup {
    ModelTraits model;
    StepLimits limits;
    bool caches_prefixes = true;
  };

  virtual ~ModelRunner() = default;
  virtual Setup setup() const = 0;
  virtual PagePool& pool() = 0;

  // Enqueues it behind the others, of which at most ModelTraits::most_steps_ahead have not been waited for. It reads
  // the step's sequences only during the call. If it throws, it has waited for all that it enqueued.
  virtual void submit(const Step& step) = 0;
  // Steps are waited for in order. Their jobs then have the logits that they asked for.
  virtual void wait(const Step& step) = 0;
  // Of the step that was waited for last.
  virtual const RowResult& result(const Step& step, int64_t row) const = 0;

  // After a failure: whether the device can still run anything.
  virtual bool has_device() = 0;

  virtual LaunchCounters counters() const = 0;
};

}  // namespace braze::engine
