#include "brim/ops/pad/computed.h"

#include <cmath>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/pad/reduced.h"
#include "brim/ops/reduce.h"
#include "brim/ops/reduce/middle.h"
#include "brim/ops/shape.h"

// A "side" is an index into the widths: 2 * axis before an axis, and one more after it.

namespace brim::detail {
namespace {

/// Exact integer arithmetic multiplies two counts in 64 bits.
constexpr int64_t longest_exact_span = int64_t{1} << 32;

/// Puts an input and its borders together. The inputs after the first broadcast to the sides whose width
/// is not 0. Each spans the borders of earlier axes. It exists only inside expansions, so it is not registered.
struct Frame {
  static constexpr std::string_view name = "frame";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};
  Ints widths;

  Attributes attributes() { return {{"widths", &widths}}; }

  Outputs infer(Arrays inputs) const {
    Ints sizes = inputs[0].sizes;
    for (size_t side = 0; side < widths.size(); ++side)
      sizes[side / 2] = add_sizes("pad", sizes[side / 2], widths[side]);
    return {dense_like("pad", inputs[0], inputs[0].dtype, sizes)};
  }

  void run(Arrays inputs, Arrays outputs) const {
    // A pad by zeros is the quickest way to put the input in its place.
    Pad{.widths = widths}.prepare(inputs, outputs)(inputs, outputs);
    Array inside = outputs[0];
    int border = inputs.size();
    for (size_t side = widths.size(); side-- > 0;) {
      if (widths[side] == 0) continue;
      const size_t axis = side / 2;
      const int64_t step = inside.strides[axis] * item_size(inside.dtype);
      Array part = inside;
      part.sizes[axis] = widths[side];
      inside.sizes[axis] -= widths[side];
      if (side % 2 == 0) {
        inside.data += widths[side] * step;
      } else {
        part.data += inside.sizes[axis] * step;
      }
      copy_array(inputs[--border], part);
    }
  }
};

/// How many elements, of an axis of `size`, the border on `side` is computed from.
Dim chunk_length(const Pad& pad, int side, const Dim& size) {
  if (pad.mode == PadMode::linear_ramp) return minimum(size, 1);
  return pad.stat_length.empty() ? size : minimum(size, pad.stat_length[side % pad.stat_length.size()]);
}

Tensor chunk_of(const Tensor& x, int side, const Dim& length) {
  return side % 2 == 0 ? slice(x, side / 2, 0, length) : slice(x, side / 2, x.size(side / 2) - length);
}

Scalar end_value(const Pad& pad, int side) {
  return pad.end_values.empty() ? Scalar(0) : pad.end_values[side % pad.end_values.size()];
}

Scalar rounded_down(const Scalar& number) {
  return is_inexact(number.default_dtype()) ? Scalar(std::floor(number.to<double>())) : number;
}

/// Along the border on `side`: how many steps each position is from the outer end.
Tensor steps_from_end(const Tensor& like, int side, const Dim& width) {
  Shape shape(like.ndim(), 1);
  shape[side / 2] = width;
  const Tensor steps = reshape(arange(width, int64, like.device()), shape);
  return side % 2 == 0 ? steps : flip(steps, side / 2);
}

/// Integers as `quotient * divisor + rest`. Sums of rests fit in uint64. Sums of quotients may wrap around, and still
/// give the right result, since that is in range.
struct Divided {
  Divided(const Tensor& x, int64_t divisor) {
    const Tensor wide = x.astype(x.dtype() == uint64 ? uint64 : int64);
    quotient = floor_divide(wide, divisor).astype(uint64);
    rest = wide.astype(uint64) - quotient * divisor;
  }

