// Many threads on one model. `make test-threads` runs this under ThreadSanitizer.
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <numeric>
#include <thread>

#include "runtime/look_up_model.h"

#ifdef __SANITIZE_THREAD__
extern "C" size_t __sanitizer_get_current_allocated_bytes();  // NOLINT(bugprone-reserved-identifier)
#endif

namespace braze {
namespace {

constexpr int kThreads = 8;
constexpr int kCalls = 10'000;
constexpr int kRounds = 5;
constexpr int kShapes = 150;  // more than a context keeps

int64_t heap_bytes() {
#ifdef __SANITIZE_THREAD__
  return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

// Odd calls borrow any idle context, and even ones use that of the thread's stream. The idle contexts meet few shapes,
// since it is chance how many there are.
bool call_is_right(const Model& model, int thread, int call) {
  const bool borrows = call % 2 == 1;
  const int size = 1 + (call / 2 + thread) % (borrows ? 4 : kShapes);
  std::vector<int64_t> values;
  std::vector<int64_t> wanted;
  for (int i = 0; i < size; ++i) {
    values.push_back((i * thread + call) % 5);
    wanted.push_back((values.back() + 3) % 5);
  }
  Tensor x = integers(values);
  Tensor y(DType::kI64, x.extents());
  if (borrows) {
    y = model.run(std::vector<NamedTensor>{{"x", x}}).at(0).tensor;
  } else {
    const TensorView input{x.mutable_data(), x.dtype(), x.extents()};
    const TensorView output{y.mutable_data(), y.dtype(), y.extents()};
    model.enqueue({&input, 1}, {&output, 1}, reinterpret_cast<Stream>(uintptr_t{1} + thread));
    if (call % 64 == 0) model.synchronize();
  }
  return std::ranges::equal(y.bytes(), integers(wanted).bytes());
}

TEST(Threads, ShareAModelAtChangingShapesInFlatMemory) {
  const Model model = load_model();
  std::vector<int64_t> heap;  // after the warm-up, and after each round
  heap.reserve(1 + kRounds);
  std::barrier measure(kThreads, [&]() noexcept { heap.push_back(heap_bytes()); });
  std::vector<int> right(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (int call = 0; call < 2 * kShapes; ++call) EXPECT_TRUE(call_is_right(model, thread, call));
      measure.arrive_and_wait();
      for (int call = 1; call <= kCalls / kThreads; ++call) {
        right[thread] += call_is_right(model, thread, call) ? 1 : 0;
        if (call % (kCalls / kThreads / kRounds) == 0) measure.arrive_and_wait();
      }
    });
  }
  threads.clear();
  EXPECT_EQ(right, std::vector<int>(kThreads, kCalls / kThreads));
  // A leak is in every round. The making of a context, when more calls overlap than ever before, is not.
  std::adjacent_difference(heap.begin(), heap.end(), heap.begin());
  // The smallest block that malloc gives, lost once a call, would be twice this.
  EXPECT_LT(*std::min_element(heap.begin() + 1, heap.end()), 16 * kCalls / kRounds);
}

#ifndef __SANITIZE_THREAD__  // which lets the child of many threads start none
TEST(Threads, AChildForkedAmidCallsCanCallToo) {
  const Model model = load_model();
  std::vector<std::jthread> threads;
  threads.reserve(2);
  for (int thread = 0; thread < 2; ++thread) {
    threads.emplace_back([&, thread](const std::stop_token& stop) {
      for (int call = 0; !stop.stop_requested(); ++call) EXPECT_TRUE(call_is_right(model, thread, call));
    });
  }
  for (int round = 0; round < 200; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(call_is_right(model, 0, 64 * round) && call_is_right(model, 1, 2 * round + 1) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "child " << round;
  }
}
#endif

}  // namespace
}  // namespace braze
