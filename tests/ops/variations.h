#pragma once

#include <brim/framework/tensor_impl.h>

#include <random>

#include "layouts.h"
#include "testing.h"

// Ways to vary a call that must leave its result alone.

namespace brim::testing {

inline Tensor with_random_layout(const Tensor& x, std::mt19937& random) {
  const size_t choice = random() % (strided_layouts.size() + 1);
  return with_layout(x, choice < strided_layouts.size() ? strided_layouts[choice].first : Layout::row_major);
}

inline bool is_channels_last(const Tensor& x) {
  return detail::is_dense(detail::array_of(x), detail::channels_last_order(x.ndim()));
}

/// What `compute` gives on `threads` threads.
inline Tensor on_threads(int threads, const std::function<Tensor()>& compute) {
  const int previous = get_num_threads();
  set_num_threads(threads);
  Tensor result = compute();
  set_num_threads(previous);
  return result;
}

}  // namespace brim::testing
