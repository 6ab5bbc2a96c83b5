#pragma once

#include "brim/optim/optimizer.h"

namespace brim::optim::lr_scheduler {

/// Changes the learning rate of each of an optimizer's groups at each `step`, which can be part of a hybridized
/// function. Most take each new rate from the one before, so that several can act on one optimizer.
/// A group that is added later follows the schedule from its next step on.
class LRScheduler {
 public:
  virtual ~LRScheduler() = default;

  void step() const { advance({}); }
  /// For a schedule that takes a number: a metric, or a fractional epoch.
  void step(const Operand& value) const;
  /// A group's present rate, a 0-d float64.
  Tensor get_last_lr(size_t group = 0) const;

  /// "last_epoch", "base_lrs.0" and so on, and what `add_state` has added. The present rates belong to the optimizer's
  /// state.
  TensorDict state_dict() const;
  void load_state_dict(const TensorDict& state) const;
  /// A saved state, with the present first rates of the groups that it has none for.
  TensorDict with_later_groups(TensorDict state) const;

 protected:
  explicit LRScheduler(const Optimizer& optimizer);
  LRScheduler(const LRScheduler&) = default;
  LRScheduler& operator=(const LRScheduler&) = default;

  /// All its tensors are 0-d float64.
  struct Step {
    size_t group;
    Tensor lr;       // the one before
    Tensor base_lr;  // the one before any schedule
    Tensor epoch;    // how many steps there have been, with this one
    Tensor value;    // what `step` was given, as `observe` has left it
  };

  virtual Tensor next_lr(const Step& at) const = 0;
  /// The rate before the first step. A class that overrides it calls `start` at the end of its constructor.
  virtual Tensor first_lr(const Step& at) const { return at.lr; }
  void start() const;
  /// Runs once in each step, before the groups get their rates. By default it refuses a value.
  virtual void observe(Tensor& epoch, Tensor& value) const;
  /// A 0-d float64 cell that is saved with the schedule.
  Buffer add_state(const std::string& name, double initial);

  /// The optimizer's momentum after so many steps, for a schedule that has called `schedule_momentum`.
  virtual Tensor momentum_at(const Tensor& /*epoch*/) const { return {}; }
  void schedule_momentum() const;

 private:
  class Groups;
  friend class SequentialLR;

  nn::Named<Tensor> cells() const;
  void advance(Tensor value) const;
  void set_momentum() const;
  bool shares_optimizer_with(const LRScheduler& other) const;

  std::shared_ptr<Groups> groups_;
  Buffer last_epoch_;
  nn::Named<Tensor> state_;
};

struct StepLROptions {
  double gamma = 0.1;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR : public LRScheduler {
 public:
  StepLR(const Optimizer& optimizer, int64_t step_size, const StepLROptions& options = {});

 private:
  Tensor next_lr(const Step& at) const override;

  int64_t step_size_;
  StepLROptions options_;
};

/// Multiplies the rate by `gamma` at each of the steps `milestones`, and at once for a milestone of 0.
class MultiStepLR : public LRScheduler {
 public:
  MultiStepLR(const Optimizer& optimizer, Ints milestones, const StepLROptions& options = {});

 private:
  Tensor next_lr(const Step& at) const override;
  Tensor first_lr(const Step& at) const override { return next_lr(at); }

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
  Tensor next_lr(const Step& at) const override;

  double t_max_;
  CosineAnnealingLROptions options_;
};

}  // namespace brim::optim::lr_scheduler
