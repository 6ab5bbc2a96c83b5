// Activations with attributes, and softmax.

#include "brim/nn/layers/activation.h"
#include "brim/onnx/operators/support.h"
#include "brim/ops/softmax.h"

namespace brim::detail::onnx {
namespace {

Tensor gelu_of(const Call& c, const Tensor& x) {
  return nn::gelu(
      x, c.choice("approximate", "none tanh") == "tanh" ? nn::GeluApproximation::tanh : nn::GeluApproximation::none);
}

Tensor swish_of(const Call& c, const Tensor& x) {
  const double alpha = c.number("alpha", 1);
  return alpha == 1 ? nn::silu(x) : x * sigmoid(x * alpha);
}

Tensor parametric_relu(const Call& c) {
  const Tensor x = c[0];
  return where(x < 0, x * (c.node.opset < 7 && c[1].ndim() == 1 ? on_axis(c[1], 1, x.ndim()) : c[1]), x);
}

Tensor scaled_elu(const Call& c) {
  const bool is_old = c.node.opset < 6;
  return nn::elu(c[0], c.number("alpha", is_old ? 1.6732 : 1.67326319)) *
         c.number("gamma", is_old ? 1.0507 : 1.05070102);
}

Tensor shrink(const Call& c) {
  const Tensor x = c[0];
  const auto like = [&](double number) { return scalar_tensor(number, x.dtype()); };
  const double limit = c.number("lambd", 0.5);
  return where(x < -limit, x + like(c.number("bias", 0)), where(x > limit, x - like(c.number("bias", 0)), 0));
}

Tensor hardmax(const Tensor& x, int64_t axis) {
  return (on_axis(arange(x.size(axis), int64, x.device()), axis, x.ndim()) == argmax(x, axis, true)).astype(x.dtype());
}

/// Before opset 13, they took all the later axes too.
template <Tensor (*Function)(const Tensor&, int64_t)>
Tensor along_axis(const Call& c) {
  const Tensor x = c[0];
  const int axis = axis_in(c.integer("axis", c.node.opset < 13 ? 1 : -1), x.ndim());
  if (c.node.opset >= 13 || axis == x.ndim() - 1) return Function(x, axis);
  return reshape(Function(flatten(x, axis), axis), x.shape());
}

}  // namespace

BRIM_AT_STARTUP {
  imports("LeakyRelu", "t", "alpha", [](const Call& c) { return nn::leaky_relu(c[0], c.number("alpha", 0.01)); });
  imports("PRelu", "tt", "", parametric_relu);
  imports("Elu", "t", "alpha", [](const Call& c) { return nn::elu(c[0], c.number("alpha", 1)); });
  // ONNX's own body takes the wrong branch for a negative alpha.
  imports("Celu", "t", "alpha", [](const Call& c) { return nn::celu(c[0], c.number("alpha", 1)); });
  imports("Selu", "t", "alpha gamma", scaled_elu);
  imports("HardSigmoid", "t", "alpha beta",
          [](const Call& c) { return clip(c[0] * c.number("alpha", 0.2) + c.number("beta", 0.5), 0, 1); });
  imports("HardSwish", "t", "", [](const Call& c) { return nn::hardswish(c[0]); });
  imports("Mish", "t", "", [](const Call& c) { return nn::mish(c[0]); });
  imports("Softsign", "t", "", [](const Call& c) { return nn::softsign(c[0]); });
  // Past this threshold the difference from x is lost in float64 too.
  imports("Softplus", "t", "", [](const Call& c) { return nn::softplus(c[0], {.threshold = 40}); });
  imports("ThresholdedRelu", "t", "alpha", [](const Call& c) { return where(c[0] > c.number("alpha", 1), c[0], 0); });
  imports("Shrink", "t", "bias lambd", shrink);
  imports("Swish", "t", "alpha", [](const Call& c) { return swish_of(c, c[0]); });
  imports("SwiGLU", "tt", "alpha",
          [](const Call& c) { return (swish_of(c, widened(c[0])) * c[1]).astype(c[0].dtype()); });
  imports("Gelu", "t", "approximate", [](const Call& c) { return gelu_of(c, c[0]); });
  imports("GeGLU", "tt", "approximate",
          [](const Call& c) { return (gelu_of(c, widened(c[0])) * c[1]).astype(c[0].dtype()); });
  imports("Softmax", "t", "axis", along_axis<softmax>);
  imports("LogSoftmax", "t", "axis", along_axis<log_softmax>);
  imports("Hardmax", "t", "axis", along_axis<hardmax>);
}

}  // namespace brim::detail::onnx
