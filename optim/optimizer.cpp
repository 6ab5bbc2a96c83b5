#include "brim/optim/optimizer.h"

#include <algorithm>
#include <unordered_set>

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/nn/cells.h"
#include "brim/ops/creation.h"
#include "brim/optim/support.h"

namespace brim::optim {
namespace {

using namespace detail;

AdamOptions decoupled(const AdamWOptions& options) {
  return {options.lr, options.betas, options.eps, options.weight_decay, options.amsgrad, options.maximize, true};
}

BRIM_AT_STARTUP {
  publish_optimizer<SGD, SGDOptions>("SGD", "params, nesterov, *", "Gradient descent, with momentum if asked for.");
  publish_optimizer<Adam, AdamOptions>(
      "Adam", "params, amsgrad, *", "Steps by the running mean of the gradient over the root of its running square.");
  publish_optimizer<AdamW, AdamWOptions>(
      "AdamW", "params, amsgrad, *",
      "Adam whose weight decay shrinks the parameter itself, instead of adding to its gradient.")
      .base = "Adam";
}

}  // namespace

struct Optimizer::State {
  std::string name;
  std::vector<Slot> slots;
  std::vector<Buffer> rates;
  std::vector<double> initial_rates;
  bool has_schedule = false;
  Setting<size_t> group_count = 0;
  std::vector<Buffer> momenta;
  Setting<size_t> momentum_count = 0;
  std::map<std::string, Buffer> shared;
};

const Buffer& Optimizer::Slot::operator[](std::string_view name) const {
  for (const auto& [known, cell] : state) {
    if (known == name) return cell;
  }
  fail("the optimizer has no state '{}'; add it with add_state", name);
}

Optimizer::Optimizer(std::string name) : state_(new State{std::move(name)}) {}

const std::string& Optimizer::name() const { return state_->name; }

double Optimizer::initial_lr(size_t group) const { return state_->initial_rates.at(group); }

void Optimizer::meet_schedule() const {
  if (std::exchange(state_->has_schedule, true)) return;
  for (size_t group = 0; group < group_count(); ++group) state_->initial_rates[group] = lr(group).item<double>();
}

void Optimizer::schedule_momentum() const {
  while (state_->momenta.size() < group_count()) state_->momenta.emplace_back(zeros({}, float64));
  state_->momentum_count = group_count();
}

Buffer Optimizer::scheduled_momentum(size_t group) const {
  return group < state_->momentum_count ? state_->momenta[group] : Buffer();
}

std::pair<Operand, Operand> Optimizer::momentum_for(const Slot& slot, const Tensor& value, double fixed) const {
  const Tensor scheduled = scheduled_momentum(slot.group);
  if (!scheduled.defined()) return {fixed, 1 - fixed};
  return {factor_for(value, scheduled), factor_for(value, 1 - scheduled)};
}

Tensor Optimizer::lr_for(const Slot& slot, const Tensor& value) const { return factor_for(value, lr(slot.group)); }

Buffer Optimizer::shared_state(const std::string& name, const Tensor& initial) const {
  if (!state_->shared.contains(name)) state_->shared.emplace(name, Buffer(initial));
  return state_->shared.at(name);
}

size_t Optimizer::group_count() const { return state_->group_count; }

Buffer Optimizer::lr(size_t group) const {
  check<IndexError>(group < group_count(), "{}: there is no group {} among {}", name(), group, group_count());
  return state_->rates[group];
}

Tensors Optimizer::parameters() const {
  group_count();  // a trace holds only until a group is added
  Tensors result;
  for (const Slot& slot : state_->slots) result.push_back(slot.parameter);
  return result;
}

void Optimizer::add_group(const Tensors& parameters, double lr) const {
  check(!parameters.empty() || group_count() > 0, "{}: the list of parameters is empty", name());
  std::unordered_set<const void*> seen;
  for (const Slot& slot : state_->slots) seen.insert(slot.parameter.impl().cell.get());
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    check(parameter.defined() && parameter.is_cell(),
          "{}: parameter {} is a plain value, which cannot be updated; make it a Parameter", name(), i);
    check<TypeError>(is_inexact(parameter.dtype()), "{}: parameter {} has dtype {}, which has no gradient", name(), i,
                     parameter.dtype());
    check(seen.insert(parameter.impl().cell.get()).second, "{}: parameter {} is listed twice", name(), i);
  }
  for (const Tensor& parameter : parameters) state_->slots.push_back({parameter, group_count()});
  state_->rates.emplace_back(full({}, lr, float64));
  state_->initial_rates.push_back(lr);
  state_->group_count = state_->rates.size();
}

