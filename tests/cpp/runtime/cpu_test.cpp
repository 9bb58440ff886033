#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "braze/runtime/cpu/openblas.h"
#include "braze/runtime/cpu/thread_pool.h"
#include "braze/support/parallel.h"
#include "support/fails_with.h"

namespace braze {
namespace {

TEST(ThreadPool, RunsEachTaskOnceForManyCallers) {
  std::atomic<int> wrong = 0;
  const auto call_often = [&] {
    for (int count = 0; count < 200; ++count) {
      std::vector<int> runs(count);
      run_tasks(count, [&](int64_t task) { ++runs[task]; });
      wrong += static_cast<int>(std::ranges::count(runs, 1) != count);
    }
  };
  {
    std::vector<std::jthread> callers(6);
    for (std::jthread& caller : callers) caller = std::jthread(call_often);
  }
  EXPECT_EQ(wrong, 0);
}

TEST(ThreadPool, PassesOnAFailureAndLivesOn) {
  EXPECT_TRUE(fails_with([] { run_tasks(100, [](int64_t) { fail("a task fails"); }); }, {"a task fails"}));
  std::atomic<int64_t> sum = 0;
  run_tasks(100, [&](int64_t task) { sum += task; });
  EXPECT_EQ(sum, 4950);
}

// Each task waits for all the others, so this ends only if every thread takes one.
void run_together(int count, const std::function<void(int64_t, const std::function<void(int64_t)>&)>& run) {
  std::latch all(count);
  run(count, [&](int64_t) { all.arrive_and_wait(); });
}

TEST(ThreadPool, UsesAsManyThreadsAsItIsGiven) {
  for (const int threads : {1, 2, 3, 17}) {
    run_together(threads, [&](int64_t count, const auto& task) { parallel_for(count, threads, task); });
  }
  run_together(cpu_thread_count(), run_tasks);
}

TEST(ThreadPool, LetsNoCallerWaitForAnother) {
  std::latch both(2);
  const auto call = [&] { run_tasks(2, [&](int64_t task) { task == 0 ? both.arrive_and_wait() : void(); }); };
  const std::jthread other(call);
  call();
}

#ifndef __SANITIZE_THREAD__  // which lets the child of many threads start none
TEST(ThreadPool, HasAllItsThreadsInAForkedChild) {
  run_together(cpu_thread_count(), run_tasks);
  const auto in_child = [] {
    alarm(60);
    run_together(cpu_thread_count(), run_tasks);
    _exit(0);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}

TEST(ThreadPool, SaysWhenItsThreadsCannotStart) {
  const auto in_child = [] {
    alarm(60);
    const rlimit limit{rlim_t{1} << 30, rlim_t{1} << 30};
    setrlimit(RLIMIT_AS, &limit);
    _exit(fails_with([] { parallel_for(2000, 2000, [](int64_t) {}); }, {"can't start 2000 threads"}) ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}
#endif

TEST(OpenBlas, MultipliesStridedAndTransposedMatrices) {
  const std::vector<float> a{1, 2, 3, -1, 4, 5, 6, -1};
  std::vector<float> c(6, 9);
  openblas_services().gemm_f32(false, true, 2, 2, 3, a.data(), 4, a.data(), 4, c.data(), 3);
  EXPECT_EQ(c, (std::vector<float>{14, 32, 9, 32, 77, 9}));
  openblas_services().gemm_f32(true, false, 2, 2, 0, a.data(), 0, a.data(), 0, c.data(), 3);
  EXPECT_EQ(c, (std::vector<float>{0, 0, 9, 0, 0, 9}));
}

}  // namespace
}  // namespace braze
