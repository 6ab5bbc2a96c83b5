// Activations that multiply their input by a smooth gate. Each is one pass, and keeps only its input.

#include "brim/ops/activation.h"

#include <numbers>

#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise_op.h"

namespace brim::detail {
namespace {

constexpr double root_half = std::numbers::sqrt2 / 2;
constexpr double normal_peak = std::numbers::inv_sqrtpi * root_half;
// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x. 2u = x * (linear + cubic * x * x).
constexpr double linear = 4 * normal_peak;
constexpr double cubic = linear * 0.044715;

/// x * sigmoid(-exponent)
Term gated(Term x, Term exponent) { return x / (x.constant(1) + exponent.with(Opcode::exp)); }

Term gelu_formula(const Term* x) {
  return x[0] * x[0].constant(0.5) * (x[0].constant(1) + (x[0] * x[0].constant(root_half)).with(Opcode::erf));
}

Term gelu_tanh_formula(const Term* x) {
  return gated(x[0], x[0] * (x[0].constant(-linear) - x[0].constant(cubic) * x[0] * x[0]));
}

Term silu_formula(const Term* x) { return gated(x[0], -x[0]); }

Tensor gelu_gradient(const Backward& b, int /*i*/) {
  const Tensor x = wide_input(b, 0);
  return b.grad() * (0.5 + 0.5 * erf(x * root_half) + x * normal_peak * exp(-0.5 * square(x)));
}

Tensor gelu_tanh_gradient(const Backward& b, int /*i*/) {
  const Tensor x = wide_input(b, 0);
  const Tensor squared = square(x);
  const Tensor gate = sigmoid(x * (linear + cubic * squared));
  return b.grad() * gate * (1 + x * (1 - gate) * (linear + 3 * cubic * squared));
}

Tensor silu_gradient(const Backward& b, int /*i*/) {
  const Tensor x = wide_input(b, 0);
  const Tensor gate = sigmoid(x);
  return b.grad() * gate * (1 + x * (1 - gate));
}

constexpr Elementwise gelu_op{"gelu", 1, Domain::floating, gelu_formula, Keeps::inputs, gelu_gradient};
constexpr Elementwise gelu_tanh_op{"gelu_tanh",       1, Domain::floating, gelu_tanh_formula, Keeps::inputs,
                                   gelu_tanh_gradient};
constexpr Elementwise silu_op{"silu", 1, Domain::floating, silu_formula, Keeps::inputs, silu_gradient};

const bool registered = register_elementwise({&gelu_op, &gelu_tanh_op, &silu_op});

}  // namespace

Tensor gelu(const Tensor& x) { return gelu_op(x); }
Tensor gelu_tanh(const Tensor& x) { return gelu_tanh_op(x); }
Tensor silu(const Tensor& x) { return silu_op(x); }

}  // namespace brim::detail
