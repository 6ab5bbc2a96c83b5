// Finds the codes and scales of a matrix, from its values alone. What all rows have in common is taken out first, and
// the columns are brought to one size. At 4 bits, those two steps matter more to a language model than any search for
// scales.

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/linalg/quantized.h"
#include "brim/ops/pad.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

Tensor or_one(const Tensor& divisor) { return where(divisor > 0, divisor, 1); }

/// Scales for the columns that leave them equally large, when the rows are equally large too.
Tensor balance(const Tensor& matrix) {
  const Tensor squares = square(matrix / or_one(max(abs(matrix), 1, true)));
  Tensor scales = ones({1, matrix.size(1)}, matrix.dtype(), matrix.device());
  for (int round = 0; round < 4; ++round) {
    const Tensor by_row = or_one(mean(squares / or_one(scales), 1, true));
    scales = mean(squares / by_row, 0, true);
  }
  // The bound keeps them within a half type.
  return where(any(matrix, 0, true), clip(sqrt(scales), 0x1p-10, 0x1p10), 0);
}

/// Each is (rows, groups, 1).
struct Grid {
  Tensor scale, zero;

  Tensor codes(const Tensor& groups, double count) const {
    return clip(round(groups * (255 * count / scale) + zero * (count / 256)), 0, count - 1);
  }
  Tensor error(const Tensor& groups, double count) const {
    return sum(square((codes(groups, count) / count - zero / 256) * (scale / 255) - groups), 2, true);
  }
};

/// Each candidate has a level at the group's largest magnitude, and may cut off the other end.
Grid find_grid(const Tensor& groups, double count) {
  const Tensor low = minimum(min(groups, 2, true), 0);
  const Tensor high = maximum(max(groups, 2, true), 0);
  const auto candidate = [&](double share) {
    const Tensor scale = clip(ceil((high - low) * (share * 255 * count / (count - 1))), 1, 255);
    const Tensor zero = where(high > -low, (count - 1) / count - high * 255 / scale, -low * 255 / scale);
    return Grid{scale, clip(round(zero * 256), 0, 255)};
  };
  Grid best = candidate(1);
  if (count > 16) return best;
  Tensor least = best.error(groups, count);
  for (const double share : {0.96, 0.92, 0.88}) {
    const Grid other = candidate(share);
    const Tensor error = other.error(groups, count);
    best = {where(error < least, other.scale, best.scale), where(error < least, other.zero, best.zero)};
    least = minimum(least, error);
  }
  return best;
}

/// From (rows, groups, group size).
Tensor packed(const Tensor& codes, int64_t bits) {
  const Ints& sizes = codes.sizes();
  Tensor bytes = swapaxes(reshape(codes, {sizes[0], sizes[1], -1, 16 / bits, 2}), 3, 4);
  if (bits == 4) bytes = slice(bytes, 4, 0, {}, 2) + 16 * slice(bytes, 4, 1, {}, 2);
  return reshape(bytes.astype(uint8), {sizes[0], sizes[1], sizes[2] / 8, bits / 4, 4});
}

/// Puts the rows of each panel on `axis`, in row-major memory.
Tensor in_panels(const Tensor& x, int axis) {
  Ints sizes = x.sizes();
  sizes.insert_at(0, -1);
  sizes[1] = QuantizedMatrix::panel_rows;
  const Tensor moved = moveaxis(reshape(x, sizes), 1, axis);
  return reshape(flatten(moved), moved.shape());
}

}  // namespace

QuantizedMatrix quantize_matrix(const Tensor& matrix, int64_t bits, int64_t group_size) {
  const auto untaped = no_grad();
  const DType dtype = matrix.dtype();
  const auto stored = [&](const Tensor& x) { return x.astype(dtype).astype(compute_dtype(dtype)); };
  Tensor rest = matrix.astype(compute_dtype(dtype));

  const Tensor common = mean(rest / or_one(max(abs(rest))), 0, true);
  const Tensor pattern = stored(common / or_one(max(abs(common))));
  const Tensor share = stored(sum(rest * (pattern / or_one(sum(square(pattern)))), 1, true));
  rest = rest - share * pattern;
  const Tensor column_scales = stored(balance(rest));
  rest = rest / or_one(column_scales);

  const int64_t rows = matrix.size(0);
  const int64_t extra_rows = -matrix.size(0) % QuantizedMatrix::panel_rows;
  Tensor groups =
      reshape(pad(rest, {{0, extra_rows}, {0, -matrix.size(1) % group_size}}), {rows + extra_rows, -1, group_size});
  const auto count = static_cast<double>(1 << bits);
  const Tensor widths = maximum(max(groups, 2, true), 0) - minimum(min(groups, 2, true), 0);
  // A little more, so that its rounding cuts nothing off.
  const Tensor row_scales = stored(max(widths, 1, true) * (1.005 * count / (count - 1)));
  check(all(isfinite(row_scales)).item<bool>() && all(isfinite(share)).item<bool>(),
        "it has a NaN, an infinity, or values near the largest {}", dtype);
  groups = groups / or_one(row_scales);
  const Grid grid = find_grid(groups, count);
  return {in_panels(packed(grid.codes(groups, count), bits), 4),
          in_panels(concatenate({grid.scale, grid.zero}, 2).astype(uint8), 3),
          stack({slice(flatten(row_scales), 0, 0, rows), flatten(share)}).astype(dtype),
          concatenate({column_scales, pattern}).astype(dtype)};
}

}  // namespace brim::detail
