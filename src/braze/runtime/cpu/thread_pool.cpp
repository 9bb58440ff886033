#include "braze/runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/locks.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int kMaxThreads = 1024;

// Waking a thread costs more than most gaps between launches, so a thread looks for a while before it sleeps.
template <class Condition>
void spin_until(const Condition& condition) {
  constexpr std::chrono::microseconds kPatience{100};
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

struct Job {
  int64_t count;
  const std::function<void(int64_t)>& task;
  std::atomic<int64_t> next = 0;
  std::atomic<int> helpers = 0;  // changed only under the pool's lock
  std::atomic_flag failed;
  std::exception_ptr failure;

  void work() {
    try {
      for (int64_t index = next++; index < count; index = next++) task(index);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
};

// Never destroyed: its threads end with the process.
class ThreadPool {
 public:
  void run(Job& job) {
    std::unique_lock lock(mutex_);
    for (const int wanted = cpu_thread_count() - 1; workers_ < wanted; ++workers_) {
      std::thread(&ThreadPool::serve, this).detach();
    }
    jobs_.push_back(&job);
    has_jobs_ = true;
    lock.unlock();
    posted_.notify_all();

    job.work();
    spin_until([&] { return job.helpers == 0; });
    lock.lock();
    withdraw(job);
    finished_.wait(lock, [&] { return job.helpers == 0; });
  }

 private:
  [[noreturn]] void serve() {
    while (true) {
      spin_until([&] { return has_jobs_.load(); });
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return has_jobs_.load(); });
      Job& job = *jobs_.front();
      ++job.helpers;
      lock.unlock();

      job.work();
      lock.lock();
      withdraw(job);
      if (--job.helpers == 0) finished_.notify_all();
    }
  }

  void withdraw(Job& job) {
    std::erase(jobs_, &job);
    has_jobs_ = !jobs_.empty();
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::vector<Job*> jobs_;  // those that may have tasks left, oldest first
  std::atomic<bool> has_jobs_ = false;
  int workers_ = 0;
};

ThreadPool& shared_pool() {
  const ForkDelay delay;
  // A forked child has none of the threads, and maybe a lock that one of them held, so it starts afresh.
  static ThreadPool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
    return new ThreadPool;
  }();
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
  Job job{count, task};
  if (count > 1 && cpu_thread_count() > 1) {
    shared_pool().run(job);
  } else {
    job.work();
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace braze
