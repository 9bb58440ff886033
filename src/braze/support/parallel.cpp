// No library's pool passes the runtime's tests. A forked child has none of oneTBB's workers, and may hang on their
// locks. pthreadpool serves one caller at a time. Eigen's can't take back a queued task, so each loop would allocate.
#include "braze/support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "braze/support/arithmetic.h"
#include "braze/support/error.h"

namespace braze {
namespace {

// Waking a thread costs more than most gaps between launches, so a thread looks for a while before it sleeps.
template <class Condition>
void spin_until(const Condition& condition) {
  constexpr std::chrono::microseconds kPatience{100};
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

thread_local int tasks_under_way = 0;

struct Job {
  int64_t count;
  const std::function<void(int64_t)>& task;
  std::atomic<int64_t> next = 0;
  std::atomic<int> helpers = 0;  // changed only under the pool's lock
  std::atomic_flag failed;
  std::exception_ptr failure;

  void work() {
    ++tasks_under_way;
    try {
      for (int64_t index = next++; index < count; index = next++) task(index);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
    --tasks_under_way;
  }
};

}  // namespace

struct ThreadPool::Helpers {
  std::mutex mutex;
  std::condition_variable posted;
  std::condition_variable finished;
  std::vector<Job*> jobs;  // those that may have tasks left, oldest first
  std::atomic<bool> has_jobs = false;
  bool is_closing = false;
  std::vector<std::jthread> threads;

  ~Helpers() {
    const std::lock_guard lock(mutex);
    is_closing = true;
    posted.notify_all();
  }

  void serve() {
    while (true) {
      spin_until([&] { return has_jobs.load(); });
      std::unique_lock lock(mutex);
      posted.wait(lock, [&] { return has_jobs || is_closing; });
      if (is_closing) return;
      Job& job = *jobs.front();
      ++job.helpers;
      lock.unlock();

      job.work();
      lock.lock();
      withdraw(job);
      if (--job.helpers == 0) finished.notify_all();
    }
  }

  void share(Job& job) {
    std::unique_lock lock(mutex);
    jobs.push_back(&job);
    has_jobs = true;
    lock.unlock();
    posted.notify_all();

    job.work();
    spin_until([&] { return job.helpers == 0; });
    lock.lock();
    withdraw(job);
    finished.wait(lock, [&] { return job.helpers == 0; });
  }

  void withdraw(Job& job) {
    std::erase(jobs, &job);
    has_jobs = !jobs.empty();
  }
};

void fail_to_start_threads(int threads, const std::exception& cause) {
  fail("can't start {} threads: {}. Raise `ulimit -u` or `ulimit -v`, or use fewer.", threads, cause.what());
}

ThreadPool::ThreadPool(int threads) : helpers_(threads > 1 ? std::make_unique<Helpers>() : nullptr) {
  try {
    for (int i = 1; i < threads; ++i) helpers_->threads.emplace_back(&Helpers::serve, helpers_.get());
  } catch (const std::system_error& error) {
    fail_to_start_threads(threads, error);
  }
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(int64_t count, const std::function<void(int64_t)>& task) {
  Job job{count, task};
  if (helpers_ && count > 1) {
    helpers_->share(job);
  } else {
    job.work();
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

void ThreadPool::run_blocks(int64_t count, int64_t length, const BlockTask& task) {
  run(ceil_divide(count, length), [&](int64_t block) { task(block * length, std::min((block + 1) * length, count)); });
}

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task) {
  ThreadPool(static_cast<int>(std::min<int64_t>(threads, count))).run(count, task);
}

void parallel_for_blocks(int64_t count, int64_t length, int threads, const BlockTask& task) {
  ThreadPool(static_cast<int>(std::min<int64_t>(threads, ceil_divide(count, length)))).run_blocks(count, length, task);
}

int core_count() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

int spare_cores() { return tasks_under_way > 0 ? 1 : core_count(); }

}  // namespace braze
