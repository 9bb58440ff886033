#include "braze/runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <charconv>
#include <mutex>
#include <string_view>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/locks.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int kMaxThreads = 1024;

ThreadPool& shared_pool() {
  static ForkSafeMutex mutex;
  static ThreadPool* pool = nullptr;  // never destroyed: its threads end with the process
  const std::lock_guard lock(mutex);
  // A forked child has none of the threads, and maybe a lock that one of them held, so it starts afresh.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { pool = nullptr; });
  if (pool == nullptr) pool = new ThreadPool(cpu_thread_count());
  return *pool;
}

}  // namespace

int cpu_thread_count() {
  const ForkDelay delay;
  static const int count = [] {
    const std::string setting = environment_variable("BRAZE_NUM_THREADS");
    const std::string_view text = setting;
    if (text.empty()) return core_count();
    int threads = 0;
    if (std::from_chars(text.begin(), text.end(), threads).ptr != text.end() || threads < 1 || threads > kMaxThreads) {
      fail("BRAZE_NUM_THREADS is {}. Set it to a number from 1 to {}, or unset it.", in_quotes(text), kMaxThreads);
    }
    return threads;
  }();
  return count;
}

void run_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  if (count == 1) return task(0);
  shared_pool().run(count, task);
}

}  // namespace braze
