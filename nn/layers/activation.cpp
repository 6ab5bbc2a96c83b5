#include "brim/nn/layers/activation.h"

#include "brim/nn/layers/publish.h"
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
std::string Softplus::extra_repr() const { return detail::arguments_text(options_); }

BRIM_AT_STARTUP {
  using namespace detail;
  // `inplace` is accepted so that PyTorch's models run as written. No operator changes its input.
  publish_both<ReLU>("ReLU", "relu", "inplace=False", relu, "max(input, 0)");
  publish_both<LeakyReLU>("LeakyReLU", "leaky_relu", "negative_slope=0.01, inplace=False", leaky_relu,
                          "The input, times `negative_slope` where it is negative.");
  publish_both<ELU>("ELU", "elu", "alpha=1.0, inplace=False", elu,
                    "The input, or alpha * (exp(input) - 1) where it is negative.");
  publish_spellings("approximate", {{"none", GeluApproximation::none}, {"tanh", GeluApproximation::tanh}});
  publish_both<GELU>("GELU", "gelu", "approximate='none'", nn::gelu,
                     "The input times the normal distribution function, exact or in the 'tanh' form.");
  publish_both<SiLU>("SiLU", "silu", "inplace=False", nn::silu, "input * sigmoid(input)");
  publish_both<Softplus>("Softplus", "softplus", "", softplus,
                         "log(1 + exp(beta * input)) / beta, or the input above `threshold`.");
  publish_both<Tanh>("Tanh", "tanh", "", tanh, "The hyperbolic tangent.");
  publish_both<Sigmoid>("Sigmoid", "sigmoid", "", sigmoid, "1 / (1 + exp(-input))");
  publish_both<Softmax>("Softmax", "softmax", "dim", softmax, "exp(input), scaled to sum to 1 along `dim`.");
  publish_both<LogSoftmax>("LogSoftmax", "log_softmax", "dim", log_softmax,
                           "The logarithm of the softmax, computed more accurately.");
}

}  // namespace brim::nn
