#pragma once

#include "brim/optim/optimizer.h"

namespace brim::optim::lr_scheduler {

/// Changes the learning rate of each of an optimizer's groups at each `step`, which can be part of a hybridized
/// function. Each new rate follows from the one before, so several schedulers can act on one optimizer.
/// A group that is added later follows the schedule from its next step on.
class LRScheduler {
 public:
  virtual ~LRScheduler() = default;

  void step() const;
  /// A group's present rate, a 0-d float64.
  Tensor get_last_lr(size_t group = 0) const;

  /// "last_epoch", and "base_lrs.0" and so on. The present rates belong to the optimizer's state.
  TensorDict state_dict() const;
  void load_state_dict(const TensorDict& state) const;
  /// A saved state, with the present first rates of the groups that it has none for.
  TensorDict with_later_groups(TensorDict state) const;

 protected:
  explicit LRScheduler(const Optimizer& optimizer);
  LRScheduler(const LRScheduler&) = default;
  LRScheduler& operator=(const LRScheduler&) = default;

  /// The rate after `epoch` steps, from the one before and the one at the start. All are 0-d float64 tensors.
  virtual Tensor next_lr(const Tensor& lr, const Tensor& base_lr, const Tensor& epoch) const = 0;

 private:
  class Groups;

  nn::Named<Tensor> cells() const;

  std::shared_ptr<Groups> groups_;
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
  Tensor next_lr(const Tensor& lr, const Tensor& base_lr, const Tensor& epoch) const override;

  int64_t step_size_;
  StepLROptions options_;
};

/// Multiplies the rate by `gamma` at each of the steps `milestones`, and at once for a milestone of 0.
class MultiStepLR : public LRScheduler {
 public:
  MultiStepLR(const Optimizer& optimizer, Ints milestones, const StepLROptions& options = {});

 private:
  Tensor next_lr(const Tensor& lr, const Tensor& base_lr, const Tensor& epoch) const override;

  Ints milestones_;
  StepLROptions options_;
};

/// Multiplies the rate by `gamma` at every step.
class ExponentialLR : public StepLR {
 public:
  ExponentialLR(const Optimizer& optimizer, double gamma) : StepLR(optimizer, 1, {gamma}) {}
};

struct CosineAnnealingLROptions {
  double eta_min = 0;
};

/// Lowers the rate to `eta_min` along half a cosine wave of `t_max` steps, and then raises it again.
class CosineAnnealingLR : public LRScheduler {
 public:
  CosineAnnealingLR(const Optimizer& optimizer, int64_t t_max, const CosineAnnealingLROptions& options = {});

 private:
  Tensor next_lr(const Tensor& lr, const Tensor& base_lr, const Tensor& epoch) const override;

  double t_max_;
  CosineAnnealingLROptions options_;
};

}  // namespace brim::optim::lr_scheduler
