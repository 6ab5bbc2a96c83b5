// Operators that combine or rank the elements along axes.

#include "brim/graph/control.h"
#include "brim/onnx/operators/support.h"
#include "brim/ops/topk.h"

namespace brim::detail::onnx {
namespace {

Tensor as_real(const Tensor& x) { return is_floating(x.dtype()) ? widened(x) : x.astype(float64); }

/// Over no elements, ONNX gives an end of the dtype's range. An axis that is empty, or may be, gets one of those.
Tensor with_an_element(const Tensor& x, const Ints& axes, bool highest) {
  std::vector<std::pair<int64_t, PerSide<Dim>>> widths;
  for (const int64_t axis : axes) {
    if (x.size(axis).hint() == any_size || x.size(axis) == 0) widths.push_back({axis, {0, 1}});
  }
  return widths.empty() ? x : pad(x, PadWidths::by_axis(widths), {.constant_values = extreme(x.dtype(), highest)});
}

Tensor reduce_as(std::string_view kind, const Tensor& x, const Ints& axes, bool keeps) {
  if (kind == "L1") return sum(abs(x), axes, keeps);
  if (kind == "L2") return root(sum(square(as_real(x)), axes, keeps), 2);
  if (kind == "LogSum") return log(sum(as_real(x), axes, keeps));
  if (kind == "LogSumExp") return logsumexp(with_an_element(as_real(x), axes, false), axes, keeps);
  if (kind == "Max") return max(with_an_element(x, axes, false), axes, keeps);
  if (kind == "Min") return min(with_an_element(x, axes, true), axes, keeps);
  if (kind == "Prod") return prod(x, axes, keeps);
  if (kind == "SumSquare") return sum(square(widened(x)), axes, keeps);
  if (kind == "Mean" && is_inexact(x.dtype())) return mean(x, axes, keeps);
  const Tensor total = sum(x, axes, keeps);
  return kind == "Sum" ? total
                       : truncated_quotient(total, count_along(x.shape(), axes).to_tensor().astype(total.dtype()));
}

Tensor reduce(const Call& c) {
  Ints axes = c.axes(1, c[0].ndim()).value_or(Ints());
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = axis_range(0, c[0].ndim());
  return reduce_as(c.node.op.substr(std::size("Reduce") - 1), c[0], axes, c.flag("keepdims", true))
      .astype(c[0].dtype());
}

Tensor find_extreme(const Call& c) {
  const int axis = axis_in(c.integer("axis", 0), c[0].ndim());
  const auto search = c.node.op == "ArgMax" ? argmax : argmin;
  if (!c.flag("select_last_index")) return search(c[0], axis, c.flag("keepdims", true));
  return c[0].size(axis) - 1 - search(flip(c[0], axis), axis, c.flag("keepdims", true));
}

Tensors top_k(const Call& c) {
  const auto [values, indices] =
      topk(c[0], c.has("k") ? Dim(c.integer("k")) : c.size(1), c.integer("axis", -1), c.flag("largest", true));
  return {values, indices};
}

Tensor accumulate(const Call& c) {
  const int axis = axis_in(c.size(1), c[0].ndim());
  const bool is_sum = c.node.op == "CumSum";
  Tensor terms = c.flag("reverse") ? flip(c[0], axis) : c[0];
  if (c.flag("exclusive"))
    terms = pad(terms, PadWidths::by_axis({{axis, {1, -1}}}), {.constant_values = is_sum ? 0 : 1, .crop = true});
  const Tensor result = (is_sum ? cumsum : cumprod)(terms, axis).astype(c[0].dtype());
  return c.flag("reverse") ? flip(result, axis) : result;
}

Tensor accumulate_logarithms(const Call& c) {
  const int axis = axis_in(c.integer("axis", 0), c[0].ndim());
  const Tensor rows = moveaxis(widened(c[0]), axis, 0);
  const auto step = [](const Tensors& x) { return Tensors(2, logaddexp(x[0], x[1])); };
  return moveaxis(scan_flat(step, {full_like(sum(rows, 0), -HUGE_VAL)}, {rows}, false)[1], 0, axis)
      .astype(c[0].dtype());
}

}  // namespace

BRIM_AT_STARTUP {
  imports(
      "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
      "ReduceSumSquare",
      "tS", "axes keepdims noop_with_empty_axes", reduce);
  imports("ArgMax ArgMin", "t", "axis keepdims select_last_index", find_extreme);
  imports("TopK", "tS", "axis k largest sorted", top_k);
  imports("CumSum CumProd", "ts", "exclusive reverse", accumulate);
  imports("LogCumSumExp", "t", "axis", accumulate_logarithms);
}

}  // namespace brim::detail::onnx
