#include "braze/support/locks.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <latch>
#include <thread>

#include "support/fails_with.h"

namespace braze {
namespace {

template <class Check>
bool holds_in_a_child(const Check& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Locks, AForkWaitsForShortWork) {
  ForkSafeMutex mutex;
  bool is_whole = false;
  std::latch locked(1);
  const std::jthread worker([&] {
    const std::lock_guard lock(mutex);
    locked.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const ForkDelay nested;
    is_whole = true;
  });
  locked.wait();
  EXPECT_TRUE(holds_in_a_child([&] {
    const std::lock_guard lock(mutex);
    return is_whole;
  }));
}

// As when two threads ask for the first GPU at once, and the driver forks as it starts.
TEST(Locks, AForkWithinADelayDoesNotWaitForThoseWhoWaitForIt) {
  EXPECT_TRUE(holds_in_a_child([] {
    std::latch delaying(1);
    std::latch started(1);
    const ForkDelay delay;
    const std::jthread other([&] {
      const ForkDelay own;
      delaying.count_down();
      started.wait();
    });
    delaying.wait();
    const bool has_forked = holds_in_a_child([] { return true; });
    started.count_down();
    return has_forked;
  }));
}

TEST(Locks, AChildKeepsItsOwnLocksAndIsRefusedThoseOfOtherThreads) {
  CallMutex own("mine");
  CallMutex other("theirs");
  std::latch locked(1);
  std::latch done(1);
  const std::jthread worker([&] {
    const std::lock_guard lock(other);
    locked.count_down();
    done.wait();
  });
  locked.wait();
  const std::lock_guard lock(own);
  const ForkDelay delay;
  EXPECT_TRUE(holds_in_a_child([&] {
    return own.is_held_by_this_thread() && !own.is_abandoned() && other.is_abandoned() &&
           fails_with([&] { other.lock(); }, {"theirs", "forked"});
  }));
  EXPECT_FALSE(other.is_abandoned());
  EXPECT_TRUE(fails_with([&] { own.lock(); }, {"mine", "signal handler"}));
  done.count_down();
}

}  // namespace
}  // namespace braze
