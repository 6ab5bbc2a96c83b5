#pragma once

#include <set>

#include "brim/optim/optimizer.h"

namespace brim::optim {

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  /// How many good steps in a row let the scale grow.
  int64_t growth_interval = 2000;
  bool enabled = true;
};

/// Scales a loss up, so that its gradients do not vanish in float16, and skips the steps in which they overflow.
/// It is a module so that a checkpoint can hold it. All of this can be part of a hybridized function:
///
///     scaler.scale(loss).backward();
///     scaler.step(adam);
///     scaler.update();
class GradScaler : public nn::Module {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});

  Tensor scale(const Tensor& loss) const;
  /// Divides the gradients by the scale before `step` would, as for clipping.
  void unscale_(const Optimizer& optimizer) const { unscale_(optimizer.parameters()); }
  void step(const Optimizer& optimizer) const {
    step(optimizer.parameters(), [&] { optimizer.step(); });
  }
  /// Once after the steps of all optimizers.
  void update() const;
  double get_scale() const { return is_enabled_ ? find_buffer("scale").item<double>() : 1; }

  // The same for an update of your own.
  void unscale_(const Tensors& parameters) const;
  void step(const Tensors& parameters, const std::function<void()>& take_step) const;

 private:
  bool is_enabled_;
  /// The first cell of each optimizer whose gradients are unscaled by now.
  Setting<std::set<const void*>> unscaled_;
};

}  // namespace brim::optim
