#include "brim/ops/reduce.h"

#include <limits>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/reduce/other_factors.h"
#include "brim/ops/shape.h"

namespace brim {
namespace {

using namespace detail;

/// The reduced axes stay, with size 1. Dropping them is a view, which the functions add.
Array reduced_layout(std::string_view op, const Array& input, const Ints& axes, DType dtype, bool needs_element) {
  Ints sizes = input.sizes;
  for (const int64_t axis : normalize_axes(op, axes, input.rank())) {
    check(!needs_element || sizes[axis] != 0, "{}: axis {} of shape {} is empty", op, axis, input.sizes);
    sizes[axis] = 1;
  }
  return dense_like(op, input, dtype, sizes);
}

/// A sum or a product. Half types give float32, so that a mean does not overflow on the way.
template <Opcode Combine>
struct Accumulation {
  Ints axes;

  Attributes attributes() { return {{"axes", &axes}}; }

  Outputs infer(Arrays inputs) const {
    return {
        reduced_layout(Combine == Opcode::add ? "sum" : "prod", inputs[0], axes, sum_dtype(inputs[0].dtype), false)};
  }
  static void program(Arrays inputs, Program& program) {
    program.reduce(Combine, program.load(0, inputs[0].dtype).cast(sum_dtype(inputs[0].dtype)));
  }
};

struct Sum : Accumulation<Opcode::add> {
  static constexpr std::string_view name = "sum";
  static constexpr Traits traits{};

  static Tensors gradient(const Backward& b) { return {broadcast_to(b.grad().astype(b.dtype()), b.shape())}; }
};

struct Product : Accumulation<Opcode::multiply> {
  static constexpr std::string_view name = "prod";
  static constexpr Traits traits{.keeps = Keeps::inputs};

  Tensors gradient(const Backward& b) const {
    return {masked_multiply(b.grad(), conj(other_factors(b.input(), axes)))};
  }
};

template <Opcode Combine>
struct Extremum {
  static constexpr std::string_view name = Combine == Opcode::maximum ? "max" : "min";
  static constexpr Traits traits{.keeps = Keeps::everything};
  Ints axes;

  Attributes attributes() { return {{"axes", &axes}}; }
  Outputs infer(Arrays inputs) const { return {reduced_layout(name, inputs[0], axes, inputs[0].dtype, true)}; }
  static void program(Arrays inputs, Program& program) {
    program.reduce(Combine, program.load(0, inputs[0].dtype).cast(compute_dtype(inputs[0].dtype)));
  }
  Tensors gradient(const Backward& b) const {
    const Tensor wins = (b.input() == b.output()) | isnan(b.input());
    return {where(wins, b.grad() / sum(wins, axes, true).astype(compute_dtype(b.dtype())), 0)};
  }
};

template <Opcode Combine>
struct ArgExtremum {
  static constexpr std::string_view name = Combine == Opcode::maximum ? "argmax" : "argmin";
  static constexpr Traits traits{.has_gradient = false};
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }
  Outputs infer(Arrays inputs) const { return {reduced_layout(name, inputs[0], {axis}, int64, true)}; }

  /// The least position that holds the extremum.
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Tensor& x = inputs[0];
    const int index = normalize_axis(name, axis, x.ndim());
    Shape along(x.ndim(), 1);
    along[index] = x.size(index);
    Program program;
    const Term value = program.load(0, x.dtype()).cast(compute_dtype(x.dtype()));
    const Term best = program.load(1, x.dtype()).cast(value.dtype());
    const Term wins = value.with(Opcode::equal, best).with(Opcode::bit_or, value.with(Opcode::not_equal, value));
    program.reduce(Opcode::minimum, wins.select(program.load(2, int64), program.constant(0x1p62, int64)));
    const Tensor positions = reshape(arange(along[index], int64, x.device()), along);
    return evaluate(program, {x, call(Extremum<Combine>{{index}}, {x}), positions}, {index});
  }
};

