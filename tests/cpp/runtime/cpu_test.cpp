#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "braze/runtime/cpu/openblas.h"
#include "braze/runtime/cpu/thread_pool.h"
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
