#pragma once

#include "brim/framework/state/setting.h"
#include "brim/nn/module.h"

namespace brim::nn {

/// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

  /// The probability, which `p().set(0.1)` changes for all copies of the layer.
  const Setting<double>& p() const { return p_; }

  Tensor forward(const Tensor& x) const override { return dropout(x, p_, training()); }
  std::string extra_repr() const override;

 private:
  Setting<double> p_;
};

}  // namespace brim::nn
