#include "brim/nn/layers/activation.h"

#include "brim/nn/support/layer_support.h"
#include "brim/ops/arrange.h"
#include "brim/ops/creation.h"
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

Tensor relu6(const Tensor& x) { return detail::relu6(x); }
Tensor hardsigmoid(const Tensor& x) { return detail::hardsigmoid(x); }
Tensor hardswish(const Tensor& x) { return detail::hardswish(x); }

Tensor hardtanh(const Tensor& x, double min_val, double max_val) {
  check(min_val <= max_val, "hardtanh: min_val {} is above max_val {}", min_val, max_val);
  return where(x <= min_val, min_val, where(x >= max_val, max_val, x));
}

Tensor mish(const Tensor& x) {
  return detail::in_full_precision(x, [](const Tensor& wide) { return wide * tanh(logaddexp(wide, 0)); });
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const detail::TracerScope scope(x);
  const int64_t count = detail::element_count("prelu", detail::size_hints(weight));
  check(weight.ndim() <= 1, "prelu: the weight must be a vector, but has shape {}", detail::size_hints(weight));
  if (count != 1) detail::require_size("prelu", x, 1, count, "channels");
  const Tensor slopes = count == 1 ? reshape(weight, {}) : detail::per_channel(weight, x.ndim() - 2);
  return where(x > 0, x, x * slopes.astype(x.dtype()));
}

Tensor selu(const Tensor& x) {
  return detail::in_full_precision(
      x, [](const Tensor& wide) { return elu(wide, 1.6732632423543772) * 1.0507009873554805; });
}

Tensor celu(const Tensor& x, double alpha) {
  check(alpha != 0, "celu: alpha must not be 0");
  return detail::in_full_precision(
      x, [&](const Tensor& wide) { return where(wide > 0, wide, alpha * expm1(where(wide > 0, 0, wide) / alpha)); });
}

Tensor glu(const Tensor& x, int64_t dim) {
  const Tensors halves = detail::named_after("glu", [&] { return split(x, 2, dim); });
  return halves[0] * sigmoid(halves[1]);
}

Tensor logsigmoid(const Tensor& x) { return -logaddexp(-x, 0); }

Tensor softsign(const Tensor& x) { return x / (1 + abs(x)); }

LeakyReLU::LeakyReLU(double negative_slope)
    : FunctionLayer(leaky_relu, text("negative_slope={}", negative_slope), negative_slope) {}
ELU::ELU(double alpha) : FunctionLayer(elu, text("alpha={}", alpha), alpha) {}
CELU::CELU(double alpha) : FunctionLayer(celu, text("alpha={}", alpha), alpha) {}
GELU::GELU(GeluApproximation approximate)
    : FunctionLayer(nn::gelu, approximate == GeluApproximation::tanh ? "approximate=tanh" : "", approximate) {}
Hardtanh::Hardtanh(double min_val, double max_val)
    : FunctionLayer(hardtanh, text("min_val={}, max_val={}", min_val, max_val), min_val, max_val) {}
Softplus::Softplus(const SoftplusOptions& options)
    : FunctionLayer(softplus, detail::arguments_text(options), options) {}
GLU::GLU(int64_t dim) : FunctionLayer(glu, text("dim={}", dim), dim) {}
Softmax::Softmax(int64_t dim) : FunctionLayer(softmax, text("dim={}", dim), dim) {}
LogSoftmax::LogSoftmax(int64_t dim) : FunctionLayer(log_softmax, text("dim={}", dim), dim) {}

PReLU::PReLU(int64_t num_parameters, double init) { add_parameter("weight", full({num_parameters}, init, float32)); }

std::string PReLU::extra_repr() const { return text("num_parameters={}", weight().sizes()[0]); }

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
  publish_both<ReLU6>("ReLU6", "relu6", "inplace=False", nn::relu6, "The input, between 0 and 6.");
  publish_both<Hardtanh>("Hardtanh", "hardtanh", "min_val=-1.0, max_val=1.0, inplace=False", hardtanh,
                         "The input, between two bounds.");
  publish_both<Hardsigmoid>("Hardsigmoid", "hardsigmoid", "inplace=False", nn::hardsigmoid,
                            "input / 6 + 1 / 2, between 0 and 1.");
  publish_both<Hardswish>("Hardswish", "hardswish", "inplace=False", nn::hardswish, "input * hardsigmoid(input)");
  publish_both<Mish>("Mish", "mish", "inplace=False", mish, "input * tanh(softplus(input))");
  publish_both<SELU>("SELU", "selu", "inplace=False", selu, "The `elu` that keeps a mean of 0 and a variance of 1.");
  publish_both<CELU>("CELU", "celu", "alpha=1.0, inplace=False", celu, "alpha * elu(input / alpha)");
  publish_both<GLU>("GLU", "glu", "dim=-1", glu, "The first half along `dim`, times the sigmoid of the second.");
  publish_both<LogSigmoid>("LogSigmoid", "logsigmoid", "", logsigmoid, "log(sigmoid(input)), without overflow.");
  publish_both<Softsign>("Softsign", "softsign", "", softsign, "input / (1 + |input|)");
  constexpr auto sloped = "The input, times a weight for all or for its channel where it is negative.";
  publish(Section::functional, "prelu", "input, weight", prelu, sloped);
  publish_layer<PReLU, int64_t, double>("PReLU", "num_parameters=1, init=0.25", sloped);
  publish_both<Tanh>("Tanh", "tanh", "", tanh, "The hyperbolic tangent.");
  publish_both<Sigmoid>("Sigmoid", "sigmoid", "", sigmoid, "1 / (1 + exp(-input))");
  publish_both<Softmax>("Softmax", "softmax", "dim", softmax, "exp(input), scaled to sum to 1 along `dim`.");
  publish_both<LogSoftmax>("LogSoftmax", "log_softmax", "dim", log_softmax,
                           "The logarithm of the softmax, computed more accurately.");
}

}  // namespace brim::nn
