#pragma once

#include <cstdint>

namespace brim {

/// Sets how many threads a kernel may use. The default is OMP_NUM_THREADS, or else one per processor, up to a
/// container's CPU quota.
void set_num_threads(int count);
int get_num_threads();

namespace detail {

/// The elements that are worth a thread of their own in a kernel that is bound by memory.
inline constexpr int64_t elements_per_thread = 16384;

void run_in_parallel(int64_t count, int threads, void (*body)(const void*, int64_t, int64_t), const void* context);

/// Calls `body(begin, end)` on even parts of [0, count), where each item touches about `item_elements` elements.
/// An exception from any part is rethrown on the calling thread.
template <class Body>
void parallel_for(int64_t count, int64_t item_elements, const Body& body) {
  if (count <= 0) return;
  const int64_t grain = item_elements > 0 ? 1 + (elements_per_thread - 1) / item_elements : count;
  const int64_t parts = count / grain;
  const int threads = parts < 2 ? 1 : get_num_threads();
  if (threads == 1) {
    body(int64_t{0}, count);
    return;
  }
  run_in_parallel(
      count, parts < threads ? static_cast<int>(parts) : threads,
      [](const void* context, int64_t begin, int64_t end) { (*static_cast<const Body*>(context))(begin, end); }, &body);
}

}  // namespace detail
}  // namespace brim
