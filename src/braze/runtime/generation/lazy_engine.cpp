#include "braze/runtime/generation/lazy_engine.h"

#include "braze/runtime/generation/runner.h"

namespace braze {

engine::Speculation LazyEngine::speculation() const {
  if (!draft_.model) return {draft_.looks_up ? engine::make_lookup_drafter() : nullptr, draft_.tokens};
  constexpr double kOverhead = 0.05;  // of a step that reads no weight
  const auto bytes = [](const LazyEngine& of) {
    return static_cast<double>(weight_bytes(of.executable_->artifact->plan()));
  };
  const double cost = kOverhead + bytes(*draft_.model) / bytes(*this);
  const int64_t vocabulary = language_model_of(executable_->artifact->plan()).vocabulary;
  return {engine::make_model_drafter(draft_.model->get(), cost, vocabulary), draft_.tokens};
}

std::shared_ptr<engine::Engine> LazyEngine::get() {
  // Before the lock, since the draft's engine has one of its own.
  engine::Speculation drafts = speculation();
  const std::lock_guard lock(mutex_);
  if (!engine_ || engine_->is_inherited())
    engine_ = std::make_shared<engine::Engine>(make_runner(executable_, capacity_), std::move(drafts));
  return engine_;
}

GenerationCounters LazyEngine::counters() {
  const std::lock_guard lock(mutex_);
  return engine_ && !engine_->is_inherited() ? engine_->counters() : GenerationCounters();
}

}  // namespace braze
