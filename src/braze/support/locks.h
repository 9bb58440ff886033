// Locks that neither a fork nor a signal handler can leave waiting for ever.
//
// A forked child has only the thread that forked, so a lock that another held is never released. A fork waits for
// short work. It can't wait for a whole call, which may need something of the forking thread's, such as Python's GIL.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace braze {

// While any thread has one, fork() waits. They nest. The work within must not wait for a thread that has none.
class ForkDelay {
 public:
  ForkDelay() { begin(); }
  ~ForkDelay() { end(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

 private:
  friend class ForkSafeMutex;
  static void begin();
  static void end();
};

// For short work. A child finds it unlocked, and what it guards whole.
class ForkSafeMutex {
 public:
  void lock() {
    ForkDelay::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkDelay::end();
  }

 private:
  std::mutex mutex_;
};

// For whole calls. Where waiting would never end, `lock` fails, and names `what`: "the session".
class CallMutex {
 public:
  explicit constexpr CallMutex(const char* what) : what_(what) {}

  void lock();
  void unlock();

  // As it is for a signal handler that interrupts the call.
  bool is_held_by_this_thread() const;
  // By a thread of the parent process, which may have left what it guards half changed.
  bool is_abandoned() const;

 private:
  const char* what_;
  std::atomic<uint32_t> holder_ = 0;  // a thread's number
};

}  // namespace braze
