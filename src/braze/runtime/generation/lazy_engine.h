// A model's engine, started when it is first wanted, and again in a forked child.
#pragma once

#include "braze/engine/engine.h"
#include "braze/plan/language_model.h"
#include "braze/runtime/executable.h"
#include "braze/support/locks.h"

namespace braze {

class LazyEngine;

// What drafts for a model: lookup, a smaller model, or nothing.
struct DraftSource {
  bool looks_up = false;
  std::shared_ptr<LazyEngine> model;
  int64_t tokens = 0;
};

// Safe to use from any thread.
class LazyEngine {
 public:
  LazyEngine(std::shared_ptr<const Executable> executable, const Capacity& capacity, DraftSource draft)
      : executable_(std::move(executable)), capacity_(capacity), draft_(std::move(draft)) {}

  const Capacity& capacity() const { return capacity_; }
  std::shared_ptr<engine::Engine> get();
  // Without starting it.
  GenerationCounters counters();

 private:
  engine::Speculation speculation() const;

  std::shared_ptr<const Executable> executable_;
  Capacity capacity_;
  DraftSource draft_;
  ForkSafeMutex mutex_;
  std::shared_ptr<engine::Engine> engine_;
};

}  // namespace braze
