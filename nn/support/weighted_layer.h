#pragma once

#include "brim/nn/module.h"

namespace brim::detail {

/// A layer whose parameters are a weight and a bias. Each is undefined if the options leave it out.
class WeightedLayer : public nn::Module {
 public:
  Parameter weight() const { return find_parameter("weight"); }
  Parameter bias() const { return find_parameter("bias"); }

 protected:
  WeightedLayer() = default;
  WeightedLayer(const WeightedLayer&) = default;
  WeightedLayer(WeightedLayer&&) = default;
  WeightedLayer& operator=(const WeightedLayer&) = default;
  WeightedLayer& operator=(WeightedLayer&&) = default;  // NOLINT(performance-noexcept-move-constructor)
};

}  // namespace brim::detail
