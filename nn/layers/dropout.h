#pragma once

#include "brim/framework/state/setting.h"
#include "brim/nn/module.h"

namespace brim::nn {

/// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

// These zero whole channels of (batch, channels, spatial...). In 1 and 3 dimensions, the batch axis may be absent.
Tensor dropout1d(const Tensor& x, double p = 0.5, bool training = true);
Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);
Tensor dropout3d(const Tensor& x, double p = 0.5, bool training = true);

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

template <int Rank>
struct DropoutNd : Dropout {
  using Dropout::Dropout;
  Tensor forward(const Tensor& x) const override {
    return (Rank == 1 ? dropout1d : Rank == 2 ? dropout2d : dropout3d)(x, p(), training());
  }
};

using Dropout1d = DropoutNd<1>;
using Dropout2d = DropoutNd<2>;
using Dropout3d = DropoutNd<3>;

}  // namespace brim::nn
