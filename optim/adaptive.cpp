#include "brim/optim/adaptive.h"

#include "brim/optim/support.h"

namespace brim::optim {

using namespace detail;

RMSprop::RMSprop(const Tensors& parameters, const RMSpropOptions& options) : OptimizerWith("RMSprop") {
  add_param_group(parameters, options);
}

void RMSprop::validate(const RMSpropOptions& options) const { require_not_negative(name(), options); }

void RMSprop::add_cells(size_t group, const RMSpropOptions& options) const {
  add_counter(group);
  add_state(group, "square_avg");
  if (options.momentum != 0) add_state(group, "momentum_buffer");
  if (options.centered) add_state(group, "grad_avg");
}

Tensor RMSprop::update(const Slot& slot, const Tensor& value, const Tensor& gradient) const {
  const RMSpropOptions& options = fixed_options(slot.group);
  const Tensor direction = descent_direction(options, value, gradient);
  const auto average = [&](const char* key, const Tensor& newest) {
    slot[key].assign(slot[key] * options.alpha + newest * (1 - options.alpha));
    return slot[key].value();
  };
  slot.step.assign(slot.step + 1);
  Tensor spread = average("square_avg", on_parts(square, direction));
  // Rounding must not take the variance below 0.
  if (options.centered) spread = on_parts(relu, spread - on_parts(square, average("grad_avg", direction)));
  Tensor push = over_root(direction, spread, options.eps);
  if (options.momentum != 0) {
    push = slot["momentum_buffer"] * momentum_for(slot, value, options.momentum).first + push;
    slot["momentum_buffer"].assign(push);
  }
  return value - push * lr_for(slot, value);
}

Adagrad::Adagrad(const Tensors& parameters, const AdagradOptions& options) : OptimizerWith("Adagrad") {
  add_param_group(parameters, options);
}

void Adagrad::validate(const AdagradOptions& options) const { require_not_negative(name(), options); }

void Adagrad::add_cells(size_t group, const AdagradOptions& options) const {
  add_counter(group);
  add_state(group, "sum", options.initial_accumulator_value);
}

Tensor Adagrad::update(const Slot& slot, const Tensor& value, const Tensor& gradient) const {
  const AdagradOptions& options = fixed_options(slot.group);
  const Tensor direction = descent_direction(options, value, gradient);
  const Tensor rate = lr(slot.group) / (1 + slot.step * options.lr_decay);
  slot.step.assign(slot.step + 1);
  slot["sum"].assign(slot["sum"] + on_parts(square, direction));
  return value - over_root(direction, slot["sum"], options.eps) * factor_for(value, rate);
}

RAdam::RAdam(const Tensors& parameters, const RAdamOptions& options) : OptimizerWith("RAdam") {
  add_param_group(parameters, options);
}

void RAdam::validate(const RAdamOptions& options) const {
  require_not_negative(name(), options);
  require_betas(name(), options.betas);
}

void RAdam::add_cells(size_t group, const RAdamOptions& /*options*/) const {
  add_counter(group);
  add_state(group, "exp_avg");
  add_state(group, "exp_avg_sq");
}

Tensor RAdam::update(const Slot& slot, const Tensor& value, const Tensor& gradient) const {
  const RAdamOptions& options = fixed_options(slot.group);
  const auto [beta1, beta2] = options.betas;
  const Tensor direction = descent_direction(options, value, gradient);
  const auto [kept, taken] = momentum_for(slot, value, beta1);
  const Tensor step = slot.step + 1;
  const Tensor mean = slot["exp_avg"] * kept + direction * taken;
  const Tensor mean_square = slot["exp_avg_sq"] * beta2 + on_parts(square, direction) * (1 - beta2);
  slot.step.assign(step);
  slot["exp_avg"].assign(mean);
  slot["exp_avg_sq"].assign(mean_square);

  // How many gradients the running square stands for: in the end, and by now.
  const double limit = 2 / (1 - beta2) - 1;
  const Tensor correction = 1 - power(beta2, step);
  const Tensor count = limit - 2 * step * (1 - correction) / correction;
  const Tensor trust = sqrt(correction * (maximum(count, 5) - 4) * (maximum(count, 5) - 2) * limit /
                            (std::max(limit - 4, 1.0) * std::max(limit - 2, 1.0) * maximum(count, 5)));
  const Tensor push = where(count > 5, over_root(mean, mean_square, options.eps) * factor_for(value, trust), mean);
  const Tensor rate = lr(slot.group) / (1 - power(momentum_for(slot, step, beta1).first, step));
  return decayed(value, lr(slot.group), options.decoupled_weight_decay ? options.weight_decay : 0) -
         push * factor_for(value, rate);
}

BRIM_AT_STARTUP {
  publish_optimizer<RMSprop, RMSpropOptions>("RMSprop", "params, centered, *",
                                             "Steps by the gradient over the root of its running square.");
  publish_optimizer<Adagrad, AdagradOptions>("Adagrad", "params, eps, *",
                                             "Steps by the gradient over the root of the sum of its squares.");
  publish_optimizer<RAdam, RAdamOptions>("RAdam", "params, decoupled_weight_decay, *", "Adam that needs no warm-up.");
}

}  // namespace brim::optim
