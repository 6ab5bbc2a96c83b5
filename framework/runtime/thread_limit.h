#pragma once

namespace brim {

/// Until it is destroyed, the kernels that this thread calls use at most `count` threads. Other threads keep theirs.
class ThreadLimit {
 public:
  explicit ThreadLimit(int count);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int previous_;
};

namespace detail {

/// Returns the limit that this thread had.
int set_thread_limit(int count);

}  // namespace detail
}  // namespace brim
