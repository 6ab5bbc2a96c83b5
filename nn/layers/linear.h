#pragma once

#include "brim/nn/support/weighted_layer.h"

namespace brim::nn {

/// `x` times the transpose of `weight`, which is (out_features, in_features), plus `bias`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

struct LinearOptions {
  bool bias = true;
};

class Linear : public detail::WeightedLayer {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;
};

}  // namespace brim::nn