void Optimizer::add_state(size_t group, const std::string& name, double initial) const {
  for (Slot& slot : state_->slots) {
    const auto is_named = [&](const auto& entry) { return entry.first == name; };
    if (slot.group != group || std::any_of(slot.state.begin(), slot.state.end(), is_named)) continue;
    slot.state.emplace_back(name, full_like(slot.parameter.astype(compute_dtype(slot.parameter.dtype())), initial));
  }
}

void Optimizer::add_counter(size_t group) const {
  for (Slot& slot : state_->slots) {
    if (slot.group == group && !slot.step.defined()) slot.step = Buffer(zeros({}, float64));
  }
}

// `Module::to` may have moved the parameter since its state was made.
void Optimizer::match_state_to_parameter(const Slot& slot) {
  const DType dtype = compute_dtype(slot.parameter.dtype());
  const Device device = slot.parameter.device();
  for (const auto& [name, cell] : slot.state) {
    if (cell.dtype() == dtype && cell.device() == device) continue;
    const detail::TracerScope eager(nullptr);
    detail::retype_cell(cell, cell.value().astype(dtype).to(device));
  }
}

void Optimizer::step() const {
  const auto scope = no_grad();
  detail::Cells written;
  detail::Cells read;
  for (size_t group = 0; group < group_count(); ++group) read.push_back(lr(group).impl().cell.get());
  for (const Slot& slot : state_->slots) {
    written.push_back(slot.parameter.impl().cell.get());
    if (slot.step.defined()) written.push_back(slot.step.impl().cell.get());
    for (const auto& [name, cell] : slot.state) written.push_back(cell.impl().cell.get());
    read.push_back(slot.parameter.impl().cell->gradient().get());
  }
  const detail::CellLock lock(std::move(written), std::move(read));
  for (const Slot& slot : state_->slots) {
    const Tensor gradient = slot.parameter.grad();
    if (!gradient.defined()) continue;
    match_state_to_parameter(slot);
    const DType dtype = compute_dtype(slot.parameter.dtype());
    slot.parameter.assign(update(slot, slot.parameter.value().astype(dtype), gradient.astype(dtype)));
  }
}

Tensor Optimizer::step(const std::function<Tensor()>& closure) const {
  const GradMode taped(true);
  Tensor loss = closure();
  step();
  return loss;
}

void Optimizer::zero_grad(bool set_to_none) const { detail::clear_gradients(parameters(), set_to_none); }

nn::Named<Tensor> Optimizer::named_state() const {
  nn::Named<Tensor> result;
  for (size_t i = 0; i < group_count(); ++i) result.emplace_back(text("param_groups.{}.lr", i), lr(i));
  for (size_t i = 0; i < state_->slots.size(); ++i) {
    const Slot& slot = state_->slots[i];
    if (slot.step.defined()) result.emplace_back(text("state.{}.step", i), slot.step);
    for (const auto& [name, cell] : slot.state) result.emplace_back(text("state.{}.{}", i, name), cell);
  }
  // As in PyTorch, these count as the first parameter's.
  for (const auto& [name, cell] : state_->shared) result.emplace_back("state.0." + name, cell);
  return result;
}

TensorDict Optimizer::state_dict() const { return detail::snapshot(named_state()); }