  Tensor quotient;
  Tensor rest;
};

/// Ties go to the even neighbour.
Tensor integer_mean(const Tensor& x, int axis) {
  const int64_t count = x.size(axis);
  const bool sum_fits = item_size(x.dtype()) < 8 && count < longest_exact_span / 2;
  const Divided parts(sum_fits ? sum(x, axis, true) : x, count);
  const Divided rests(sum(parts.rest, axis, true), count);
  const Tensor below = sum(parts.quotient, axis, true) + rests.quotient;
  return (below + (2 * rests.rest + (below & 1) > count)).astype(x.dtype());
}

Tensor integer_ramp(const Tensor& edge, const Scalar& end, const Tensor& steps, int64_t width) {
  const Tensor edge_share = steps.astype(uint64);
  const Tensor end_share = width - edge_share;
  const Divided from(full({}, rounded_down(end), edge.dtype(), edge.device()), width);
  const Divided to(edge, width);
  const double fraction = end.to<double>() - std::floor(end.to<double>());
  const Tensor rests =
      from.rest * end_share + to.rest * edge_share + (end_share.astype(float64) * fraction).astype(uint64);
  return (from.quotient * end_share + to.quotient * edge_share + floor_divide(rests, width)).astype(edge.dtype());
}

Tensor ramp(const Tensor& edge, const Scalar& end, int side, int64_t width) {
  const Tensor steps = steps_from_end(edge, side, width);
  if (is_integer(edge.dtype())) return integer_ramp(edge, end, steps, width);
  const DType wide = is_complex(edge.dtype()) ? complex128 : float64;
  const Tensor start = scalar_tensor(end, wide);
  return ((edge.astype(wide) - start) / width * steps + start).astype(edge.dtype());
}

Tensor mean_in_dtype(const Tensor& x, int axis) {
  return is_integer(x.dtype()) ? integer_mean(x, axis) : mean(x, axis, true).astype(x.dtype());
}

/// What a border repeats, or a ramp ends at.
Tensor summary(PadMode mode, const Tensor& chunk, int axis) {
  if (mode == PadMode::maximum) return max(chunk, axis, true);
  if (mode == PadMode::minimum) return min(chunk, axis, true);
  if (mode == PadMode::linear_ramp) return chunk;
  return mean_in_dtype(mode == PadMode::median ? middle(chunk, axis) : chunk, axis);
}

/// The reduction that gives every border from a whole line, if there is one.
std::optional<Opcode> whole_reduction(const Pad& pad, DType dtype) {
  if (!pad.stat_length.empty()) return {};
  if (pad.mode == PadMode::maximum) return Opcode::maximum;
  if (pad.mode == PadMode::minimum) return Opcode::minimum;
  return pad.mode == PadMode::mean && is_inexact(dtype) ? std::optional(Opcode::add) : std::nullopt;
}

/// Extends `x` by `widths`, none of which is negative.
Tensor framed(const Pad& pad, const Tensor& x, const Ints& widths) {
  Frame frame{Ints(widths.size(), 0)};
  Tensors pieces{x};
  for (int axis = 0; axis < x.ndim(); ++axis) {
    // Each line along this axis lies in one of the earlier pieces, so they need not be put together yet.
    const Frame earlier = frame;
    const Tensors earlier_pieces = pieces;
    Tensor value;
    int64_t value_length = 0;
    for (const int side : {2 * axis, 2 * axis + 1}) {
      const int64_t width = widths[side];
      if (width == 0) continue;
      const int64_t length = chunk_length(pad, side, x.size(axis));
      if (length != x.size(axis) || length != value_length) {
        Tensors summaries;
        for (const Tensor& piece : earlier_pieces) {
          summaries.push_back(summary(pad.mode, chunk_of(piece, side, length), axis));
        }
        value = summaries.size() == 1 ? summaries[0] : call_all(earlier, summaries)[0];
        value_length = length;
      }
      frame.widths[side] = width;
      pieces.push_back(pad.mode == PadMode::linear_ramp ? ramp(value, end_value(pad, side), side, width) : value);
    }
  }
  return call_all(frame, pieces)[0];
}

/// The gradient of the summary, from that of the border on `side`.
Tensor summary_gradient(PadMode mode, const Tensor& border, int side) {
  const int axis = side / 2;
  if (mode != PadMode::linear_ramp) return sum(border, axis, true);
  const Dim width = border.size(axis);
  return sum(border * (steps_from_end(border, side, width).astype(real_dtype(border.dtype())) / width), axis, true);
}

/// The gradient of `chunk`, from `total`, that of its summary. A maximum or minimum is in `padded`, at `position`.
Tensor chunk_gradient(PadMode mode, const Tensor& total, const Tensor& chunk, int axis, const Tensor& padded,
                      const Dim& position) {
  if (mode == PadMode::linear_ramp) return total;
  if (mode == PadMode::mean) return total / chunk.size(axis);
  // Slices of an empty axis are empty, so that nothing has to compare a size.
  const Dim one = minimum(chunk.size(axis), 1);
  if (mode != PadMode::median) {
    return share_among_ties(total, chunk, slice(slice(padded, axis, position), axis, 0, one), axis);
  }
  const Tensor middles = middle(chunk, axis);
  const auto half = [&](int side) { return share_among_ties(total / 2, chunk, chunk_of(middles, side, one), axis); };
  return half(2 * axis) + half(2 * axis + 1);
}

/// Takes the borders of `axis` off `grad`, and adds what they owe to the rest. `padded` is the result that it is for.
Tensor fold_borders(const Pad& pad, const Tensor& grad, const Tensor& padded, int axis, const Dim& size) {
  const Dim& before = pad.widths[2 * axis];
  const Tensor inside = slice(padded, axis, before, before + size);
  Tensor result = slice(grad, axis, before, before + size);
  const bool sides_share = is_statistic(pad.mode) && pad.stat_length.empty();
  Tensor shared;
  for (const int side : {2 * axis, 2 * axis + 1}) {
    const Dim& width = pad.widths[side];
    if (!width.is_symbolic() && width == 0) continue;
    const Tensor total = summary_gradient(pad.mode, chunk_of(grad, side, width), side);
    if (sides_share) {
      shared = shared.defined() ? shared + total : total;
      continue;
    }
    const Dim length = chunk_length(pad, side, size);
    const Dim start = side % 2 == 0 ? Dim(0) : size - length;
    const Tensor owed = chunk_gradient(pad.mode, total, chunk_of(inside, side, length), axis, padded, -(side % 2));
    result = update_slice(result, chunk_of(result, side, length) + owed, axis, start, start + length);
  }
  if (!shared.defined()) return result;
  // The first position, or the last if there is no border before.
  return result + chunk_gradient(pad.mode, shared, inside, axis, padded, minimum(before, 1) - 1);
}

/// Pads by zeros, or crops.
Tensor resized(const Tensor& x, Shape widths) { return call(Pad{.widths = std::move(widths), .crop = true}, {x}); }

}  // namespace

