// Arithmetic on sizes. Under a trace it is recorded as operators on 0-d int64 tensors, which a plan folds away.

#include "brim/ops/shape/sizes.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim {
namespace detail {
namespace {

struct Size {
  static constexpr std::string_view name = "size";
  static constexpr Traits traits{.has_gradient = false, .reads_only_sizes = true};
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }
  Outputs infer(Arrays inputs) const {
    normalize_axis(name, axis, inputs[0].rank());
    return {Array{.dtype = int64}};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Array& array = array_of(inputs[0]);
    return Tensors{scalar_tensor(array.sizes[normalize_axis(name, axis, array.rank())], int64)};
  }
};

/// Hands its input on. It marks where a graph has to run before it can be planned further.
struct SizeFromData {
  static constexpr std::string_view name = "size_from_data";
  static constexpr Traits traits{.has_gradient = false, .gives_size_from_data = true};

  static Outputs infer(Arrays inputs) {
    check<TypeError>(inputs[0].dtype == int64 && inputs[0].rank() == 0, "{}: takes int64 (), not {}", name, inputs[0]);
    return {Array{.dtype = int64}};
  }
  static std::optional<Tensors> expand(std::span<const Tensor> inputs) { return Tensors{inputs[0].to(Device())}; }
};

BRIM_AT_STARTUP { register_ops<Size, SizeFromData>(); }

// clang-format off
int64_t compute(DimOp op, int64_t a, int64_t b) {
  if (a == any_size || b == any_size) return any_size;
  check(b != 0 || (op != DimOp::divide && op != DimOp::remainder), "size {} is divided by zero", a);
  const auto rounds_down = [&] { return a % b != 0 && (a < 0) != (b < 0); };
  switch (op) {
    case DimOp::add: return add_sizes("add", a, b);
    case DimOp::subtract: return add_sizes("subtract", a, -b);
    case DimOp::multiply: return multiply_sizes("multiply", a, b);
    case DimOp::divide: return a / b - (rounds_down() ? 1 : 0);
    case DimOp::remainder: return a % b + (rounds_down() ? b : 0);
    case DimOp::minimum: return std::min(a, b);
    case DimOp::maximum: return std::max(a, b);
    case DimOp::equal: return a == b ? 1 : 0;
    case DimOp::less: break;
  }
  return a < b ? 1 : 0;
}

Tensor record(DimOp op, const Tensor& a, const Tensor& b) {
  switch (op) {
    case DimOp::add: return a + b;
    case DimOp::subtract: return a - b;
    case DimOp::multiply: return a * b;
    case DimOp::divide: return floor_divide(a, b);
    case DimOp::remainder: return a % b;
    case DimOp::minimum: return minimum(a, b);
    case DimOp::maximum: return maximum(a, b);
    case DimOp::equal: return (a == b).astype(int64);
    case DimOp::less: break;
  }
  return (a < b).astype(int64);
}
// clang-format on

}  // namespace

Tensor size_tensor(const Tensor& x, int axis) { return call(Size{axis}, {x}); }

Dim size_from_data(const Tensor& count) { return Dim(call(SizeFromData{}, {count})); }

bool is_same_size(const Dim& a, const Dim& b) { return a.hint() == any_size || b.hint() == any_size || a == b; }

void check_count(std::string_view op, const Dim& count) {
  check(count.hint() >= 0 || count.hint() == any_size, "{}: the count {} is negative", op, count.hint());
}

bool is_constant(const Tensor& x) { return !is_symbolic(x) && !(x.is_cell() && current_tracer() != nullptr); }

Dim combine(DimOp op, const Dim& a, const Dim& b) {
  const int64_t result = compute(op, a.hint(), b.hint());
  if (!a.is_symbolic() && !b.is_symbolic()) return result;
  if (op == DimOp::add || op == DimOp::multiply) {
    const int64_t neutral = op == DimOp::add ? 0 : 1;
    if (!a.is_symbolic() && a.hint() == neutral) return b;
    if (!b.is_symbolic() && b.hint() == neutral) return a;
  }
  return Dim::from_symbol(record(op, a.to_tensor(), b.to_tensor()), result);
}

}  // namespace detail

Dim::Dim(const Tensor& scalar) {
  check<TypeError>(is_integer(scalar.dtype()), "a size must be an integer, and this tensor is {}", scalar.dtype());
  const Tensor value = scalar.value();
  if (detail::is_symbolic(value)) {
    const Tensor symbol = (value.ndim() == 0 ? value : reshape(value, {})).astype(int64);
    *this = symbol.impl().tracer->to_dim(symbol);
  } else {
    const Scalar number = value.item();
    hint_ = number.to<int64_t>();
    check(number.fits(int64) && hint_ != any_size, "{} is out of range for a size", number);
  }
}

Shape Shape::from_tensor(const Tensor& values) {
  check<TypeError>(is_integer(values.dtype()), "sizes must be integers, and this tensor is {}", values.dtype());
  const int64_t count = values.numel();
  check(count <= int64_t{2} * max_rank, "{} sizes are more than any operator takes", count);
  const Tensor flat = reshape(values, {count});
  Shape result;
  for (int64_t i = 0; i < count; ++i) result.push_back(Dim(slice(flat, 0, i, i + 1)));
  return result;
}

}  // namespace brim
