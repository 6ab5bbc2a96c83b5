#pragma once

#include <mutex>

// A forked child has only the thread that forked, so a lock that another thread held would stay locked for ever.
namespace brim::detail {

/// A fork on another thread waits until each `delay_forks` of this thread has had its `allow_forks`.
void delay_forks();
void allow_forks();

class ForkDelay {
 public:
  ForkDelay() { delay_forks(); }
  ~ForkDelay() { allow_forks(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

/// A mutex that a forked child finds unlocked. Its holder must not wait for Python's lock, which a forking thread has.
class Mutex {
 public:
  void lock() {
    delay_forks();
    mutex_.lock();
  }
  bool try_lock() {
    delay_forks();
    if (mutex_.try_lock()) return true;
    allow_forks();
    return false;
  }
  void unlock() {
    mutex_.unlock();
    allow_forks();
  }

 private:
  std::mutex mutex_;
};

}  // namespace brim::detail