/// Which axes to sum depends on the sizes, so a general graph holds this and a plan holds its expansion.
struct SumTo {
  static constexpr std::string_view name = "sum_to";
  static constexpr Traits traits{};
  Shape shape;

  Attributes attributes() { return {{"shape", &shape}}; }

  Outputs infer(Arrays inputs) const {
    const Ints sizes = shape.hints();
    check(broadcasts_to(sizes, inputs[0].sizes), "sum_to: shape {} does not broadcast to {}", sizes, inputs[0].sizes);
    return {dense_array(name, inputs[0].dtype, inputs[0].device, sizes)};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Tensor& x = inputs[0];
    const Ints& sizes = array_of(x).sizes;
    if (sizes == shape.hints()) return Tensors{x};
    const int added = x.ndim() - static_cast<int>(shape.size());
    Ints axes;
    for (int axis = 0; axis < x.ndim(); ++axis) {
      if (sizes[axis] != (axis < added ? 1 : shape[axis - added].hint())) axes.push_back(axis);
    }
    return Tensors{reshape(axes.empty() ? x : call(Sum{{axes}}, {x}).astype(x.dtype()), shape)};
  }
  static Tensors gradient(const Backward& b) { return {broadcast_to(b.grad(), b.shape())}; }
};

using Max = Extremum<Opcode::maximum>;
using Min = Extremum<Opcode::minimum>;
using ArgMax = ArgExtremum<Opcode::maximum>;
using ArgMin = ArgExtremum<Opcode::minimum>;

BRIM_AT_STARTUP { register_ops<Sum, Product, Max, Min, ArgMax, ArgMin, SumTo>(); }

Tensor finish(const Tensor& reduced, const Ints& axes, bool keepdims) {
  return keepdims ? reduced : squeeze(reduced, axes);
}

template <class Definition>
Tensor reduce(const Tensor& x, const Axes& axes, bool keepdims) {
  Definition definition;
  definition.axes = axes.resolve(Definition::name, x.ndim());
  const Tensor reduced = call(definition, {x});
  return finish(is_half(x.dtype()) ? reduced.astype(x.dtype()) : reduced, definition.axes, keepdims);
}

template <class Definition>
Tensor position_of(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  if (axis) return finish(call(Definition{*axis}, {x}), {*axis}, keepdims);
  return reshape(call(Definition{0}, {flatten(x)}), Shape(keepdims ? x.ndim() : 0, 1));
}

DType inexact_dtype(const Tensor& x) { return is_inexact(x.dtype()) ? x.dtype() : float32; }

/// The sum over `axes`, which stay, divided by their count less `ddof`. Half types give float32.
Tensor average(const Tensor& x, const Ints& axes, int64_t ddof = 0) {
  const Dim count = count_along(x.shape(), axes);
  return call(Sum{{axes}}, {item_size(x.dtype()) == 8 && is_integer(x.dtype()) ? x.astype(float64) : x}) /
         (ddof == 0 ? count : maximum(count - ddof, 0));
}

Tensor centered(const Tensor& x, const Ints& axes) {
  const bool outgrows_float32 = is_integer(x.dtype()) && item_size(x.dtype()) >= 4;
  const Tensor wide = x.astype(outgrows_float32 ? float64 : compute_dtype(inexact_dtype(x)));
  return wide - average(wide, axes);
}

