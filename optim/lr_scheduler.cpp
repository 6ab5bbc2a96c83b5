#include "brim/optim/lr_scheduler.h"

#include <mutex>
#include <numbers>

#include "brim/framework/catalog.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/nn/cells.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"

namespace brim::optim::lr_scheduler {
namespace {

template <class Schedule, class... Args>
void publish_schedule(const char* name, const char* arguments, const char* doc) {
  const auto make = +[](const Optimizer* optimizer, const Args&... args) -> std::shared_ptr<LRScheduler> {
    return std::make_shared<Schedule>(*optimizer, args...);
  };
  detail::publish(detail::Section::schedules, name, text("optimizer, {}", arguments), make, doc);
}

BRIM_AT_STARTUP {
  publish_schedule<StepLR, int64_t, StepLROptions>("StepLR", "step_size",
                                                   "Multiplies the rate by `gamma` every `step_size` steps.");
  publish_schedule<MultiStepLR, Ints, StepLROptions>(
      "MultiStepLR", "milestones",
      "Multiplies the rate by `gamma` at each of the steps `milestones`, and at once for a milestone of 0.");
  publish_schedule<ExponentialLR, double>("ExponentialLR", "gamma", "Multiplies the rate by `gamma` at every step.");
  publish_schedule<CosineAnnealingLR, int64_t, CosineAnnealingLROptions>(
      "CosineAnnealingLR", "T_max",
      "Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps, and then raises it again.");
}

}  // namespace

/// A copy of the optimizer, which shares its groups and may outlive it, and the rate at which each group started.
class LRScheduler::Groups : public Optimizer {
 public:
  explicit Groups(const Optimizer& optimizer) : Optimizer(optimizer) {
    for (size_t group = 0; group < group_count(); ++group) base_rates_.emplace_back(lr(group).value());
  }

  Buffer base_lr(size_t group) {
    const std::lock_guard lock(mutex_);
    const detail::TracerScope eager(nullptr);
    while (base_rates_.size() <= group) base_rates_.emplace_back(full({}, initial_lr(base_rates_.size()), float64));
    return base_rates_[group];
  }

 private:
  Tensor update(const Slot& /*slot*/, const Tensor& value, const Tensor& /*gradient*/) const override { return value; }

  std::mutex mutex_;
  std::vector<Buffer> base_rates_;
};

LRScheduler::LRScheduler(const Optimizer& optimizer)
    : groups_(std::make_shared<Groups>(optimizer)), last_epoch_(zeros({}, float64)) {}

nn::Named<Tensor> LRScheduler::cells() const {
  nn::Named<Tensor> result{{"last_epoch", last_epoch_}};
  for (size_t i = 0; i < groups_->group_count(); ++i) result.emplace_back(text("base_lrs.{}", i), groups_->base_lr(i));
  return result;
}

Tensor LRScheduler::get_last_lr(size_t group) const {
  const size_t count = groups_->group_count();
  check<IndexError>(group < count, "get_last_lr: there is no group {} among {}", group, count);
  return groups_->lr(group).value();
}

void LRScheduler::step() const {
  detail::Cells written{last_epoch_.impl().cell.get()};
  for (size_t i = 0; i < groups_->group_count(); ++i) written.push_back(groups_->lr(i).impl().cell.get());
  const detail::CellLock lock(std::move(written));
  const Tensor epoch = last_epoch_ + 1;
  last_epoch_.assign(epoch);
  for (size_t i = 0; i < groups_->group_count(); ++i) {
    const Buffer rate = groups_->lr(i);
    rate.assign(next_lr(rate.value(), groups_->base_lr(i).value(), epoch));
  }
}

TensorDict LRScheduler::state_dict() const { return detail::snapshot(cells()); }

TensorDict LRScheduler::with_later_groups(TensorDict state) const {
  for (size_t i = 1; i < groups_->group_count(); ++i)
    state.emplace(text("base_lrs.{}", i), groups_->base_lr(i).value());
  return state;
}

void LRScheduler::load_state_dict(const TensorDict& state) const {
  detail::restore(cells(), with_later_groups(state), true);
}

StepLR::StepLR(const Optimizer& optimizer, int64_t step_size, const StepLROptions& options)
    : LRScheduler(optimizer), step_size_(step_size), options_(options) {
  check(step_size > 0, "StepLR: step_size must be at least 1, but is {}", step_size);
}

Tensor StepLR::next_lr(const Tensor& lr, const Tensor& /*base_lr*/, const Tensor& epoch) const {
  return where(epoch % step_size_ == 0, lr * options_.gamma, lr);
}

MultiStepLR::MultiStepLR(const Optimizer& optimizer, Ints milestones, const StepLROptions& options)
    : LRScheduler(optimizer), milestones_(std::move(milestones)), options_(options) {
  for (size_t group = 0; group < optimizer.group_count(); ++group) {
    const Buffer rate = optimizer.lr(group);
    rate.assign(MultiStepLR::next_lr(rate.value(), {}, zeros({}, float64)));
  }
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
