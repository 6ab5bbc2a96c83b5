#include "brim/framework/runtime/thread_pool.h"

#include <hwy/cache_control.h>
#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

namespace brim::detail {
namespace {

thread_local bool is_in_part = false;

/// Where one thread waits. Waking takes tens of microseconds, longer than many kernels, so it first spins.
class Waiter {
 public:
  Waiter() { sem_init(&wakeups_, 0, 0); }
  ~Waiter() { sem_destroy(&wakeups_); }
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;

  void wait_until(const auto& is_done) {
    while (!spin_until(is_done)) {
      is_asleep_ = true;
      if (is_done() && is_asleep_.exchange(false)) return;
      while (sem_wait(&wakeups_) != 0) {
      }
    }
  }

  /// After a change to what it waits for.
  void wake() {
    if (!spins_.load(std::memory_order_relaxed)) spins_ = true;
    if (is_asleep_ && is_asleep_.exchange(false)) sem_post(&wakeups_);
  }

  void stop_spinning() { spins_.store(false, std::memory_order_relaxed); }

 private:
  bool spin_until(const auto& is_done) const {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    while (spins_.load(std::memory_order_relaxed)) {
      for (int i = 0; i < 64; ++i, hwy::Pause()) {
        if (is_done()) return true;
      }
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > 2ms) break;
      if (waited > 100us) std::this_thread::yield();
    }
    return false;
  }

  std::atomic<bool> is_asleep_ = false;
  std::atomic<bool> spins_ = true;
  sem_t wakeups_{};
};

class alignas(64) Helper {
 public:
  explicit Helper(int part) : thread_([this, part] { serve(part); }) {}
  ~Helper() {
    set(State::ending, helper_);
    thread_.join();
  }

  void offer(void (*work)(const void*, int), const void* context) {
    work_ = work;
    context_ = context;
    set(State::offered, helper_);
  }
  /// False if the helper has taken the work.
  bool withdraw() { return answer(State::idle); }
  void await() {
    caller_.wait_until([this] { return state_ == State::idle; });
  }
  void rest() { helper_.stop_spinning(); }

 private:
  enum class State : uint8_t { idle, offered, working, ending };

  void set(State state, Waiter& waiter) {
    state_ = state;
    waiter.wake();
  }

  bool answer(State state) {
    State offered = State::offered;
    return state_ == offered && state_.compare_exchange_strong(offered, state);
  }

  void serve(int part) {
    is_in_part = true;
    while (state_ != State::ending) {
      helper_.wait_until([this] { return state_ != State::idle; });
      if (!answer(State::working)) continue;
      work_(context_, part);
      set(State::idle, caller_);
    }
  }

  std::atomic<State> state_ = State::idle;
  void (*work_)(const void*, int) = nullptr;
  const void* context_ = nullptr;
  Waiter helper_;
  Waiter caller_;
  std::thread thread_;
};

thread_local std::vector<std::unique_ptr<Helper>> own_helpers;

}  // namespace

void run_parts(int parts, void (*work)(const void*, int), const void* context) {
  std::vector<std::unique_ptr<Helper>>& helpers = own_helpers;
  try {
    while (std::ssize(helpers) + 1 < parts) helpers.push_back(std::make_unique<Helper>(helpers.size() + 1));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): this thread does the parts that have no helper
  }
  const int helped = std::min(parts - 1, static_cast<int>(helpers.size()));
  for (int i = 0; i < helped; ++i) helpers[i]->offer(work, context);
  is_in_part = true;
  for (int part = 0; part < parts; ++part) {
    if (part == 0 || part > helped || helpers[part - 1]->withdraw()) work(context, part);
  }
  is_in_part = false;
  for (int i = 0; i < helped; ++i) helpers[i]->await();
}

bool is_running_a_part() { return is_in_part; }

void rest_helpers() {
  for (const auto& helper : own_helpers) helper->rest();
}

void stop_helpers() {
  if (!is_in_part) own_helpers.clear();
}

}  // namespace brim::detail