Tensor squared_size(const Tensor& x) { return real(x * conj(x)); }

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims) { return reduce<Sum>(x, axes, keepdims); }
Tensor prod(const Tensor& x, const Axes& axes, bool keepdims) { return reduce<Product>(x, axes, keepdims); }
Tensor max(const Tensor& x, const Axes& axes, bool keepdims) { return reduce<Max>(x, axes, keepdims); }
Tensor min(const Tensor& x, const Axes& axes, bool keepdims) { return reduce<Min>(x, axes, keepdims); }
Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of<ArgMax>(x, axis, keepdims);
}
Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of<ArgMin>(x, axis, keepdims);
}
Tensor count_nonzero(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(x.astype(bool_), axes.resolve("count_nonzero", x.ndim()), keepdims);
}
Tensor any(const Tensor& x, const Axes& axes, bool keepdims) {
  return count_nonzero(x, axes.resolve("any", x.ndim()), keepdims) > 0;
}
Tensor all(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(logical_not(x), axes.resolve("all", x.ndim()), keepdims) == 0;
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  const Ints resolved = axes.resolve("mean", x.ndim());
  return finish(average(x, resolved).astype(inexact_dtype(x)), resolved, keepdims);
}

Tensor var(const Tensor& x, const Axes& axes, bool keepdims, int64_t ddof) {
  const Ints resolved = axes.resolve("var", x.ndim());
  const Tensor variance = average(squared_size(centered(x, resolved)), resolved, ddof);
  return finish(variance.astype(real_dtype(inexact_dtype(x))), resolved, keepdims);
}

Tensor std(const Tensor& x, const Axes& axes, bool keepdims, int64_t ddof) {
  const Ints resolved = axes.resolve("std", x.ndim());
  const Tensor deviations = centered(x, resolved);
  // Unscaled, the squares would leave the dtype's range long before the result does.
  const Tensor spread = average(abs(deviations.detach()), resolved);
  const Tensor scale = where(spread == 0, 1, spread);
  const Tensor variance = average(squared_size(deviations / scale), resolved, ddof);
  // Equal elements get a gradient of 0, where the root's would make it NaN.
  const Tensor is_flat = variance == 0;
  const Tensor result = where(is_flat, 0, sqrt(where(is_flat, 1, variance)) * scale);
  return finish(result.astype(real_dtype(inexact_dtype(x))), resolved, keepdims);
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdims) {
  const Ints resolved = axes.resolve("logsumexp", x.ndim());
  const Tensor wide = x.astype(compute_dtype(inexact_dtype(x)));
  const Tensor peak = (count_along(x.shape(), resolved) == 0 ? sum : max)(real(wide).detach(), resolved, true);
  const Tensor shift = where(isfinite(peak), peak, 0);
  // Where all is masked the gradient is 0, and not the 0 / 0 of the logarithm.
  const Tensor is_masked = peak == -std::numeric_limits<double>::infinity();
  const Tensor total = where(is_masked, 1, sum(exp(wide - shift), resolved, true));
  return finish((log(total) + where(is_masked, peak, shift)).astype(inexact_dtype(x)), resolved, keepdims);
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a.detach(), b.detach(), rtol, atol, equal_nan)).item<bool>();
}

bool array_equal(const Tensor& a, const Tensor& b, bool equal_nan) {
  return a.sizes() == b.sizes() && all(equal_nan ? (a == b) | (isnan(a) & isnan(b)) : a == b).item<bool>();
}

Tensor detail::sum_to(const Tensor& x, const Shape& shape) { return call(SumTo{shape}, {x}); }

Dim detail::count_along(const Shape& shape, const Ints& axes) {
  Dim count = 1;
  for (const int64_t axis : normalize_axes("count", axes, static_cast<int>(shape.size()))) count *= shape[axis];
  return count;
}

Tensor Tensor::sum(const Axes& axes, bool keepdims) const { return brim::sum(*this, axes, keepdims); }
Tensor Tensor::mean(const Axes& axes, bool keepdims) const { return brim::mean(*this, axes, keepdims); }
Tensor Tensor::max(const Axes& axes, bool keepdims) const { return brim::max(*this, axes, keepdims); }
Tensor Tensor::min(const Axes& axes, bool keepdims) const { return brim::min(*this, axes, keepdims); }
Tensor Tensor::argmax(std::optional<int64_t> axis, bool keepdims) const { return brim::argmax(*this, axis, keepdims); }

}  // namespace brim
