// Elementwise functions that the engine has no instruction for, as formulas of those it has.

#include <cmath>
#include <limits>
#include <numbers>

#include "brim/framework/tensor_impl.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"

namespace brim {
namespace {

using namespace detail;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;

constexpr double infinity = std::numeric_limits<double>::infinity();
/// From here on, x * x + 1 rounds to x * x.
constexpr double huge = 0x1p28;

Term is_below(Term x, double bound) { return x.with(Opcode::less, x.constant(bound)); }

/// Exact at the powers of the base, so that rounding the result down counts digits.
Term logarithm(Term x, double base) {
  const Term quotient = x.with(Opcode::log) / x.constant(std::log(base));
  if (is_complex(x.dtype())) return quotient;
  const Term whole = quotient.with(Opcode::round);
  // Among the subnormal numbers a power of ten is rounded too coarsely to be told from its neighbours.
  const Term is_near = is_below((quotient - whole).with(Opcode::abs), x.dtype() == float64 ? 1e-12 : 1e-4);
  const Term is_power = x.constant(base).with(Opcode::power, whole).with(Opcode::equal, x);
  return is_near.with(Opcode::bit_and, is_power).select(whole, quotient);
}

Term arcsinh_formula(const Term* x) {
  const Term a = x[0].with(Opcode::abs);
  const Term one = a.constant(1);
  const Term moderate = (a + a * a / (one + (one + a * a).with(Opcode::sqrt))).with(Opcode::log1p);
  const Term sign = a.with(Opcode::equal, a.constant(0)).select(x[0], x[0].with(Opcode::sign));  // -0.0 too
  return sign * is_below(a, huge).select(moderate, a.with(Opcode::log) + a.constant(ln2));
}

Term arccosh_formula(const Term* x) {
  const Term excess = x[0] - x[0].constant(1);
  const Term root = excess.with(Opcode::sqrt) * (x[0] + x[0].constant(1)).with(Opcode::sqrt);
  return is_below(x[0], huge).select((excess + root).with(Opcode::log1p), x[0].with(Opcode::log) + x[0].constant(ln2));
}

Term arctanh_formula(const Term* x) {
  return (x[0].with(Opcode::log1p) - (-x[0]).with(Opcode::log1p)) * x[0].constant(0.5);
}

/// Scaled by the longer side, so that the squares do not overflow.
Term hypot_formula(const Term* x) {
  const Term a = x[0].with(Opcode::abs);
  const Term b = x[1].with(Opcode::abs);
  const Term longer = a.with(Opcode::maximum, b);
  const Term ratio = a.with(Opcode::equal, b).select(a.constant(1), a.with(Opcode::minimum, b) / longer);
  const Term endless = a.constant(infinity);
  const Term is_endless = a.with(Opcode::equal, endless).with(Opcode::bit_or, b.with(Opcode::equal, endless));
  return is_endless.select(endless, longer * (a.constant(1) + ratio * ratio).with(Opcode::sqrt));
}

Term logaddexp_formula(const Term* x) {
  const Term gap = x[0].with(Opcode::equal, x[1]).select(x[0].constant(0), (x[0] - x[1]).with(Opcode::abs));
  return x[0].with(Opcode::maximum, x[1]) + (-gap).with(Opcode::exp).with(Opcode::log1p);
}

/// Bools shift as int8, as in NumPy.
Term as_integer(Term x) { return x.dtype() == bool_ ? x.cast(int8) : x; }

/// The power wraps to 0 for a count that is negative or too large, which is the right factor.
Term left_shift_formula(const Term* x) {
  const Term value = as_integer(x[0]);
  return value * value.constant(2).with(Opcode::power, as_integer(x[1]));
}

Term right_shift_formula(const Term* x) {
  const Term value = as_integer(x[0]);
  const Term divisor = value.constant(2).with(Opcode::power, as_integer(x[1]));
  // Where the divisor has wrapped, only the sign is left.
  return is_below(divisor, 1)
      .select(-is_below(value, 0).cast(value.dtype()), value.with(Opcode::floor_divide, divisor));
}

constexpr Elementwise log2_op{"log2",          1,
                              Domain::inexact, [](const Term* x) { return logarithm(x[0], 2); },
                              Keeps::inputs,   [](const Backward& b, int) { return b.grad() / conj(b.input()) / ln2; }};

constexpr Elementwise log10_op{
    "log10",         1,
    Domain::inexact, [](const Term* x) { return logarithm(x[0], 10); },
    Keeps::inputs,   [](const Backward& b, int) { return b.grad() / conj(b.input()) / ln10; }};

constexpr Elementwise arcsinh_op{
    "arcsinh",        1,
    Domain::floating, arcsinh_formula,
    Keeps::inputs,    [](const Backward& b, int) { return b.grad() / hypot(b.input(), 1); }};

constexpr Elementwise arccosh_op{
    "arccosh",        1,
    Domain::floating, arccosh_formula,
    Keeps::inputs,    [](const Backward& b, int) { return b.grad() * rsqrt(b.input() - 1) * rsqrt(b.input() + 1); }};

constexpr Elementwise arctanh_op{
    "arctanh",        1,
    Domain::floating, arctanh_formula,
    Keeps::inputs,    [](const Backward& b, int) { return b.grad() / ((1 - b.input()) * (1 + b.input())); }};

/// Only the direction counts, so the longer side is scaled to 1, even from infinity.
Tensor hypot_gradient(const Backward& b, int i) {
  const Tensor longer = maximum(abs(wide_input(b, 0)), abs(wide_input(b, 1))).detach();
  const auto side = [&](int j) {
    const Tensor x = wide_input(b, j);
    return where(isinf(x), sign(x), x / where(longer == 0, infinity, longer));
  };
  const Tensor own = side(i);
  return b.grad() * (own / where(longer == 0, 1, hypot(own, side(1 - i))));
}

constexpr Elementwise hypot_op{"hypot", 2, Domain::floating, hypot_formula, Keeps::inputs, hypot_gradient};

/// Equal infinities share the gradient, as equal numbers do.
Tensor logaddexp_gradient(const Backward& b, int i) {
  const DType dtype = compute_dtype(b.grad().dtype());
  const Tensor own = b.input(i).astype(dtype);
  const Tensor other = b.input(1 - i).astype(dtype);
  return b.grad() * sigmoid(where(isinf(own) & (own == other), 0, own - other));
}

constexpr Elementwise logaddexp_op{"logaddexp",       2, Domain::floating, logaddexp_formula, Keeps::inputs,
                                   logaddexp_gradient};
constexpr Elementwise left_shift_op{"left_shift", 2, Domain::bits, left_shift_formula};
constexpr Elementwise right_shift_op{"right_shift", 2, Domain::bits, right_shift_formula};

BRIM_AT_STARTUP {
  register_elementwise({&log2_op, &log10_op, &arcsinh_op, &arccosh_op, &arctanh_op, &hypot_op, &logaddexp_op,
                        &left_shift_op, &right_shift_op});
  publish_unary("angle", angle, "The argument of a complex number, in radians.");
  publish_unary("exp2", exp2, "2 ** x");
  publish_unary("log2", log2, "The logarithm to base 2.");
  publish_unary("log10", log10, "The logarithm to base 10.");
  publish_unary("arcsinh", arcsinh, "The inverse hyperbolic sine.", "Asinh");
  publish_unary("arccosh", arccosh, "The inverse hyperbolic cosine.", "Acosh");
  publish_unary("arctanh", arctanh, "The inverse hyperbolic tangent.", "Atanh");
  publish_unary("deg2rad", deg2rad, "Degrees to radians.");
  publish_unary("rad2deg", rad2deg, "Radians to degrees.");
  publish_binary("hypot", hypot, "sqrt(x1 ** 2 + x2 ** 2), without overflow.");
  publish_binary("logaddexp", logaddexp, "log(exp(x1) + exp(x2)), without overflow.");
  publish_binary("left_shift", left_shift, "x1 << x2");
  publish_binary("right_shift", right_shift, "x1 >> x2");
  publish(Section::functions, "nan_to_num", "x, *, nan=0.0, posinf=None, neginf=None", nan_to_num,
          "Replaces NaN, and the infinities by default with the largest numbers.");
}

double largest_finite(DType dtype) {
  if (is_half(dtype)) return dtype == float16 ? 0x1.ffcp15 : 0x1.fep127;
  return dtype == float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

/// Applies a real function to both parts. It must give finite numbers, since infinity times i has a NaN in it.
template <class Function>
Tensor by_parts(const Tensor& x, const Function& function) {
  return function(real(x)) + function(imag(x)) * std::complex(0.0, 1.0);
}

}  // namespace

Tensor log2(const Tensor& x) { return log2_op(x); }
Tensor log10(const Tensor& x) { return log10_op(x); }
Tensor arcsinh(const Tensor& x) { return arcsinh_op(x); }
Tensor arccosh(const Tensor& x) { return arccosh_op(x); }
Tensor arctanh(const Tensor& x) { return arctanh_op(x); }
Tensor hypot(const Operand& a, const Operand& b) { return hypot_op(a, b); }
Tensor logaddexp(const Operand& a, const Operand& b) { return logaddexp_op(a, b); }
Tensor left_shift(const Operand& x, const Operand& count) { return left_shift_op(x, count); }
Tensor right_shift(const Operand& x, const Operand& count) { return right_shift_op(x, count); }

Tensor exp2(const Tensor& x) { return power(2.0, x); }
Tensor deg2rad(const Tensor& x) { return x * (pi / 180); }
Tensor rad2deg(const Tensor& x) { return x * (180 / pi); }
Tensor angle(const Tensor& x) { return arctan2(imag(x), real(x)); }

Tensor round(const Tensor& x, int64_t decimals) {
  if (is_complex(x.dtype())) return by_parts(x, [&](const Tensor& part) { return round(part, decimals); });
  if (decimals == 0 || (decimals > 0 && !is_inexact(x.dtype()))) return round(x);
  const Tensor wide = x.astype(is_inexact(x.dtype()) ? compute_dtype(x.dtype()) : float64);
  const double scale = std::min(std::pow(10.0, std::abs(static_cast<double>(decimals))), largest_finite(wide.dtype()));
  if (decimals < 0) return (round(wide / scale) * scale).astype(x.dtype());
  // A number that overflows when scaled has no such digits to lose.
  const Tensor scaled = round(wide * scale);
  return where(isinf(scaled), wide.detach(), scaled / scale).astype(x.dtype());
}

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> posinf, std::optional<double> neginf) {
  if (is_complex(x.dtype()))
    return by_parts(x, [&](const Tensor& part) { return nan_to_num(part, nan, posinf, neginf); });
  if (!is_inexact(x.dtype())) return x.value();
  const double largest = largest_finite(x.dtype());
  const Tensor bounded =
      where(x == infinity, posinf.value_or(largest), where(x == -infinity, neginf.value_or(-largest), x));
  return where(isnan(x), nan, bounded);
}

}  // namespace brim
