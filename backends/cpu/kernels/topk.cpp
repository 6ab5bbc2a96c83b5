#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// A position in the low half, and its key in the high one. The least comes first in the result.
using Candidate = hwy::uint128_t;

/// An unsigned integer that orders like the number, with NaN above all.
template <class T>
uint64_t key_of(T number) {
  constexpr uint64_t sign = uint64_t{1} << 63U;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<uint64_t>(static_cast<double>(number) + 0.0);  // the sum has no negative zero
    return std::isnan(number) ? ~uint64_t{0} : bits ^ ((0 - (bits >> 63U)) | sign);
  } else {
    return static_cast<uint64_t>(number) ^ (std::is_signed_v<T> ? sign : 0);
  }
}

/// Cuts the candidates down to the best `k`, and returns the key that a later element has to beat.
uint64_t keep_best(std::vector<Candidate>& candidates, int64_t k) {
  std::nth_element(candidates.begin(), candidates.begin() + k - 1, candidates.end());
  candidates.resize(k);
  return candidates.back().hi;
}

/// Finds the best `k`, in any order. Most elements cost one comparison, and no order of them takes more than linear
/// time.
template <class T>
void select_line(const T* line, int64_t length, uint64_t flips, std::vector<Candidate>& candidates, int64_t k) {
  const auto room = static_cast<size_t>(2 * k + 16);
  candidates.clear();
  for (int64_t i = 0; i < k; ++i) candidates.push_back({static_cast<uint64_t>(i), key_of(line[i]) ^ flips});
  if (k == length) return;
  uint64_t bar = keep_best(candidates, k);
  for (int64_t i = k; i < length; ++i) {
    const uint64_t key = key_of(line[i]) ^ flips;
    if (key >= bar) continue;
    candidates.push_back({static_cast<uint64_t>(i), key});
    if (candidates.size() == room) bar = keep_best(candidates, k);
  }
  keep_best(candidates, k);
}

template <class T>
void select_as(const Array& input, const Array& output, int axis, bool largest) {
  Ints order = memory_order(input);
  std::stable_partition(order.begin(), order.end(), [&](int64_t other) { return other != axis; });
  const StagedInput from(input, dtype_of<T>(), order);
  const StagedOutput to(output, int64, order);
  const int64_t length = input.sizes[axis];
  const int64_t k = output.sizes[axis];
  parallel_for(output.count() / k, length, [&](int64_t begin, int64_t end) {
    std::vector<Candidate> candidates;
    const hwy::Sorter sorter;
    for (int64_t line = begin; line < end; ++line) {
      select_line(from->as<const T>() + line * length, length, largest ? ~uint64_t{0} : 0, candidates, k);
      sorter(candidates.data(), k, hwy::SortAscending());
      for (int64_t i = 0; i < k; ++i) to->as<uint64_t>()[line * k + i] = candidates[i].lo;
    }
  });
  to.commit();
}

void topk_indices(const Array& input, const Array& output, int axis, bool largest) {
  const DType dtype = compute_dtype(input.dtype);
  if (dtype == float32) return select_as<float>(input, output, axis, largest);
  if (dtype == float64) return select_as<double>(input, output, axis, largest);
  if (dtype == uint64) return select_as<uint64_t>(input, output, axis, largest);
  select_as<int64_t>(input, output, axis, largest);
}

}  // namespace

BRIM_AT_STARTUP { kernels::topk_indices.set(Device(), topk_indices); }

}  // namespace brim::detail::cpu
