#include <hwy/contrib/sort/vqsort.h>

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
template <class T, class Key>
void sort_line(const hwy::Sorter& sorter, const T* from, Key* to, int64_t length) {
  for (int64_t i = 0; i < length; ++i) {
    const auto bits = std::bit_cast<Key>(from[i]);
    if constexpr (std::is_integral_v<T>) {
      to[i] = bits;
    } else {
      const Key magnitude = bits & std::numeric_limits<Key>::max();
      to[i] = magnitude > std::bit_cast<Key>(std::numeric_limits<T>::infinity()) ? magnitude : mirrored(bits);
    }
  }
  sorter(to, length, hwy::SortAscending());
  if constexpr (!std::is_integral_v<T>) {
    for (int64_t i = 0; i < length; ++i) to[i] = mirrored(to[i]);
  }
}

template <class T, class Key = T>
void sort_as(const Array& input, const Array& output, int axis) {
  Ints order = memory_order(input);
  std::stable_partition(order.begin(), order.end(), [&](int64_t other) { return other != axis; });
  const StagedInput from(input, dtype_of<T>(), order);
  const StagedOutput to(output, dtype_of<T>(), order);
  const int64_t length = input.sizes[axis];
  parallel_for(input.count() / length, 4 * length, [&](int64_t begin, int64_t end) {
    const hwy::Sorter sorter;
    for (int64_t at = begin * length; at < end * length; at += length)
      sort_line(sorter, from->as<const T>() + at, to->as<Key>() + at, length);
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
