#pragma once

#include "brim/ops/program.h"

namespace brim::detail {

/// An axis of size 1 stays as it is, because it broadcasts.
inline Array part_of(Array array, int64_t axis, int64_t start, int64_t count) {
  if (array.sizes[axis] == 1) return array;
  array.data += start * array.strides[axis] * item_size(array.dtype);
  array.sizes[axis] = std::min(count, array.sizes[axis] - start);
  return array;
}

inline void reduce_array(Opcode combine, const Array& from, const Array& to) {
  Program program;
  program.reduce(combine, program.load(0, from.dtype).cast(to.dtype));
  run_program(program, Arrays::List{&from}, Arrays::List{&to});
}

/// Pads by the maximum or minimum of each whole line, or with `add` by its floating mean. The CPU reads memory once,
/// for the copy and all the axes. `x` is not empty, and no width is negative. For use in `expand`: it has no gradient.
Tensor pad_by_reduction(const Tensor& x, Opcode combine, const Ints& widths);

}  // namespace brim::detail
