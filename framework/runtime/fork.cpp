#include "brim/framework/runtime/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "brim/framework/runtime/openmp.h"

namespace brim::detail {
namespace {

enum class Fork : uint8_t { none, waiting, under_way };

/// A foreign tensor's deleter can run under a lock, and may be waiting for the forking thread.
constexpr std::chrono::seconds longest_wait{30};

std::mutex one_fork_at_a_time;
std::atomic<Fork> fork_state = Fork::none;
alignas(64) std::atomic<int> delaying_threads = 0;
thread_local int own_delays = 0;

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

int own_share() { return own_delays > 0 ? 1 : 0; }

void before_fork() {
  // GCC's OpenMP would wait in the child for threads that are not there.
  stop_idle_threads();
  one_fork_at_a_time.lock();
  const auto deadline = std::chrono::steady_clock::now() + longest_wait;
  for (fork_state = Fork::under_way; delaying_threads > own_share(); fork_state = Fork::under_way) {
    if (std::chrono::steady_clock::now() > deadline) break;
    fork_state = Fork::waiting;
    nap();
  }
  ++own_delays;  // so that other handlers of this fork can take locks
}

void in_parent() {
  --own_delays;
  fork_state = Fork::none;
  one_fork_at_a_time.unlock();
}

void in_child() {
  in_parent();
  delaying_threads = own_share();
}

[[maybe_unused]] const int registered = [] {
  // Any call has LLVM's OpenMP register its handler, which stops parallel regions and so must run after this one.
  is_in_parallel_region();
  return pthread_atfork(before_fork, in_parent, in_child);
}();

}  // namespace

void delay_forks() {
  if (own_delays++ > 0) return;
  for (;; nap()) {
    ++delaying_threads;
    const Fork state = fork_state;
    // The fork may be waiting for the thread that this one works for.
    if (state == Fork::none || (state == Fork::waiting && is_in_parallel_region())) return;
    --delaying_threads;
  }
}

void allow_forks() {
  if (--own_delays == 0) --delaying_threads;
}

}  // namespace brim::detail
