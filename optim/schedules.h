#pragma once

#include <optional>

#include "brim/nn/support/per_axis.h"
#include "brim/optim/lr_scheduler.h"

// Warm-ups, cycles, and schedules that are made of others.
namespace brim::optim::lr_scheduler {

/// A factor for each count of steps. One that takes a 0-d float64 tensor can be part of a hybridized function.
class RateFactor {
 public:
  template <class Function>
    requires std::invocable<Function, int64_t> || std::invocable<Function, Tensor>
  RateFactor(Function given)
      : function_([function = std::move(given)](const Tensor& epoch) -> Operand {
          if constexpr (std::invocable<Function, int64_t>) {
            return function(epoch.item<int64_t>());
          } else {
            return function(epoch);
          }
        }) {}

  Operand operator()(const Tensor& epoch) const { return function_(epoch); }

 private:
  std::function<Operand(const Tensor&)> function_;
};

/// The first rate times a function of the count of steps: one for all groups, or one for each.
class LambdaLR : public LRScheduler {
 public:
  LambdaLR(const Optimizer& optimizer, const RateFactor& lr_lambda) : LambdaLR(optimizer, std::vector{lr_lambda}) {}
  LambdaLR(const Optimizer& optimizer, std::vector<RateFactor> lr_lambda);

 private:
  Tensor next_lr(const Step& at) const override;
  Tensor first_lr(const Step& at) const override { return next_lr(at); }

  std::vector<RateFactor> factors_;
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};

/// Scales the rate by a factor that moves along a straight line, and then stays.
class LinearLR : public LRScheduler {
 public:
  explicit LinearLR(const Optimizer& optimizer, const LinearLROptions& options = {});

 private:
  Tensor next_lr(const Step& at) const override;
  Tensor first_lr(const Step& at) const override;

  LinearLROptions options_;
};

struct ConstantLROptions {
  double factor = 1.0 / 3;
  int64_t total_iters = 5;
};

/// Scales the rate by a factor for the first steps.
class ConstantLR : public LRScheduler {
 public:
  explicit ConstantLR(const Optimizer& optimizer, const ConstantLROptions& options = {});

 private:
  Tensor next_lr(const Step& at) const override;
  Tensor first_lr(const Step& at) const override;

  ConstantLROptions options_;
};

struct PolynomialLROptions {
  int64_t total_iters = 5;
  double power = 1;
};

/// Lowers the rate to 0, by a power of the share of the steps that are left.
class PolynomialLR : public LRScheduler {
 public:
  explicit PolynomialLR(const Optimizer& optimizer, const PolynomialLROptions& options = {});

 private:
  Tensor next_lr(const Step& at) const override;

  PolynomialLROptions options_;
};

/// A copy of any schedule.
struct AnySchedule {
  template <std::derived_from<LRScheduler> Schedule>
  AnySchedule(const Schedule& schedule) : pointer(std::make_shared<Schedule>(schedule)) {}
  explicit AnySchedule(std::shared_ptr<const LRScheduler> shared) : pointer(std::move(shared)) {}

  std::shared_ptr<const LRScheduler> pointer;
};

/// One schedule after another, each from its own start: `SequentialLR(adam, {LinearLR(adam), CosineAnnealingLR(adam,
/// 95)}, {5})`.
class SequentialLR : public LRScheduler {
 public:
  SequentialLR(const Optimizer& optimizer, std::vector<AnySchedule> schedulers, Ints milestones);

 private:
  Tensor next_lr(const Step& at) const override;
  Tensor first_lr(const Step& at) const override { return next_lr(at); }

  std::vector<AnySchedule> parts_;
  Ints starts_;
};

enum class Annealing : uint8_t { cos, linear };

struct OneCycleLROptions {
  /// Give this, or the next two.
  std::optional<int64_t> total_steps = {};
  std::optional<int64_t> epochs = {};
  std::optional<int64_t> steps_per_epoch = {};
  /// The share of the steps in which the rate rises.
  double pct_start = 0.3;
  Annealing anneal_strategy = Annealing::cos;
  /// Moves the optimizer's momentum, or its first beta, against the rate.
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  /// The first rate is `max_lr` over this, and the last the first over the next.
  double div_factor = 25;
  double final_div_factor = 1e4;
  /// Comes back to the first rate as slowly as it rose, and only then goes below it.
  bool three_phase = false;
};

/// Up to `max_lr`, one for all groups or one for each, and then far down. After its last step it stays there.
class OneCycleLR : public LRScheduler {
 public:
  OneCycleLR(const Optimizer& optimizer, nn::PerAxis<double> max_lr, const OneCycleLROptions& options);

 private:
  Tensor next_lr(const Step& at) const override;
  Tensor first_lr(const Step& at) const override { return next_lr(at); }
  Tensor momentum_at(const Tensor& epoch) const override;
  Tensor along_cycle(const Tensor& epoch, double first, double peak, double last) const;

  nn::PerAxis<double> max_lr_;
  OneCycleLROptions options_;
  std::vector<double> ends_;  // of the phases
};

struct WarmRestartsOptions {
  /// Each period is so many times as long as the one before.
  int64_t t_mult = 1;
  double eta_min = 0;
};

/// Lowers the rate along half a cosine wave of `t_0` steps, and starts again from the top. `step` may be given the
/// epoch.
class CosineAnnealingWarmRestarts : public LRScheduler {
 public:
  CosineAnnealingWarmRestarts(const Optimizer& optimizer, int64_t t_0, const WarmRestartsOptions& options = {});

 private:
  Tensor next_lr(const Step& at) const override;
  Tensor first_lr(const Step& at) const override { return next_lr(at); }
  void observe(Tensor& epoch, Tensor& value) const override;

  double first_period_;
  WarmRestartsOptions options_;
};

enum class Goal : uint8_t { min, max };
enum class ThresholdMode : uint8_t { rel, abs };

struct ReduceLROnPlateauOptions {
  Goal mode = Goal::min;
  double factor = 0.1;
  int64_t patience = 10;
  /// By how much a metric must beat the best one.
  double threshold = 1e-4;
  ThresholdMode threshold_mode = ThresholdMode::rel;
  /// The steps after a reduction that do not count.
  int64_t cooldown = 0;
  double min_lr = 0;
  /// A smaller change is not made.
  double eps = 1e-8;
};

/// Scales the rate once the metric that `step` is given has not improved for more than `patience` steps.
class ReduceLROnPlateau : public LRScheduler {
 public:
  explicit ReduceLROnPlateau(const Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {});

 private:
  Tensor next_lr(const Step& at) const override;
  void observe(Tensor& epoch, Tensor& value) const override;

  ReduceLROnPlateauOptions options_;
  Buffer best_, bad_steps_, cooldown_;
};

}  // namespace brim::optim::lr_scheduler
