#pragma once

#include "brim/nn/support/function_layer.h"
#include "brim/nn/support/weighted_layer.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/softmax.h"

namespace brim::nn {

using brim::log_softmax;
using brim::relu;
using brim::sigmoid;
using brim::softmax;
using brim::tanh;

struct SoftplusOptions {
  double beta = 1;
  /// Where `beta * x` is above this, the result is `x`.
  double threshold = 20;
};

enum class GeluApproximation : uint8_t { none, tanh };

Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor softplus(const Tensor& x, const SoftplusOptions& options = {});
/// `x` times the probability that a standard normal number lies below it.
Tensor gelu(const Tensor& x, GeluApproximation approximate = GeluApproximation::none);
/// x * sigmoid(x)
Tensor silu(const Tensor& x);
/// Between 0 and 6.
Tensor relu6(const Tensor& x);
/// `clip`, but an element on a bound gets no gradient.
Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1);
/// x / 6 + 1 / 2, between 0 and 1.
Tensor hardsigmoid(const Tensor& x);
/// x * hardsigmoid(x)
Tensor hardswish(const Tensor& x);
/// x * tanh(softplus(x))
Tensor mish(const Tensor& x);
/// `leaky_relu` with one slope, or one for each channel on axis 1.
Tensor prelu(const Tensor& x, const Tensor& weight);
/// The `elu` that keeps a mean of 0 and a variance of 1.
Tensor selu(const Tensor& x);
/// alpha * elu(x / alpha)
Tensor celu(const Tensor& x, double alpha = 1);
/// The first half along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& x, int64_t dim = -1);
Tensor logsigmoid(const Tensor& x);
/// x / (1 + |x|)
Tensor softsign(const Tensor& x);

struct ReLU : detail::FunctionLayer {
  ReLU() : FunctionLayer(relu) {}
};
struct ReLU6 : detail::FunctionLayer {
  ReLU6() : FunctionLayer(relu6) {}
};
struct Tanh : detail::FunctionLayer {
  Tanh() : FunctionLayer(tanh) {}
};
struct Sigmoid : detail::FunctionLayer {
  Sigmoid() : FunctionLayer(sigmoid) {}
};
struct SiLU : detail::FunctionLayer {
  SiLU() : FunctionLayer(silu) {}
};
struct Hardsigmoid : detail::FunctionLayer {
  Hardsigmoid() : FunctionLayer(hardsigmoid) {}
};
struct Hardswish : detail::FunctionLayer {
  Hardswish() : FunctionLayer(hardswish) {}
};
struct Mish : detail::FunctionLayer {
  Mish() : FunctionLayer(mish) {}
};
struct SELU : detail::FunctionLayer {
  SELU() : FunctionLayer(selu) {}
};
struct LogSigmoid : detail::FunctionLayer {
  LogSigmoid() : FunctionLayer(logsigmoid) {}
};
struct Softsign : detail::FunctionLayer {
  Softsign() : FunctionLayer(softsign) {}
};
struct LeakyReLU : detail::FunctionLayer {
  explicit LeakyReLU(double negative_slope = 0.01);
};
struct ELU : detail::FunctionLayer {
  explicit ELU(double alpha = 1);
};
struct CELU : detail::FunctionLayer {
  explicit CELU(double alpha = 1);
};
struct GELU : detail::FunctionLayer {
  explicit GELU(GeluApproximation approximate = GeluApproximation::none);
};
struct Hardtanh : detail::FunctionLayer {
  explicit Hardtanh(double min_val = -1, double max_val = 1);
};
struct Softplus : detail::FunctionLayer {
  explicit Softplus(const SoftplusOptions& options = {});
};
struct GLU : detail::FunctionLayer {
  explicit GLU(int64_t dim = -1);
};
struct Softmax : detail::FunctionLayer {
  explicit Softmax(int64_t dim);
};
struct LogSoftmax : detail::FunctionLayer {
  explicit LogSoftmax(int64_t dim);
};

struct PReLU : detail::WeightedLayer {
  explicit PReLU(int64_t num_parameters = 1, double init = 0.25);
  Tensor forward(const Tensor& x) const override { return prelu(x, weight()); }
  std::string extra_repr() const override;
};

}  // namespace brim::nn
