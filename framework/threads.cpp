#include "brim/framework/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "brim/framework/check.h"

namespace brim {
namespace {

constexpr int most_threads = 1024;

std::atomic<int>& thread_count() {
  static std::atomic<int> count = omp_get_max_threads();
  return count;
}

}  // namespace

void set_num_threads(int count) {
  check(count >= 1 && count <= most_threads, "set_num_threads: {} is not between 1 and {}", count, most_threads);
  thread_count() = count;
}

int get_num_threads() { return thread_count().load(std::memory_order_relaxed); }

void detail::run_in_parallel(int64_t count, int threads, void (*body)(const void*, int64_t, int64_t),
                             const void* context) {
  if (omp_in_parallel() != 0) return body(context, 0, count);
  std::exception_ptr error;
  int failed_part = threads;
  // The team always has its full size, because OpenMP stops and restarts threads whenever that size changes.
#pragma omp parallel num_threads(get_num_threads())
  {
    const int64_t parts = std::min(threads, omp_get_num_threads());
    const int part = omp_get_thread_num();
    const auto start = [&](int64_t i) { return count / parts * i + std::min(i, count % parts); };
    try {
      if (part < parts) body(context, start(part), start(part + 1));
    } catch (...) {
#pragma omp critical(brim_parallel_error)
      if (part < failed_part) {
        failed_part = part;
        error = std::current_exception();
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace brim
