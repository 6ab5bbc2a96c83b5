#include "brim/nn/layers/activation.h"

#include "brim/framework/util/check.h"
#include "brim/ops/elementwise/activation.h"
#include "brim/ops/named_after.h"

namespace brim::nn {

Tensor leaky_relu(const Tensor& x, double negative_slope) { return where(x > 0, x, x * negative_slope); }

// The branch not taken gets 0 as its input: an overflow there would make the gradient NaN.
Tensor elu(const Tensor& x, double alpha) {
  const Tensor is_linear = x > 0;
  return where(is_linear, x, detail::named_after("elu", [&] { return expm1(where(is_linear, 0, x)); }) * alpha);
}

Tensor softplus(const Tensor& x, const SoftplusOptions& options) {
  check(options.beta != 0, "softplus: beta must not be 0");
  const Tensor scaled = x.astype(compute_dtype(x.dtype())) * options.beta;
  const Tensor is_linear = scaled > options.threshold;
  const Tensor curved = detail::named_after("softplus", [&] { return logaddexp(scaled, 0); }) / options.beta;
  return where(is_linear, x, is_half(x.dtype()) ? curved.astype(x.dtype()) : curved);
}

Tensor gelu(const Tensor& x, GeluApproximation approximate) {
  return approximate == GeluApproximation::tanh ? detail::gelu_tanh(x) : detail::gelu(x);
}

Tensor silu(const Tensor& x) { return detail::silu(x); }

std::string LeakyReLU::extra_repr() const { return text("negative_slope={}", negative_slope_); }
std::string ELU::extra_repr() const { return text("alpha={}", alpha_); }
std::string Softplus::extra_repr() const { return text("beta={}, threshold={}", options_.beta, options_.threshold); }

}  // namespace brim::nn
