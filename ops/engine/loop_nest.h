#pragma once

#include "brim/framework/util/ints.h"

namespace brim::detail {

/// A loop nest over several arrays, outermost axis first.
struct LoopNest {
  Ints sizes;
  SmallVector<Ints, 4> strides;  // of each array
};

/// Visits the axes in `order`, drops those of size 1, and merges neighbours that every array steps through evenly.
/// The result has at least `min_rank` axes.
inline LoopNest coalesce(const LoopNest& nest, const Ints& order, size_t min_rank) {
  const size_t arrays = nest.strides.size();
  LoopNest result{.strides = SmallVector<Ints, 4>(arrays)};
  for (const int64_t axis : order) {
    const int64_t size = nest.sizes[axis];
    if (size == 1) continue;
    bool merges = !result.sizes.empty();
    for (size_t i = 0; merges && i < arrays; ++i) merges = result.strides[i].back() == nest.strides[i][axis] * size;
    if (!merges) {
      result.sizes.push_back(1);
      for (Ints& strides : result.strides) strides.push_back(0);
    }
    result.sizes.back() *= size;
    for (size_t i = 0; i < arrays; ++i) result.strides[i].back() = nest.strides[i][axis];
  }
  while (result.sizes.size() < min_rank) {
    result.sizes.insert_at(0, 1);
    for (Ints& strides : result.strides) strides.insert_at(0, 0);
  }
  return result;
}

}  // namespace brim::detail
