#include "brim/framework/runtime/threads.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include "brim/framework/runtime/cpu_quota.h"
#include "brim/framework/runtime/thread_limit.h"
#include "brim/framework/runtime/thread_pool.h"
#include "brim/framework/util/check.h"

namespace brim {
namespace {

constexpr int max_threads = 1024;

// Cores differ in speed from moment to moment, so the second half of a thread's part is cut into ever smaller pieces
// that a thread with nothing left to do may take.
constexpr std::array sixty_fourths_left{32, 22, 14, 8, 4, 2, 0};
constexpr int tail_pieces = sixty_fourths_left.size() - 1;
constexpr double min_seconds_to_share = 50e-6;

struct alignas(64) Tail {
  int taken = 0;
  double seconds = 0;  // that its thread worked
};

/// Kernels share OpenMP's threads with oneDNN, PyTorch and the program, since two sets of spinning threads would fight
/// for the cores. But OpenMP waits for all its threads, and on a busy machine one may not run for milliseconds. So a
/// caller keeps count of the time that they save or cost it, and leaves them for a while once they are in debt.
class TeamAccount {
 public:
  bool is_in_debt(double now) const { return now < debt_until_; }

  void add(double work, double began, double ended) {
    const double saved = work - (ended - began);
    credit_ = std::min(max_credit, credit_ + saved);
    if (credit_ >= 0) return;
    credit_ = 0;
    debt_until_ = ended + std::min(max_absence, -saved * absence_per_loss);
  }

 private:
  // In seconds. The credit covers the hiccups of a quiet machine.
  static constexpr double max_credit = 0.02;
  static constexpr double max_absence = 1;
  static constexpr double absence_per_loss = 256;

  double credit_ = max_credit;
  double debt_until_ = 0;
};

thread_local int own_limit = max_threads;

/// Not `omp_get_max_threads`, which gives whatever limit another library has set for the moment.
int default_thread_count() {
  const char* given = std::getenv("OMP_NUM_THREADS");
  int64_t count = given != nullptr ? std::strtoll(given, nullptr, 10) : 0;
  if (count < 1) count = std::min(omp_get_num_procs(), detail::cpu_quota().value_or(max_threads));
  return static_cast<int>(std::min<int64_t>({count, omp_get_thread_limit(), max_threads}));
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = default_thread_count();
  return count;
}

}  // namespace

void set_num_threads(int count) {
  check(count >= 1 && count <= max_threads, "set_num_threads: {} is not between 1 and {}", count, max_threads);
  thread_count() = count;
}

int get_num_threads() { return std::min(own_limit, thread_count().load(std::memory_order_relaxed)); }

int detail::set_thread_limit(int count) {
  check(count >= 1 && count <= max_threads, "thread limit: {} is not between 1 and {}", count, max_threads);
  return std::exchange(own_limit, count);
}

ThreadLimit::ThreadLimit(int count) : previous_(detail::set_thread_limit(count)) {}
ThreadLimit::~ThreadLimit() { own_limit = previous_; }

void detail::run_in_parallel(int64_t count, int threads, void (*body)(const void*, int64_t, int64_t),
                             const void* context) {
  if (is_running_a_part() || omp_in_parallel() != 0) return body(context, 0, count);
  std::mutex error_mutex;
  std::exception_ptr error;
  int64_t failed_at = count;
  const auto run = [&](int64_t begin, int64_t end) {
    try {
      if (begin < end) body(context, begin, end);
    } catch (...) {
      const std::lock_guard lock(error_mutex);
      if (begin < failed_at) {
        failed_at = begin;
        error = std::current_exception();
      }
    }
  };
  thread_local std::vector<Tail> own_tails;
  own_tails.assign(threads, {});
  Tail* tails = own_tails.data();

  const auto start = [&](int64_t i) { return count / threads * i + std::min(i, count % threads); };
  const auto cut = [&](int part, int piece) {
    const int64_t size = start(part + 1) - start(part);
    return start(part + 1) - (size * sixty_fourths_left[std::min(piece, tail_pieces)] + 32) / 64;
  };
  const auto run_pieces = [&](int part, int pieces) {
    const int first = std::atomic_ref(tails[part].taken).fetch_add(pieces, std::memory_order_relaxed);
    run(cut(part, first), cut(part, first + pieces));
    return first + pieces < tail_pieces;
  };
  const auto run_part = [&](int own) {
    const double started = omp_get_wtime();
    if (count < 4 * threads) {
      run(start(own), start(own + 1));
    } else {
      run(start(own), cut(own, 0));
      const bool is_long = omp_get_wtime() - started > min_seconds_to_share;
      while (run_pieces(own, is_long ? 1 : tail_pieces)) {
      }
      for (int other = 1; is_long && other < threads; ++other) {
        while (run_pieces((own + other) % threads, 1)) {
        }
      }
    }
    tails[own].seconds = omp_get_wtime() - started;
  };
  thread_local TeamAccount account;
  if (const double began = omp_get_wtime(); account.is_in_debt(began)) {
    run_parts(threads, [](const void* call, int part) { (*static_cast<decltype(&run_part)>(call))(part); }, &run_part);
  } else {
    // The team always has its full size, because OpenMP stops and restarts threads whenever that size changes.
#pragma omp parallel num_threads(get_num_threads())
    for (int part = omp_get_thread_num(); part < threads; part += omp_get_num_threads()) run_part(part);
    double work = 0;
    for (const Tail& tail : own_tails) work += tail.seconds;
    account.add(work, began, omp_get_wtime());
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace brim
