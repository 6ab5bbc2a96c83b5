// Losses of the differences between values.

#include "brim/nn/losses/loss_support.h"

namespace brim::nn {
namespace {

using detail::elementwise_loss;

Tensor huber(const Tensor& error, double delta) {
  const Tensor near = clip(error, -delta, delta);
  return near * (error - near / 2);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const RegressionLossOptions& options) {
  return elementwise_loss("mse_loss", input, target, options.reduction, [](const Tensor& x, const Tensor& y) {
    const Tensor error = x - y;
    return is_complex(error.dtype()) ? square(real(error)) + square(imag(error)) : square(error);
  });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const RegressionLossOptions& options) {
  return elementwise_loss("l1_loss", input, target, options.reduction,
                          [](const Tensor& x, const Tensor& y) { return abs(x - y); });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  check(options.delta > 0, "huber_loss: delta must be above 0, but is {}", options.delta);
  return elementwise_loss("huber_loss", input, target, options.reduction,
                          [&](const Tensor& x, const Tensor& y) { return huber(x - y, options.delta); });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  check(options.beta >= 0, "smooth_l1_loss: beta must be at least 0, but is {}", options.beta);
  return elementwise_loss("smooth_l1_loss", input, target, options.reduction, [&](const Tensor& x, const Tensor& y) {
    return options.beta == 0 ? abs(x - y) : huber(x - y, options.beta) / options.beta;
  });
}

template class Loss<RegressionLossOptions, mse_loss>;
template class Loss<RegressionLossOptions, l1_loss>;
template class Loss<HuberLossOptions, huber_loss>;
template class Loss<SmoothL1LossOptions, smooth_l1_loss>;

BRIM_AT_STARTUP {
  using detail::publish_loss;
  constexpr auto inputs = "input, target";
  publish_loss<MSELoss, RegressionLossOptions>("MSELoss", "mse_loss", mse_loss, inputs, "*",
                                               "The squared differences. One shape must broadcast to the other.");
  publish_loss<L1Loss, RegressionLossOptions>("L1Loss", "l1_loss", l1_loss, inputs, "*",
                                              "The absolute differences. One shape must broadcast to the other.");
  publish_loss<HuberLoss, HuberLossOptions>(
      "HuberLoss", "huber_loss", huber_loss, inputs, "",
      "Half the squared differences up to `delta`, and beyond it a straight line.");
  publish_loss<SmoothL1Loss, SmoothL1LossOptions>("SmoothL1Loss", "smooth_l1_loss", smooth_l1_loss, inputs, "*",
                                                  "`huber_loss` with a delta of `beta`, over `beta`.");
}

}  // namespace brim::nn
