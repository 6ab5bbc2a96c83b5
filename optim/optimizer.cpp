#include "brim/optim/optimizer.h"

#include <algorithm>
#include <unordered_set>

#include "brim/framework/catalog.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/nn/cells.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"

namespace brim::optim {
namespace {

void require_not_negative(std::string_view optimizer, std::string_view option, double value) {
  check(value >= 0, "{}: {} must be at least 0, but is {}", optimizer, option, value);
}

/// A 0-d float64 factor in the precision of the tensor that it will scale. On the CPU it goes along with any device.
Tensor factor_for(const Tensor& value, const Tensor& factor) { return factor.astype(real_dtype(value.dtype())); }

/// Adam treats a complex number as two real ones.
template <class Function, class... Values>
Tensor on_parts(const Function& function, const Tensor& first, const Values&... rest) {
  if (!is_complex(first.dtype())) return function(first, rest...);
  return function(real(first), real(rest)...) + function(imag(first), imag(rest)...) * std::complex<double>(0, 1);
}

AdamOptions decoupled(const AdamWOptions& options) {
  return {options.lr, options.betas, options.eps, options.weight_decay, options.amsgrad, options.maximize, true};
}

template <class Kind, class Options>
detail::Entry& publish_optimizer(const char* name, const char* arguments, const char* doc) {
  const auto make = +[](const Tensors& parameters, const Options& options) -> std::shared_ptr<Optimizer> {
    return std::make_shared<Kind>(parameters, options);
  };
  return detail::publish(detail::Section::optimizers, name, arguments, make, doc);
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
  Setting<size_t> group_count = 0;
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

void Optimizer::add_state(size_t group, const std::string& name) const {
  for (Slot& slot : state_->slots) {
    const auto is_named = [&](const auto& entry) { return entry.first == name; };
    if (slot.group != group || std::any_of(slot.state.begin(), slot.state.end(), is_named)) continue;
    slot.state.emplace_back(name, zeros_like(slot.parameter).astype(compute_dtype(slot.parameter.dtype())));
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

void Optimizer::zero_grad(bool set_to_none) const { detail::clear_gradients(parameters(), set_to_none); }

nn::Named<Tensor> Optimizer::named_state() const {
  nn::Named<Tensor> result;
  for (size_t i = 0; i < group_count(); ++i) result.emplace_back(text("param_groups.{}.lr", i), lr(i));
  for (size_t i = 0; i < state_->slots.size(); ++i) {
    const Slot& slot = state_->slots[i];
    if (slot.step.defined()) result.emplace_back(text("state.{}.step", i), slot.step);
    for (const auto& [name, cell] : slot.state) result.emplace_back(text("state.{}.{}", i, name), cell);
  }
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
  require_not_negative("SGD", "lr", options.lr);
  require_not_negative("SGD", "momentum", options.momentum);
  require_not_negative("SGD", "weight_decay", options.weight_decay);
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
  Tensor direction = options.maximize ? -gradient : gradient;
  if (options.weight_decay != 0) direction = direction + value * options.weight_decay;
  if (options.momentum != 0) {
    Tensor push = direction;
    if (options.dampening != 0) {
      // The first gradient enters whole.
      push = push * factor_for(value, 1 - minimum(slot.step, 1) * options.dampening);
      slot.step.assign(slot.step + 1);
    }
    const Tensor velocity = slot["momentum_buffer"] * options.momentum + push;
    slot["momentum_buffer"].assign(velocity);
    direction = options.nesterov ? direction + velocity * options.momentum : velocity;
  }
  return value - direction * factor_for(value, lr(slot.group));
}

Adam::Adam(std::string name, const Tensors& parameters, const AdamOptions& options) : OptimizerWith(std::move(name)) {
  add_param_group(parameters, options);
}

void Adam::validate(const AdamOptions& options) const {
  require_not_negative(name(), "lr", options.lr);
  require_not_negative(name(), "eps", options.eps);
  require_not_negative(name(), "weight_decay", options.weight_decay);
  for (const double beta : {options.betas.first, options.betas.second}) {
    check(beta >= 0 && beta < 1, "{}: betas must be at least 0 and less than 1, but one is {}", name(), beta);
  }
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
  Tensor direction = options.maximize ? -gradient : gradient;
  Tensor decayed = value;
  if (options.weight_decay != 0 && options.decoupled_weight_decay) {
    decayed = value * factor_for(value, 1 - lr(slot.group) * options.weight_decay);
  } else if (options.weight_decay != 0) {
    direction = direction + value * options.weight_decay;
  }

  const Tensor step = slot.step + 1;
  const Tensor mean = slot["exp_avg"] * beta1 + direction * (1 - beta1);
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
  const Tensor step_size = factor_for(value, lr(slot.group) * root_correction / (1 - power(beta1, step)));
  const Tensor eps = factor_for(value, root_correction * options.eps);
  const auto normalized = [&](const Tensor& first, const Tensor& second) { return first / (sqrt(second) + eps); };
  return decayed - on_parts(normalized, mean, mean_square) * step_size;
}

AdamW::AdamW(const Tensors& parameters, const AdamWOptions& options) : Adam("AdamW", parameters, decoupled(options)) {}

void AdamW::add_param_group(const Tensors& parameters, const AdamWOptions& options) const {
  Adam::add_param_group(parameters, decoupled(options));
}

}  // namespace brim::optim
