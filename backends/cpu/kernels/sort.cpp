#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "brim/framework/runtime/startup.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// A signed integer that orders like the number, and back: a negative float's magnitude counts downwards.
template <class Key>
Key mirrored(Key bits) {
  return bits < 0 ? bits ^ std::numeric_limits<Key>::max() : bits;
}

/// Highway's sort does not take NaN, so floats go through it as integers.
template <class Key, class T>
Key sort_key(T number) {
  const auto bits = std::bit_cast<Key>(number);
  if constexpr (std::is_integral_v<T>) {
    return bits;
  } else {
    const Key magnitude = bits & std::numeric_limits<Key>::max();
    return magnitude > std::bit_cast<Key>(std::numeric_limits<T>::infinity()) ? magnitude : mirrored(bits);
  }
}

/// Leaves the numbers in the place of their keys.
template <class T, class Key>
void sort_keys(const hwy::Sorter& sorter, Key* keys, int64_t length) {
  sorter(keys, length, hwy::SortAscending());
  if constexpr (!std::is_integral_v<T>) {
    for (int64_t i = 0; i < length; ++i) keys[i] = mirrored(keys[i]);
  }
}

/// For one long line: a thread for each side of a sample's median.
template <class T, class Key>
void sort_in_halves(const T* from, Key* to, int64_t length) {
  std::array<Key, 255> sample{};
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = sort_key<Key>(from[i * (length / sample.size())]);
  std::ranges::nth_element(sample, sample.begin() + sample.size() / 2);
  const Key pivot = sample[sample.size() / 2];
  int64_t below = 0;
  for (int64_t i = 0; i < length; ++i) {
    // It goes to both ends of the gap, and one of them keeps it, so that there is no branch to mispredict.
    const Key key = to[below] = to[length - 1 - i + below] = sort_key<Key>(from[i]);
    below += key < pivot ? 1 : 0;
  }
  const std::array<int64_t, 3> cuts{0, below, length};
  parallel_for(2, length, [&](int64_t begin, int64_t end) {
    sort_keys<T>(hwy::Sorter(), to + cuts[begin], cuts[end] - cuts[begin]);
  });
}

template <class T, class Key = T>
void sort_as(const Array& input, const Array& output, int axis) {
  Ints order = memory_order(input);
  std::stable_partition(order.begin(), order.end(), [&](int64_t other) { return other != axis; });
  const StagedInput from(input, dtype_of<T>(), order);
  const StagedOutput to(output, dtype_of<T>(), order);
  const int64_t length = input.sizes[axis];
  if (input.count() == length && length >= elements_per_thread * 4 && get_num_threads() > 1) {
    sort_in_halves(from->as<const T>(), to->as<Key>(), length);
    return to.commit();
  }
  parallel_for(input.count() / length, 4 * length, [&](int64_t begin, int64_t end) {
    const hwy::Sorter sorter;
    for (int64_t at = begin * length; at < end * length; at += length) {
      std::transform(from->as<const T>() + at, from->as<const T>() + at + length, to->as<Key>() + at,
                     [](T x) { return sort_key<Key>(x); });
      sort_keys<T>(sorter, to->as<Key>() + at, length);
    }
  });
  to.commit();
}

void sort(const Array& input, const Array& output, int axis) {
  const DType dtype = compute_dtype(input.dtype);
  if (dtype == float32) return sort_as<float, int32_t>(input, output, axis);
  if (dtype == float64) return sort_as<double, int64_t>(input, output, axis);
  if (dtype == uint64) return sort_as<uint64_t>(input, output, axis);
  (dtype == int64 || dtype == uint32 ? sort_as<int64_t> : sort_as<int32_t>)(input, output, axis);
}

}  // namespace

BRIM_AT_STARTUP { kernels::sort.set(Device(), sort); }

}  // namespace brim::detail::cpu
