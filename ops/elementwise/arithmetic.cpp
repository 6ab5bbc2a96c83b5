// Arithmetic on two arguments.

#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/named_after.h"

namespace brim {
namespace {

using namespace detail;

/// The winner takes the gradient, and a tie shares it.
Tensor extremum_gradient(const Backward& b, const Tensor& loses) {
  return where(loses, 0, where(b.input(0) == b.input(1), b.grad() * 0.5, b.grad()));
}

/// The cases that are 0 * infinity by the formulas are 0 in the limit.
Tensor power_gradient(const Backward& b, int i) {
  const Tensor base = wide_input(b, 0);
  const Tensor exponent = wide_input(b, 1);
  if (i == 0) return b.grad() * conj(exponent * power(base, where(exponent == 0, 0, exponent - 1)));
  return b.grad() * conj(b.output() * log(where((base == 0) & (real(exponent) >= 0), 1, base)));
}

constexpr Elementwise add_op{
    "add", 2, Domain::all, binary<Opcode::add>, Keeps::nothing, [](const Backward& b, int) { return b.grad(); }};

constexpr Elementwise subtract_op{
    "subtract",      2,
    Domain::numbers, binary<Opcode::subtract>,
    Keeps::nothing,  [](const Backward& b, int i) { return i == 0 ? b.grad() : -b.grad(); }};

constexpr Elementwise multiply_op{
    "multiply",          2,
    Domain::all,         binary<Opcode::multiply>,
    Keeps::other_factor, [](const Backward& b, int i) { return b.grad() * conj(b.input(1 - i)); }};

Term masked_multiply_formula(const Term* x) {
  const Term zero = x[0].constant(0);
  return x[0].with(Opcode::equal, zero).with(Opcode::bit_or, x[1].with(Opcode::equal, zero)).select(zero, x[0] * x[1]);
}

constexpr Elementwise masked_multiply_op{
    "masked_multiply",   2,
    Domain::inexact,     masked_multiply_formula,
    Keeps::other_factor, [](const Backward& b, int i) { return masked_multiply(b.grad(), conj(b.input(1 - i))); }};

constexpr Elementwise divide_op{
    "divide", 2, Domain::inexact, binary<Opcode::divide>, Keeps::inputs, [](const Backward& b, int i) {
      const Tensor scaled = b.grad() / conj(b.input(1));
      return i == 0 ? scaled : masked_multiply(-scaled, conj(b.input(0) / b.input(1)));
    }};

constexpr Elementwise floor_divide_op{
    "floor_divide",       2,
    Domain::real_numbers, binary<Opcode::floor_divide>,
    Keeps::nothing,       [](const Backward& b, int) { return zeros_like(b.grad()); }};

constexpr Elementwise remainder_op{
    "remainder", 2, Domain::real_numbers, binary<Opcode::remainder>, Keeps::inputs, [](const Backward& b, int i) {
      return i == 0 ? b.grad() : -b.grad() * floor_divide(b.input(0), b.input(1));
    }};

constexpr Elementwise power_op{"power", 2, Domain::numbers, binary<Opcode::power>, Keeps::everything, power_gradient};

/// The squares would overflow long before the radius does. At the origin, as in PyTorch, and at infinity it is 0.
Tensor arctan2_gradient(const Backward& b, int i) {
  const Tensor y = wide_input(b, 0);
  const Tensor x = wide_input(b, 1);
  const Tensor radius = hypot(y, x);
  const Tensor is_flat = (radius == 0) | isinf(radius);
  const Tensor divisor = where(is_flat, 1, radius);
  return masked_multiply(b.grad(), where(is_flat, 0, i == 0 ? x : -y) / divisor / divisor);
}

constexpr Elementwise arctan2_op{"arctan2",       2, Domain::floating, binary<Opcode::atan2>, Keeps::inputs,
                                 arctan2_gradient};

constexpr Elementwise maximum_op{
    "maximum",     2,
    Domain::all,   binary<Opcode::maximum>,
    Keeps::inputs, [](const Backward& b, int i) { return extremum_gradient(b, b.input(i) < b.input(1 - i)); }};

constexpr Elementwise minimum_op{
    "minimum",     2,
    Domain::all,   binary<Opcode::minimum>,
    Keeps::inputs, [](const Backward& b, int i) { return extremum_gradient(b, b.input(i) > b.input(1 - i)); }};

/// Unlike in a maximum, an element that lies on its bound keeps all the gradient.
Tensor bound_gradient(const Backward& b, int i, const Tensor& is_past) {
  return i == 0 ? where(is_past, 0, b.grad()) : where(is_past, b.grad(), 0);
}

constexpr Elementwise clip_min_op{
    "clip_min",    2,
    Domain::all,   [](const Term* x) { return x[1].with(Opcode::maximum, x[0]); },
    Keeps::inputs, [](const Backward& b, int i) { return bound_gradient(b, i, b.input(0) < b.input(1)); }};

constexpr Elementwise clip_max_op{
    "clip_max",    2,
    Domain::all,   [](const Term* x) { return x[1].with(Opcode::minimum, x[0]); },
    Keeps::inputs, [](const Backward& b, int i) { return bound_gradient(b, i, b.input(0) > b.input(1)); }};

BRIM_AT_STARTUP {
  register_elementwise({&add_op, &subtract_op, &multiply_op, &divide_op, &floor_divide_op, &remainder_op, &power_op,
                        &arctan2_op, &maximum_op, &minimum_op, &clip_min_op, &clip_max_op, &masked_multiply_op});
  publish_binary("add", add, "x1 + x2", "Add");
  publish_binary("subtract", subtract, "x1 - x2", "Sub");
  publish_binary("multiply", multiply, "x1 * x2", "Mul");
  publish_binary("divide", divide, "x1 / x2, which for integers is float32.", "Div");
  publish_binary("true_divide", divide, "The same as `divide`.");
  publish_binary("floor_divide", floor_divide, "x1 // x2");
  publish_binary("remainder", remainder, "x1 % x2, with the sign of x2.");
  publish_binary("mod", remainder, "The same as `remainder`.");
  publish_binary("power", power, "x1 ** x2", "Pow");
  publish_binary("maximum", maximum, "The greater of each pair. NaN wins.", "Max");
  publish_binary("minimum", minimum, "The lesser of each pair. NaN wins.", "Min");
  publish_binary("arctan2", arctan2, "The angle of the point (x2, x1).");
}

Tensor& updated(Tensor& target, const Elementwise& op, const Operand& other) {
  op.update(target, other);
  return target;
}

void update_cell(const Tensor& cell, const Elementwise& op, const Operand& other) {
  check(cell.is_cell(), "{}: this Parameter or Buffer holds a plain value; keep it in a Tensor to change it", op.name);
  Tensor handle = cell;
  op.update(handle, other);
}

}  // namespace

Tensor add(const Operand& a, const Operand& b) { return add_op(a, b); }
Tensor subtract(const Operand& a, const Operand& b) { return subtract_op(a, b); }
Tensor multiply(const Operand& a, const Operand& b) { return multiply_op(a, b); }
Tensor detail::masked_multiply(const Operand& a, const Operand& b) { return masked_multiply_op(a, b); }
Tensor divide(const Operand& a, const Operand& b) { return divide_op(a, b); }
Tensor floor_divide(const Operand& a, const Operand& b) { return floor_divide_op(a, b); }
Tensor remainder(const Operand& a, const Operand& b) { return remainder_op(a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return maximum_op(a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return minimum_op(a, b); }
Tensor arctan2(const Operand& y, const Operand& x) { return arctan2_op(y, x); }

Tensor power(const Operand& base, const Operand& exponent) {
  // A product is exact to the last bit, and many times faster.
  if (exponent.is(2) && !base.is_number() && is_inexact(base.dtype())) return multiply(base, base);
  return power_op(base, exponent);
}

Tensor clip(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  // A bound past the end of an integer dtype's range limits nothing.
  const auto limits = [&](const std::optional<Operand>& bound, double side) {
    return bound && (bound->fits(promote_weak(x.dtype(), bound->dtype())) ||
                     bound->to_tensor("clip", float64).item<double>() * side < 0);
  };
  return named_after("clip", [&] {
    const Tensor raised = limits(min, -1) ? clip_min_op(x, *min) : x.value();
    return limits(max, 1) ? clip_max_op(raised, *max) : raised;
  });
}

Tensor& Tensor::operator+=(const Operand& other) & { return updated(*this, add_op, other); }
Tensor& Tensor::operator-=(const Operand& other) & { return updated(*this, subtract_op, other); }
Tensor& Tensor::operator*=(const Operand& other) & { return updated(*this, multiply_op, other); }
Tensor& Tensor::operator/=(const Operand& other) & { return updated(*this, divide_op, other); }

const Tensor& detail::CellHandle::operator+=(const Operand& other) const {
  update_cell(*this, add_op, other);
  return *this;
}
const Tensor& detail::CellHandle::operator-=(const Operand& other) const {
  update_cell(*this, subtract_op, other);
  return *this;
}
const Tensor& detail::CellHandle::operator*=(const Operand& other) const {
  update_cell(*this, multiply_op, other);
  return *this;
}
const Tensor& detail::CellHandle::operator/=(const Operand& other) const {
  update_cell(*this, divide_op, other);
  return *this;
}

}  // namespace brim
