#pragma once

#include <memory>

#include "brim/framework/runtime/allocator.h"
#include "brim/ops/engine/axis_map.h"

namespace brim::detail::cuda {

/// An AxisMap on the GPU, sorted by the position that it writes.
struct AxisTable {
  /// weight * input[from + i * step], for each i below `length`.
  struct Term {
    int64_t from, step, length;
    double weight;
  };

  /// Positions in this range are a copy of the input's at `position + shift`, and have no entry.
  struct Plain {
    int64_t begin = 0, length = 0, shift = 0;
  };

  Plain plain;
  const int64_t* starts;  // of each other position's terms, and one more for the end
  const Term* terms;
  std::shared_ptr<Storage> storage;
};

/// `size` is the output's. Tables are cached, so an eager call seldom builds or copies one.
std::shared_ptr<const AxisTable> table_of(const AxisMap& map, int64_t size);

}  // namespace brim::detail::cuda
