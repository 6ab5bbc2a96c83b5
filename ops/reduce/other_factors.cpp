#include "brim/ops/reduce/other_factors.h"

#include <bit>

#include "brim/framework/array.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

/// Enough for the largest tensor, so that a trace serves every size.
constexpr int max_halvings = 40;

/// Along the first axis, which that many halvings bring to one element. Each element of the first half is paired with
/// one of the second, and takes its partner times the other pairs.
Tensor others_by_halving(const Tensor& x, int halvings) {
  if (halvings == 0) return ones_like(x);
  const Dim size = x.size(0);
  const Dim half = (size + 1) / 2;
  const Tensor first = slice(x, 0, 0, half);
  const Tensor second = concatenate({slice(x, 0, half), ones_like(slice(x, 0, 0, size % 2))});
  const Tensor pairs = others_by_halving(masked_multiply(first, second), halvings - 1);
  return slice(concatenate({masked_multiply(pairs, second), masked_multiply(pairs, first)}), 0, 0, size);
}

}  // namespace

Tensor other_factors(const Tensor& x, const Ints& axes) {
  const Ints front = axis_range(0, static_cast<int>(axes.size()));
  const Tensor moved = moveaxis(x.astype(is_complex(x.dtype()) ? complex128 : float64), axes, front);
  const Tensor lines = axes.empty() ? expand_dims(moved, 0) : flatten(moved, 0, front.back());
  const Dim count = lines.size(0);
  const int halvings =
      count.is_symbolic() ? max_halvings : static_cast<int>(std::bit_width(static_cast<uint64_t>(count.hint())));
  return moveaxis(reshape(others_by_halving(lines, halvings), moved.shape()), front, axes);
}

}  // namespace brim::detail