void Optimizer::load_state_dict(const TensorDict& state) const {
  for (const Slot& slot : state_->slots) match_state_to_parameter(slot);
  detail::restore(named_state(), state, true);
}

SGD::SGD(const Tensors& parameters, const SGDOptions& options) : OptimizerWith("SGD") {
  add_param_group(parameters, options);
}

void SGD::validate(const SGDOptions& options) const {
  require_not_negative("SGD", options);
  check(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
        "SGD: nesterov needs a momentum above 0 and no dampening, but they are {} and {}", options.momentum,
        options.dampening);
}

void SGD::add_cells(size_t group, const SGDOptions& options) const {
  if (options.momentum == 0) return;
  add_state(group, "momentum_buffer");
  if (options.dampening != 0) add_counter(group);
}

Tensor SGD::update(const Slot& slot, const Tensor& value, const Tensor& gradient) const {
  const SGDOptions& options = fixed_options(slot.group);
  Tensor direction = descent_direction(options, value, gradient);
  if (options.momentum != 0) {
    const Operand momentum = momentum_for(slot, value, options.momentum).first;
    Tensor push = direction;
    if (options.dampening != 0) {
      // The first gradient enters whole.
      push = push * factor_for(value, 1 - minimum(slot.step, 1) * options.dampening);
      slot.step.assign(slot.step + 1);
    }
    const Tensor velocity = slot["momentum_buffer"] * momentum + push;
    slot["momentum_buffer"].assign(velocity);
    direction = options.nesterov ? direction + velocity * momentum : velocity;
  }
  return value - direction * lr_for(slot, value);
}

Adam::Adam(std::string name, const Tensors& parameters, const AdamOptions& options) : OptimizerWith(std::move(name)) {
  add_param_group(parameters, options);
}

void Adam::validate(const AdamOptions& options) const {
  require_not_negative(name(), options);
  require_betas(name(), options.betas);
}

void Adam::add_cells(size_t group, const AdamOptions& options) const {
  add_counter(group);
  add_state(group, "exp_avg");
  add_state(group, "exp_avg_sq");
  if (options.amsgrad) add_state(group, "max_exp_avg_sq");
}

Tensor Adam::update(const Slot& slot, const Tensor& value, const Tensor& gradient) const {
  const AdamOptions& options = fixed_options(slot.group);
  const auto [beta1, beta2] = options.betas;
  const Tensor direction = descent_direction(options, value, gradient);
  const Tensor start = options.decoupled_weight_decay ? decayed(value, lr(slot.group), options.weight_decay) : value;
  const Tensor step = slot.step + 1;
  const auto [kept, taken] = momentum_for(slot, value, beta1);
  const Tensor mean = slot["exp_avg"] * kept + direction * taken;
  Tensor mean_square = slot["exp_avg_sq"] * beta2 + on_parts(square, direction) * (1 - beta2);
  slot.step.assign(step);
  slot["exp_avg"].assign(mean);
  slot["exp_avg_sq"].assign(mean_square);
  if (options.amsgrad) {
    const auto larger = [](const Tensor& a, const Tensor& b) { return maximum(a, b); };
    mean_square = on_parts(larger, slot["max_exp_avg_sq"], mean_square);
    slot["max_exp_avg_sq"].assign(mean_square);
  }

  // Both bias corrections are moved into two scalars, which saves their passes over the parameter.
  const Tensor root_correction = sqrt(1 - power(beta2, step));
  const Tensor step_size =
      factor_for(value, lr(slot.group) * root_correction / (1 - power(momentum_for(slot, step, beta1).first, step)));
  const Tensor eps = factor_for(value, root_correction * options.eps);
  return start - over_root(mean, mean_square, eps) * step_size;
}

AdamW::AdamW(const Tensors& parameters, const AdamWOptions& options) : Adam("AdamW", parameters, decoupled(options)) {}

void AdamW::add_param_group(const Tensors& parameters, const AdamWOptions& options) const {
  Adam::add_param_group(parameters, decoupled(options));
}

}  // namespace brim::optim
