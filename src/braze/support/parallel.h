// Loops whose iterations are dealt to threads.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>

namespace braze {

// The cores that this process may run on.
int core_count();
// The same, but 1 within a pool's task, whose neighbours have the others.
int spare_cores();

[[noreturn]] void fail_to_start_threads(int threads, const std::exception& cause);

using BlockTask = std::function<void(int64_t first, int64_t end)>;

class ThreadPool {
 public:
  // The thread that calls `run` counts as one.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // Calls `task` for 0 to count - 1. Any number of threads may call at once, and none waits for another's tasks. After
  // a task throws, no more start, and the exception is rethrown once the running ones end.
  void run(int64_t count, const std::function<void(int64_t)>& task);
  // The same, in blocks of `length`. The last may be shorter.
  void run_blocks(int64_t count, int64_t length, const BlockTask& task);

 private:
  struct Helpers;
  std::unique_ptr<Helpers> helpers_;
};

// The same on a pool of its own, for coarse work: reading and converting weights.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task);
void parallel_for_blocks(int64_t count, int64_t length, int threads, const BlockTask& task);

}  // namespace braze
