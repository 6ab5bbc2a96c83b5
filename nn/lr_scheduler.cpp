#include "brim/nn/lr_scheduler.h"

#include <numbers>

#include "brim/framework/check.h"
#include "brim/nn/cells.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"

namespace brim::optim::lr_scheduler {

LRScheduler::LRScheduler(const Optimizer& optimizer) : last_epoch_(zeros({}, float64)) {
  for (size_t group = 0; group < optimizer.group_count(); ++group) {
    rates_.push_back(optimizer.lr(group));
    base_rates_.emplace_back(rates_.back().value());
  }
}

nn::Named<Tensor> LRScheduler::cells() const {
  nn::Named<Tensor> result{{"last_epoch", last_epoch_}};
  for (size_t i = 0; i < base_rates_.size(); ++i) result.emplace_back(text("base_lrs.{}", i), base_rates_[i]);
  return result;
}

Tensor LRScheduler::get_last_lr(size_t group) const {
  check<IndexError>(group < rates_.size(), "get_last_lr: there is no group {} among {}", group, rates_.size());
  return rates_[group].value();
}

void LRScheduler::step() const {
  const Tensor epoch = last_epoch_ + 1;
  last_epoch_.assign(epoch);
  for (size_t i = 0; i < rates_.size(); ++i)
    rates_[i].assign(next_lr(rates_[i].value(), base_rates_[i].value(), epoch));
}

TensorDict LRScheduler::state_dict() const { return detail::snapshot(cells()); }

void LRScheduler::load_state_dict(const TensorDict& state) const { detail::restore(cells(), state, true); }

StepLR::StepLR(const Optimizer& optimizer, int64_t step_size, const StepLROptions& options)
    : LRScheduler(optimizer), step_size_(step_size), options_(options) {
  check(step_size > 0, "StepLR: step_size must be at least 1, but is {}", step_size);
}

Tensor StepLR::next_lr(const Tensor& lr, const Tensor& /*base_lr*/, const Tensor& epoch) const {
  return where(epoch % step_size_ == 0, lr * options_.gamma, lr);
}

Tensor MultiStepLR::next_lr(const Tensor& lr, const Tensor& /*base_lr*/, const Tensor& epoch) const {
  Tensor rate = lr;
  for (const int64_t milestone : milestones_) rate = where(epoch == milestone, rate * options_.gamma, rate);
  return rate;
}

CosineAnnealingLR::CosineAnnealingLR(const Optimizer& optimizer, int64_t t_max, const CosineAnnealingLROptions& options)
    : LRScheduler(optimizer), t_max_(static_cast<double>(t_max)), options_(options) {
  check(t_max > 0, "CosineAnnealingLR: t_max must be at least 1, but is {}", t_max);
}

Tensor CosineAnnealingLR::next_lr(const Tensor& lr, const Tensor& base_lr, const Tensor& epoch) const {
  const auto height = [&](const Tensor& at) { return square(cos(at * (std::numbers::pi / 2 / t_max_))); };
  const Tensor before = epoch - 1;
  const Tensor scaled = (lr - options_.eta_min) * height(epoch) / height(before) + options_.eta_min;
  // At the bottom of the wave the height is 0, so no ratio leads out of it.
  const Tensor restarted = lr + (base_lr - options_.eta_min) * height(epoch);
  return where(before % (2 * t_max_) == t_max_, restarted, scaled);
}

}  // namespace brim::optim::lr_scheduler
