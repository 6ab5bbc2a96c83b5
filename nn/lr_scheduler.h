#pragma once

#include "brim/nn/optimizer.h"

namespace brim::optim::lr_scheduler {

/// Changes an optimizer's learning rate at each `step`, which can be part of a hybridized function.
/// Each new rate follows from the one before, so several schedulers can act on one optimizer.
class LRScheduler {
 public:
  virtual ~LRScheduler() = default;

  void step() const;
  /// The optimizer's present rate, a 0-d float64.
  Tensor get_last_lr() const { return lr_.value(); }

  /// "last_epoch" and "base_lrs.0". The present rate belongs to the optimizer's state.
  TensorDict state_dict() const;
  void load_state_dict(const TensorDict& state) const;

 protected:
  explicit LRScheduler(const Optimizer& optimizer);
  LRScheduler(const LRScheduler&) = default;
  LRScheduler& operator=(const LRScheduler&) = default;

  /// The rate after `epoch` steps, from the one before. All three are 0-d float64 tensors.
  virtual Tensor next_lr(const Tensor& lr, const Tensor& epoch) const = 0;
  /// The rate that the optimizer had at the start.
  const Buffer& base_lr() const { return base_lr_; }

 private:
  nn::Named<Tensor> cells() const { return {{"last_epoch", last_epoch_}, {"base_lrs.0", base_lr_}}; }

  Buffer lr_;
  Buffer base_lr_;
  Buffer last_epoch_;
};

struct StepLROptions {
  double gamma = 0.1;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR : public LRScheduler {
 public:
  StepLR(const Optimizer& optimizer, int64_t step_size, const StepLROptions& options = {});

 private:
  Tensor next_lr(const Tensor& lr, const Tensor& epoch) const override;

  int64_t step_size_;
  StepLROptions options_;
};

struct CosineAnnealingLROptions {
  double eta_min = 0;
};

/// Lowers the rate to `eta_min` along half a cosine wave of `t_max` steps, and then raises it again.
class CosineAnnealingLR : public LRScheduler {
 public:
  CosineAnnealingLR(const Optimizer& optimizer, int64_t t_max, const CosineAnnealingLROptions& options = {});

 private:
  Tensor next_lr(const Tensor& lr, const Tensor& epoch) const override;

  double t_max_;
  CosineAnnealingLROptions options_;
};

}  // namespace brim::optim::lr_scheduler
