#include "brim/optim/lr_scheduler.h"

#include <mutex>
#include <numbers>

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/nn/cells.h"
#include "brim/ops/creation.h"
#include "brim/ops/shape.h"
#include "brim/optim/support.h"

namespace brim::optim::lr_scheduler {
namespace {

using detail::publish_schedule;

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
  explicit Groups(const Optimizer& optimizer) : Optimizer(optimizer) { meet_schedule(); }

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
  nn::Named<Tensor> result = state_;
  result.emplace_back("last_epoch", last_epoch_);
  for (size_t i = 0; i < groups_->group_count(); ++i) result.emplace_back(text("base_lrs.{}", i), groups_->base_lr(i));
  return result;
}

Tensor LRScheduler::get_last_lr(size_t group) const {
  const size_t count = groups_->group_count();
  check<IndexError>(group < count, "get_last_lr: there is no group {} among {}", group, count);
  return groups_->lr(group).value();
}

Buffer LRScheduler::add_state(const std::string& name, double initial) {
  Buffer cell(full({}, initial, float64));
  state_.emplace_back(name, cell);
  return cell;
}

void LRScheduler::start() const {
  for (size_t i = 0; i < groups_->group_count(); ++i) {
    const Buffer rate = groups_->lr(i);
    rate.assign(first_lr({i, rate.value(), groups_->base_lr(i).value(), last_epoch_.value()}));
  }
  set_momentum();
}

void LRScheduler::schedule_momentum() const { groups_->schedule_momentum(); }

void LRScheduler::set_momentum() const {
  const Tensor momentum = momentum_at(last_epoch_.value());
  for (size_t i = 0; momentum.defined() && groups_->scheduled_momentum(i).defined(); ++i)
    groups_->scheduled_momentum(i).assign(momentum);
}

bool LRScheduler::shares_optimizer_with(const LRScheduler& other) const {
  return groups_->lr().is_same(other.groups_->lr());
}

void LRScheduler::observe(Tensor& /*epoch*/, Tensor& value) const {
  check(!value.defined(), "step: this schedule takes no argument; to resume it, use load_state_dict");
}

void LRScheduler::step(const Operand& value) const {
  advance(reshape(value.to_tensor("step", float64).detach().astype(float64).to(Device()), {}));
}

void LRScheduler::advance(Tensor value) const {
  detail::Cells written = detail::cells_of(cells());
  for (size_t i = 0; i < groups_->group_count(); ++i) {
    for (const Buffer& cell : {groups_->lr(i), groups_->scheduled_momentum(i)}) {
      if (cell.defined()) written.push_back(cell.impl().cell.get());
    }
  }
  const detail::CellLock lock(std::move(written));
  Tensor epoch = last_epoch_ + 1;
  observe(epoch, value);
  // All rates are found first, so that an error changes none.
  Tensors rates;
  for (size_t i = 0; i < groups_->group_count(); ++i)
    rates.push_back(next_lr({i, groups_->lr(i).value(), groups_->base_lr(i).value(), epoch, value}));
  for (size_t i = 0; i < rates.size(); ++i) groups_->lr(i).assign(rates[i]);
  last_epoch_.assign(epoch);
  set_momentum();
}

TensorDict LRScheduler::state_dict() const { return detail::snapshot(cells()); }

TensorDict LRScheduler::with_later_groups(TensorDict state) const {
  for (size_t i = 1; i < groups_->group_count(); ++i)
    state.emplace(text("base_lrs.{}", i), groups_->base_lr(i).value());
  return state;
}

void LRScheduler::load_state_dict(const TensorDict& state) const {
  detail::restore(cells(), with_later_groups(state), true);
  set_momentum();
}

StepLR::StepLR(const Optimizer& optimizer, int64_t step_size, const StepLROptions& options)
    : LRScheduler(optimizer), step_size_(step_size), options_(options) {
  check(step_size > 0, "StepLR: step_size must be at least 1, but is {}", step_size);
}

Tensor StepLR::next_lr(const Step& at) const {
  return where(at.epoch % step_size_ == 0, at.lr * options_.gamma, at.lr);
}

MultiStepLR::MultiStepLR(const Optimizer& optimizer, Ints milestones, const StepLROptions& options)
    : LRScheduler(optimizer), milestones_(std::move(milestones)), options_(options) {
  start();
}

Tensor MultiStepLR::next_lr(const Step& at) const {
  Tensor rate = at.lr;
  for (const int64_t milestone : milestones_) rate = where(at.epoch == milestone, rate * options_.gamma, rate);
  return rate;
}

CosineAnnealingLR::CosineAnnealingLR(const Optimizer& optimizer, int64_t t_max, const CosineAnnealingLROptions& options)
    : LRScheduler(optimizer), t_max_(static_cast<double>(t_max)), options_(options) {
  check(t_max > 0, "CosineAnnealingLR: t_max must be at least 1, but is {}", t_max);
}

Tensor CosineAnnealingLR::next_lr(const Step& at) const {
  const auto& [group, lr, base_lr, epoch, value] = at;
  const auto height = [&](const Tensor& steps) { return square(cos(steps * (std::numbers::pi / 2 / t_max_))); };
  const Tensor before = epoch - 1;
  const Tensor scaled = (lr - options_.eta_min) * height(epoch) / height(before) + options_.eta_min;
  // At the bottom of the wave the height is 0, so no ratio leads out of it.
  const Tensor restarted = lr + (base_lr - options_.eta_min) * height(epoch);
  return where(before % (2 * t_max_) == t_max_, restarted, scaled);
}

}  // namespace brim::optim::lr_scheduler
