// Activations that are one pass each, and keep only their input.

#include "brim/ops/elementwise/activation.h"

#include <numbers>

#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"

namespace brim::detail {
namespace {

constexpr double root_half = std::numbers::sqrt2 / 2;
constexpr double normal_peak = std::numbers::inv_sqrtpi * root_half;
// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x. 2u = x * (linear + cubic * x * x).
constexpr double linear = 4 * normal_peak;
constexpr double cubic = linear * 0.044715;

/// Beyond this every gate is 0 or 1, also in float64. A larger factor could make its product with 0 a NaN.
constexpr double saturation = 1000;

Term bounded(Term x) {
  return x.with(Opcode::maximum, x.constant(-saturation)).with(Opcode::minimum, x.constant(saturation));
}
Tensor bounded_input(const Backward& b) { return clip(wide_input(b, 0), -saturation, saturation); }

/// x * sigmoid(-exponent)
Term gated(Term x, Term exponent) { return x / (x.constant(1) + exponent.with(Opcode::exp)); }

/// The derivative of x * sigmoid(u), from -u and x times the derivative of u.
Term gated_slope(Term exponent, Term growth) {
  const Term one = exponent.constant(1);
  const Term gate = gated(one, exponent);
  return gate * (one + growth * (one - gate));
}

/// Its second derivative, from u and the first two of that.
Tensor gated_curvature(const Tensor& x, const Tensor& u, const Operand& first, const Operand& second) {
  const Tensor gate = sigmoid(u);
  const Tensor rest = sigmoid(-u);
  return gate * rest * ((2 + x * (rest - gate) * first) * first + x * second);
}

Term twice_normal_distribution(Term x) { return x.constant(1) + (x * x.constant(root_half)).with(Opcode::erf); }
Term tanh_exponent(Term x) { return x * (x.constant(-linear) - x.constant(cubic) * x * x); }

Term gelu_formula(const Term* x) { return x[0] * x[0].constant(0.5) * twice_normal_distribution(x[0]); }
Term gelu_tanh_formula(const Term* x) { return gated(x[0], tanh_exponent(x[0])); }
Term silu_formula(const Term* x) { return gated(x[0], -x[0]); }

Term gelu_slope_formula(const Term* input) {
  const Term x = bounded(input[0]);
  const Term density = x.constant(normal_peak) * (x * x * x.constant(-0.5)).with(Opcode::exp);
  return x.constant(0.5) * twice_normal_distribution(x) + x * density;
}

Term gelu_tanh_slope_formula(const Term* input) {
  const Term x = bounded(input[0]);
  return gated_slope(tanh_exponent(x), x * (x.constant(linear) + x.constant(3 * cubic) * x * x));
}

Term silu_slope_formula(const Term* input) {
  const Term x = bounded(input[0]);
  return gated_slope(-x, x);
}

Tensor gelu_slope_gradient(const Backward& b, int /*i*/) {
  const Tensor squared = square(bounded_input(b));
  return b.grad() * (normal_peak * exp(-0.5 * squared) * (2 - squared));
}

Tensor gelu_tanh_slope_gradient(const Backward& b, int /*i*/) {
  const Tensor x = bounded_input(b);
  const Tensor squared = square(x);
  return b.grad() * gated_curvature(x, x * (linear + cubic * squared), linear + 3 * cubic * squared, 6 * cubic * x);
}

Tensor silu_slope_gradient(const Backward& b, int /*i*/) {
  const Tensor x = bounded_input(b);
  return b.grad() * gated_curvature(x, x, 1, 0);
}

constexpr Elementwise gelu_slope_op{"gelu_slope",       1, Domain::floating, gelu_slope_formula, Keeps::inputs,
                                    gelu_slope_gradient};
constexpr Elementwise gelu_tanh_slope_op{
    "gelu_tanh_slope", 1, Domain::floating, gelu_tanh_slope_formula, Keeps::inputs, gelu_tanh_slope_gradient};
constexpr Elementwise silu_slope_op{"silu_slope",       1, Domain::floating, silu_slope_formula, Keeps::inputs,
                                    silu_slope_gradient};

template <const Elementwise& Slope>
Tensor by_slope(const Backward& b, int /*i*/) {
  return b.grad() * Slope(wide_input(b, 0));
}

constexpr Elementwise gelu_op{"gelu", 1, Domain::floating, gelu_formula, Keeps::inputs, by_slope<gelu_slope_op>};
constexpr Elementwise gelu_tanh_op{
    "gelu_tanh", 1, Domain::floating, gelu_tanh_formula, Keeps::inputs, by_slope<gelu_tanh_slope_op>};
constexpr Elementwise silu_op{"silu", 1, Domain::floating, silu_formula, Keeps::inputs, by_slope<silu_slope_op>};

Term between(Term x, double low, double high) {
  return x.with(Opcode::maximum, x.constant(low)).with(Opcode::minimum, x.constant(high));
}
Term hard_gate(Term x) { return between(x * x.constant(1.0 / 6) + x.constant(0.5), 0, 1); }

// On a bound these take the slope of the flat side, as PyTorch's do.
constexpr Elementwise relu6_op{
    "relu6",
    1,
    Domain::real_numbers,
    [](const Term* x) { return between(x[0], 0, 6); },
    Keeps::inputs,
    [](const Backward& b, int) { return where((b.input() <= 0) | (b.input() >= 6), 0, b.grad()); }};
constexpr Elementwise hardsigmoid_op{
    "hardsigmoid",    1,
    Domain::floating, [](const Term* x) { return hard_gate(x[0]); },
    Keeps::inputs,    [](const Backward& b, int) { return where(abs(b.input()) < 3, b.grad() / 6, 0); }};
constexpr Elementwise hardswish_op{"hardswish",
                                   1,
                                   Domain::floating,
                                   [](const Term* x) { return x[0] * hard_gate(x[0]); },
                                   Keeps::inputs,
                                   [](const Backward& b, int) {
                                     const Tensor x = wide_input(b, 0);
                                     return where(x <= -3, 0, b.grad() * where(x >= 3, 1, x / 3 + 0.5));
                                   }};

BRIM_AT_STARTUP {
  register_elementwise({&relu6_op, &hardsigmoid_op, &hardswish_op});
  register_elementwise({&gelu_op, &gelu_tanh_op, &silu_op, &gelu_slope_op, &gelu_tanh_slope_op, &silu_slope_op});
}

}  // namespace

Tensor gelu(const Tensor& x) { return gelu_op(x); }
Tensor gelu_tanh(const Tensor& x) { return gelu_tanh_op(x); }
Tensor silu(const Tensor& x) { return silu_op(x); }
Tensor relu6(const Tensor& x) { return relu6_op(x); }
Tensor hardsigmoid(const Tensor& x) { return hardsigmoid_op(x); }
Tensor hardswish(const Tensor& x) { return hardswish_op(x); }

}  // namespace brim::detail
