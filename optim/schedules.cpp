#include "brim/optim/schedules.h"

#include <cmath>
#include <numbers>

#include "brim/ops/creation.h"
#include "brim/ops/shape/sizes.h"
#include "brim/optim/support.h"

namespace brim::optim::lr_scheduler {
namespace {

/// The entry for a group, of a list that has one for all or one for each.
template <class List>
const auto& of_group(std::string_view schedule, const List& list, size_t group) {
  check(list.size() == 1 || group < list.size(), "{}: it has {} entries, and the optimizer has more groups", schedule,
        list.size());
  return list[group % list.size()];
}

/// From 1 down to 0, as `share` goes from 0 to 1.
Tensor half_wave(const Tensor& share) { return (1 + cos(share * std::numbers::pi)) / 2; }

}  // namespace

LambdaLR::LambdaLR(const Optimizer& optimizer, std::vector<RateFactor> lr_lambda)
    : LRScheduler(optimizer), factors_(std::move(lr_lambda)) {
  check(factors_.size() == 1 || factors_.size() == optimizer.group_count(),
        "LambdaLR: it has {} functions for {} groups", factors_.size(), optimizer.group_count());
  start();
}

Tensor LambdaLR::next_lr(const Step& at) const {
  return at.base_lr * of_group("LambdaLR", factors_, at.group)(at.epoch);
}

LinearLR::LinearLR(const Optimizer& optimizer, const LinearLROptions& options)
    : LRScheduler(optimizer), options_(options) {
  check(options.start_factor > 0 && options.start_factor <= 1 && options.end_factor >= 0 && options.end_factor <= 1 &&
            options.total_iters >= 0,
        "LinearLR: start_factor must be above 0, end_factor and total_iters at least 0, and both factors at most 1");
  start();
}

Tensor LinearLR::first_lr(const Step& at) const {
  return at.lr * (options_.total_iters > 0 ? options_.start_factor : options_.end_factor);
}

Tensor LinearLR::next_lr(const Step& at) const {
  const double rise = options_.end_factor - options_.start_factor;
  const Tensor before = options_.start_factor * static_cast<double>(options_.total_iters) + (at.epoch - 1) * rise;
  return where(at.epoch > options_.total_iters, at.lr, at.lr * (1 + rise / before));
}

ConstantLR::ConstantLR(const Optimizer& optimizer, const ConstantLROptions& options)
    : LRScheduler(optimizer), options_(options) {
  check(options.factor >= 0 && options.factor <= 1, "ConstantLR: factor must be between 0 and 1, but is {}",
        options.factor);
  start();
}

Tensor ConstantLR::first_lr(const Step& at) const { return options_.total_iters > 0 ? at.lr * options_.factor : at.lr; }

Tensor ConstantLR::next_lr(const Step& at) const {
  return where(at.epoch == options_.total_iters, options_.factor > 0 ? at.lr / options_.factor : at.base_lr, at.lr);
}

PolynomialLR::PolynomialLR(const Optimizer& optimizer, const PolynomialLROptions& options)
    : LRScheduler(optimizer), options_(options) {}

Tensor PolynomialLR::next_lr(const Step& at) const {
  const Tensor left = options_.total_iters - at.epoch;
  return where(left < 0, at.lr, at.lr * power(left / (left + 1), options_.power));
}

SequentialLR::SequentialLR(const Optimizer& optimizer, std::vector<AnySchedule> schedulers, Ints milestones)
    : LRScheduler(optimizer), parts_(std::move(schedulers)), starts_(std::move(milestones)) {
  starts_.insert_at(0, 0);
  check(starts_.size() == parts_.size() && std::ranges::is_sorted(starts_),
        "SequentialLR: {} schedules need one milestone fewer, from 0 and in order", parts_.size());
  for (const auto& [part] : parts_) {
    check(part->shares_optimizer_with(*this), "SequentialLR: a schedule belongs to another optimizer");
    check(part->state_.empty() && !part->momentum_at(zeros({}, float64)).defined(),
          "SequentialLR: it takes no ReduceLROnPlateau, and a OneCycleLR only without cycle_momentum");
  }
  start();
}

Tensor SequentialLR::next_lr(const Step& at) const {
  const auto rate_of = [&](size_t i, bool is_first) {
    const Step own{at.group, is_first ? at.base_lr : at.lr, at.base_lr,
                   is_first ? zeros({}, float64) : maximum(at.epoch - starts_[i], 1)};
    return is_first ? parts_[i].pointer->first_lr(own) : parts_[i].pointer->next_lr(own);
  };
  // Eagerly only the schedule whose turn it is runs, since a user's function may not serve the other steps.
  if (detail::is_constant(at.epoch)) {
    const auto epoch = at.epoch.item<int64_t>();
    const size_t i = std::ranges::upper_bound(starts_, epoch) - starts_.begin() - 1;
    return rate_of(i, epoch == starts_[i]);
  }
  Tensor rate = at.lr;
  for (size_t i = 0; i < parts_.size(); ++i)
    rate = where(at.epoch < starts_[i], rate, where(at.epoch == starts_[i], rate_of(i, true), rate_of(i, false)));
  return rate;
}

OneCycleLR::OneCycleLR(const Optimizer& optimizer, nn::PerAxis<double> max_lr, const OneCycleLROptions& options)
    : LRScheduler(optimizer), max_lr_(std::move(max_lr)), options_(options) {
  const auto total = static_cast<double>(options.total_steps.value_or(
      detail::multiply_sizes("OneCycleLR", options.epochs.value_or(0), options.steps_per_epoch.value_or(0))));
  check(total > 0, "OneCycleLR: give a total_steps, or epochs and steps_per_epoch, of at least 1");
  check(options.pct_start >= 0 && options.pct_start <= 1, "OneCycleLR: pct_start must be between 0 and 1, but is {}",
        options.pct_start);
  check(max_lr_.size() == 1 || max_lr_.size() == optimizer.group_count(),
        "OneCycleLR: max_lr has {} entries for {} groups", max_lr_.size(), optimizer.group_count());
  ends_ = {options.pct_start * total - 1, total - 1};
  if (options.three_phase) ends_.insert(ends_.begin() + 1, 2 * ends_[0]);
  for (size_t group = 0; options.cycle_momentum && group < optimizer.group_count(); ++group) {
    optimizer.edit_options(group, [&](const detail::Fields& fields) {
      const auto* found = std::ranges::find_if(
          fields, [](const auto& field) { return field.name == "momentum" || field.name == "betas"; });
      check(found != fields.end(), "OneCycleLR: the optimizer has no momentum; switch cycle_momentum off");
      // One of 0 would leave the optimizer without the state for it.
      if (auto* momentum = found->as<double>()) *momentum = options.max_momentum;
    })();
  }
  if (options.cycle_momentum) schedule_momentum();
  start();
}

Tensor OneCycleLR::along_cycle(const Tensor& epoch, double first, double peak, double last) const {
  const std::vector<double> values =
      options_.three_phase ? std::vector{first, peak, first, last} : std::vector{first, peak, last};
  Tensor found = full({}, last, float64);
  for (size_t i = ends_.size(); i-- > 0;) {
    const double begin = i == 0 ? 0 : ends_[i - 1];
    const Tensor share = ends_[i] > begin ? (epoch - begin) / (ends_[i] - begin) : ones({}, float64);
    const Tensor left = options_.anneal_strategy == Annealing::cos ? half_wave(share) : 1 - share;
    found = where(epoch <= ends_[i], values[i + 1] + (values[i] - values[i + 1]) * left, found);
  }
  return found;
}

Tensor OneCycleLR::next_lr(const Step& at) const {
  const double peak = of_group("OneCycleLR", max_lr_, at.group);
  return along_cycle(at.epoch, peak / options_.div_factor, peak,
                     peak / options_.div_factor / options_.final_div_factor);
}

Tensor OneCycleLR::momentum_at(const Tensor& epoch) const {
  if (!options_.cycle_momentum) return {};
  return along_cycle(epoch, options_.max_momentum, options_.base_momentum, options_.max_momentum);
}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(const Optimizer& optimizer, int64_t t_0,
                                                         const WarmRestartsOptions& options)
    : LRScheduler(optimizer), first_period_(static_cast<double>(t_0)), options_(options) {
  check(t_0 > 0 && options.t_mult > 0,
        "CosineAnnealingWarmRestarts: T_0 and T_mult must be at least 1, but are {} and {}", t_0, options.t_mult);
  start();
}

void CosineAnnealingWarmRestarts::observe(Tensor& epoch, Tensor& value) const {
  if (value.defined()) epoch = value;
}

Tensor CosineAnnealingWarmRestarts::next_lr(const Step& at) const {
  Tensor share = at.epoch % first_period_ / first_period_;
  if (const auto growth = static_cast<double>(options_.t_mult); growth > 1) {
    // This is a power of the growth at each restart. The margin keeps a rounded logarithm from missing one.
    const Tensor progress = at.epoch * (growth - 1) / first_period_ + 1;
    share = (progress / power(growth, floor(log(progress) / std::log(growth) + 1e-12)) - 1) / (growth - 1);
  }
  return options_.eta_min + (at.base_lr - options_.eta_min) * half_wave(share);
}

ReduceLROnPlateau::ReduceLROnPlateau(const Optimizer& optimizer, const ReduceLROnPlateauOptions& options)
    : LRScheduler(optimizer),
      options_(options),
      best_(add_state("best", options.mode == Goal::min ? INFINITY : -INFINITY)),
      bad_steps_(add_state("num_bad_epochs", 0)),
      cooldown_(add_state("cooldown_counter", 0)) {
  check(options.factor >= 0 && options.factor < 1, "ReduceLROnPlateau: factor must be from 0 to below 1, but is {}",
        options.factor);
}

/// Turns the metric into whether the rate falls now.
void ReduceLROnPlateau::observe(Tensor& /*epoch*/, Tensor& value) const {
  check(value.defined(), "ReduceLROnPlateau: step needs the metric");
  const double margin = options_.mode == Goal::min ? -options_.threshold : options_.threshold;
  const Tensor bar = options_.threshold_mode == ThresholdMode::rel ? best_ * (1 + margin) : best_ + margin;
  const Tensor is_better = options_.mode == Goal::min ? value < bar : value > bar;
  const Tensor bad_steps = where(is_better | (cooldown_ > 0), 0, bad_steps_ + 1);
  const Tensor falls = bad_steps > options_.patience;
  best_.assign(where(is_better, value, best_));
  bad_steps_.assign(where(falls, 0, bad_steps));
  cooldown_.assign(where(falls, options_.cooldown, maximum(cooldown_ - 1, 0)));
  value = falls;
}

Tensor ReduceLROnPlateau::next_lr(const Step& at) const {
  const Tensor lower = maximum(at.lr * options_.factor, options_.min_lr);
  return where(at.value & (at.lr - lower > options_.eps), lower, at.lr);
}

BRIM_AT_STARTUP {
  using namespace detail;
  publish_schedule<LambdaLR, std::vector<RateFactor>>("LambdaLR", "lr_lambda",
                                                      "The first rate times a function of the count of steps.");
  publish_schedule<LinearLR, LinearLROptions>(
      "LinearLR", "", "Scales the rate by a factor that moves along a straight line, and then stays.");
  publish_schedule<ConstantLR, ConstantLROptions>("ConstantLR", "",
                                                  "Scales the rate by `factor` for the first `total_iters` steps.");
  publish_schedule<PolynomialLR, PolynomialLROptions>(
      "PolynomialLR", "", "Lowers the rate to 0, by a power of the share of the steps that are left.");
  publish_schedule<SequentialLR, std::vector<AnySchedule>, Ints>(
      "SequentialLR", "schedulers, milestones", "One schedule after another, each from its own start.");
  publish_spellings("anneal_strategy", {{"cos", Annealing::cos}, {"linear", Annealing::linear}});
  publish_schedule<OneCycleLR, nn::PerAxis<double>, OneCycleLROptions>(
      "OneCycleLR", "max_lr", "Up to `max_lr` and then far down, with the momentum against it.");
  // PyTorch spells two of these with a capital.
  const auto restarts =
      +[](const Optimizer* optimizer, int64_t t_0, int64_t t_mult, double eta_min) -> std::shared_ptr<LRScheduler> {
    return std::make_shared<CosineAnnealingWarmRestarts>(*optimizer, t_0, WarmRestartsOptions{t_mult, eta_min});
  };
  publish(Section::schedules, "CosineAnnealingWarmRestarts", "optimizer, T_0, T_mult=1, eta_min=0.0, last_epoch=-1",
          restarts,
          "Lowers the rate along half a cosine wave, and starts again from the top. `step` may be given the epoch.");
  publish_spellings("mode", {{"min", Goal::min}, {"max", Goal::max}});
  publish_spellings("threshold_mode", {{"rel", ThresholdMode::rel}, {"abs", ThresholdMode::abs}});
  publish_schedule<ReduceLROnPlateau, ReduceLROnPlateauOptions>(
      "ReduceLROnPlateau", "", "Scales the rate once the metric that `step` is given has stopped improving.");
}

}  // namespace brim::optim::lr_scheduler
