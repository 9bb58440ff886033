#include "braze/support/locks.h"

#include <pthread.h>

#include <chrono>
#include <thread>

#include "braze/support/error.h"

namespace braze {
namespace {

std::atomic<int> forks_waiting = 0;
std::atomic<int> threads_delaying = 0;
thread_local int own_delays = 0;

std::atomic<uint32_t> threads_numbered = 0;
// Of the threads numbered up to the latest fork, a child has only the one that forked.
uint32_t numbered_at_fork = 0;
uint32_t forking_thread = 0;

uint32_t this_thread_number() {
  thread_local const uint32_t number = ++threads_numbered;
  return number;
}

bool is_gone(uint32_t thread) { return thread != 0 && thread <= numbered_at_fork && thread != forking_thread; }

// Forks are rare, and a condition variable would be one more thing that a child can't trust.
template <class Condition>
void poll_until(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

// A fork from within a delay is a library's, to run a program, as CUDA's driver does when it starts. It can't wait,
// since the other delays may be waiting for this one.
void before_fork() {
  ++forks_waiting;
  poll_until([] { return threads_delaying == 0 || own_delays > 0; });
}

void in_parent() { --forks_waiting; }

void in_child() {
  forks_waiting = 0;
  threads_delaying = own_delays > 0 ? 1 : 0;
  forking_thread = this_thread_number();
  numbered_at_fork = threads_numbered;
}

[[maybe_unused]] const int kHandlersRegistered = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

void ForkDelay::begin() {
  if (own_delays++ > 0) return;
  // Each side announces itself and then looks for the other, so at least one sees the other.
  for (++threads_delaying; forks_waiting > 0; ++threads_delaying) {
    --threads_delaying;
    poll_until([] { return forks_waiting == 0; });
  }
}

void ForkDelay::end() {
  if (--own_delays == 0) --threads_delaying;
}

void CallMutex::lock() {
  const uint32_t self = this_thread_number();
  for (uint32_t holder = 0; !holder_.compare_exchange_strong(holder, self); holder = 0) {
    if (holder == self) {
      fail(
          "{} is in the middle of a call that this one interrupts. From a signal handler, raise an exception, or "
          "set a flag and act once that call returns.",
          what_);
    }
    if (is_gone(holder)) {
      fail("another thread was using {} when this process was forked, so the child can't use it. Fork between calls.",
           what_);
    }
    holder_.wait(holder);
  }
}

void CallMutex::unlock() {
  holder_ = 0;
  holder_.notify_all();
}

bool CallMutex::is_held_by_this_thread() const { return holder_ == this_thread_number(); }

bool CallMutex::is_abandoned() const { return is_gone(holder_); }

}  // namespace braze
