// The engine's model runners: one for paged models, and one for those of format 1.
#pragma once

#include "braze/engine/model_runner.h"
#include "braze/runtime/generation/kv_pool.h"
#include "braze/runtime/timing.h"

namespace braze {

class Runner : public engine::ModelRunner {
 public:
  struct StepTiming {
    Timing timing;
    int64_t launches = 0;
  };

  engine::PagePool& pool() final { return pool_; }
  bool has_device() final;
  // Of a greedy decode step, replayed in place with every sequence `cached` tokens long. No engine has the runner.
  StepTiming time_step(int64_t sequences, int64_t cached, double budget_seconds);

 protected:
  Runner(std::shared_ptr<const Executable> executable, const Capacity& capacity);

  // Sets up the device for a step that only decodes, and returns the work that runs it, any number of times.
  virtual Queue::Work repeatable(const engine::Step& step) = 0;
  virtual Queue& queue() = 0;

  const Executable& executable() const { return *executable_; }
  const Plan& plan() const { return executable_->artifact->plan(); }
  const Capacity& capacity() const { return capacity_; }
  const KvPool& kv_pool() const { return pool_; }
  engine::ModelTraits plain_traits() const;

 private:
  std::shared_ptr<const Executable> executable_;
  Capacity capacity_;
  KvPool pool_;
};

// Fails unless the plan's entry point has inputs of these names, and so many outputs.
const EntryPoint& entry_with_ports(const Plan& plan, std::string_view name, std::string_view inputs, size_t outputs);

// `capacity` is from choose_capacity.
std::unique_ptr<Runner> make_runner(const std::shared_ptr<const Executable>& executable, const Capacity& capacity);
std::unique_ptr<Runner> make_paged_runner(const std::shared_ptr<const Executable>& executable,
                                          const Capacity& capacity);
std::unique_ptr<Runner> make_slab_runner(const std::shared_ptr<const Executable>& executable, const Capacity& capacity);

}  // namespace braze