void check_computed_pad(const Pad& pad, const Array& x) {
  for (const Scalar& end : pad.end_values) {
    check(end.fits(x.dtype) && rounded_down(end).fits(x.dtype), "pad: end value {} does not fit in {}", end, x.dtype);
  }
  for (const int64_t length : pad.stat_length) check(length >= 0, "pad: stat_length {} is negative", length);
  if (std::count(x.sizes.begin(), x.sizes.end(), 0) > 0) return;
  const bool is_extremum = pad.mode == PadMode::maximum || pad.mode == PadMode::minimum;
  for (int side = 0; side < 2 * x.rank(); ++side) {
    const int64_t width = pad.widths[side].hint();
    const int64_t length = chunk_length(pad, side, x.sizes[side / 2]).hint();
    // The mean of nothing is NaN, if the dtype has one.
    check(length != 0 || (!is_extremum && (width <= 0 || is_inexact(x.dtype))),
          "pad: stat_length 0 on axis {} leaves no {} to pad {} with; give at least 1", side / 2, pad.mode, x.dtype);
    if (!is_integer(x.dtype) || width <= 0 || (pad.mode != PadMode::mean && is_statistic(pad.mode))) continue;
    const int64_t span = pad.mode == PadMode::mean ? length : width;
    check(span <= longest_exact_span, "pad: an integer {} over {} elements on axis {} exceeds the limit of {}",
          pad.mode, span, side / 2, longest_exact_span);
  }
}

Tensor computed_pad(const Pad& pad, const Tensor& x) {
  Ints widths;
  Shape crops;
  for (const Dim& width : pad.widths) {
    widths.push_back(std::max<int64_t>(width.hint(), 0));
    crops.push_back(std::min<int64_t>(width.hint(), 0));
  }
  if (std::ranges::count(widths, 0) == std::ssize(widths)) return resized(x, crops);
  const std::optional<Opcode> reduction = whole_reduction(pad, x.dtype());
  return resized(reduction ? pad_by_reduction(x, *reduction, widths) : framed(pad, x, widths), crops);
}

Tensor computed_pad_gradient(const Pad& pad, const Backward& backward) {
  Tensor grad = backward.grad().astype(compute_dtype(backward.dtype()));
  Pad extension = pad;
  if (pad.crop) {
    Shape cropped;
    for (Dim& width : extension.widths) {
      cropped.push_back(maximum(-width, 0));
      width = maximum(width, 0);
    }
    grad = resized(grad, cropped);
  }
  Tensor padded = pad.crop ? call(extension, {backward.input().detach()}) : backward.output().detach();

  const Shape shape = backward.shape();
  for (int axis = grad.ndim() - 1; axis >= 0; --axis) {
    grad = fold_borders(extension, grad, padded, axis, shape[axis]);
    const Dim& before = extension.widths[2 * axis];
    padded = slice(padded, axis, before, before + shape[axis]);
  }
  return grad;
}

}  // namespace brim::detail
