#include "brim/nn/optimizer.h"

#include <unordered_set>

#include "brim/framework/cell.h"
#include "brim/framework/check.h"
#include "brim/framework/grad_mode.h"
#include "brim/framework/tracing.h"
#include "brim/nn/cells.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"

namespace brim::optim {
namespace {

void require_not_negative(std::string_view optimizer, std::string_view option, double value) {
  check(value >= 0, "{}: {} must be at least 0, but is {}", optimizer, option, value);
}

/// A 0-d float64 factor in the precision of the tensor that it will scale.
Tensor factor_for(const Tensor& value, const Tensor& factor) {
  return factor.astype(real_dtype(value.dtype())).to(value.device());
}

/// Adam treats a complex number as two real ones.
template <class Function, class... Values>
Tensor on_parts(const Function& function, const Tensor& first, const Values&... rest) {
  if (!is_complex(first.dtype())) return function(first, rest...);
  return function(real(first), real(rest)...) + function(imag(first), imag(rest)...) * std::complex<double>(0, 1);
}

}  // namespace

Optimizer::Optimizer(const std::string& name, Tensors parameters, double lr)
    : parameters_(std::move(parameters)), lr_(full({}, lr, float64)), cells_{{"param_groups.0.lr", lr_}} {
  require_not_negative(name, "lr", lr);
  check(!parameters_.empty(), "{}: the list of parameters is empty", name);
  std::unordered_set<const void*> seen;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& parameter = parameters_[i];
    check(parameter.defined() && parameter.is_cell(),
          "{}: parameter {} is a plain value, which cannot be updated; make it a Parameter", name, i);
    check<TypeError>(is_inexact(parameter.dtype()), "{}: parameter {} has dtype {}, which has no gradient", name, i,
                     parameter.dtype());
    check(seen.insert(parameter.impl().cell.get()).second, "{}: parameter {} is listed twice", name, i);
  }
}

std::vector<Buffer> Optimizer::add_cells(const std::string& name, Tensor (*initial_value)(const Tensor& parameter)) {
  std::vector<Buffer> cells;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    cells.emplace_back(initial_value(parameters_[i]));
    cells_.emplace_back(text("state.{}.{}", i, name), cells.back());
  }
  return cells;
}

std::vector<Buffer> Optimizer::add_state(const std::string& name) {
  return shaped_state_.emplace_back(add_cells(
      name, [](const Tensor& parameter) { return zeros_like(parameter).astype(compute_dtype(parameter.dtype())); }));
}

std::vector<Buffer> Optimizer::add_counter(const std::string& name) {
  return add_cells(name, [](const Tensor& /*parameter*/) { return zeros({}, float64); });
}

// `Module::to` may have moved the parameter since its state was made.
void Optimizer::match_state_to_parameter(size_t index) const {
  const DType dtype = compute_dtype(parameters_[index].dtype());
  const Device device = parameters_[index].device();
  for (const std::vector<Buffer>& state : shaped_state_) {
    const Buffer& cell = state[index];
    if (cell.dtype() == dtype && cell.device() == device) continue;
    const detail::TracerScope eager(nullptr);
    detail::retype_cell(cell, cell.value().astype(dtype).to(device));
  }
}

void Optimizer::step() const {
  const auto scope = no_grad();
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& parameter = parameters_[i];
    const Tensor gradient = parameter.grad();
    if (!gradient.defined()) continue;
    match_state_to_parameter(i);
    const DType dtype = compute_dtype(parameter.dtype());
    parameter.assign(update(i, parameter.value().astype(dtype), gradient.astype(dtype)));
  }
}

void Optimizer::zero_grad(bool set_to_none) const { detail::clear_gradients(parameters_, set_to_none); }

TensorDict Optimizer::state_dict() const { return detail::snapshot(cells_); }

void Optimizer::load_state_dict(const TensorDict& state) const {
  for (size_t i = 0; i < parameters_.size(); ++i) match_state_to_parameter(i);
  detail::restore(cells_, state, true);
}

SGD::SGD(Tensors parameters, const SGDOptions& options)
    : Optimizer("SGD", std::move(parameters), options.lr), options_(options) {
  require_not_negative("SGD", "momentum", options.momentum);
  require_not_negative("SGD", "weight_decay", options.weight_decay);
  check(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
        "SGD: nesterov needs a momentum above 0 and no dampening, but they are {} and {}", options.momentum,
        options.dampening);
  if (options.momentum == 0) return;
  momentum_buffer_ = add_state("momentum_buffer");
  if (options.dampening != 0) step_ = add_counter("step");
}

Tensor SGD::update(size_t index, const Tensor& value, const Tensor& gradient) const {
  Tensor direction = options_.maximize ? -gradient : gradient;
  if (options_.weight_decay != 0) direction = direction + value * options_.weight_decay;
  if (options_.momentum != 0) {
    Tensor push = direction;
    if (options_.dampening != 0) {
      // The first gradient enters whole.
      const Buffer& step = step_[index];
      push = push * factor_for(value, 1 - minimum(step, 1) * options_.dampening);
      step.assign(step + 1);
    }
    const Tensor velocity = momentum_buffer_[index] * options_.momentum + push;
    momentum_buffer_[index].assign(velocity);
    direction = options_.nesterov ? direction + velocity * options_.momentum : velocity;
  }
  return value - direction * factor_for(value, lr());
}

Adam::Adam(const std::string& name, Tensors parameters, const AdamOptions& options)
    : Optimizer(name, std::move(parameters), options.lr),
      options_(options),
      step_(add_counter("step")),
      exp_avg_(add_state("exp_avg")),
      exp_avg_sq_(add_state("exp_avg_sq")) {
  require_not_negative(name, "eps", options.eps);
  require_not_negative(name, "weight_decay", options.weight_decay);
  for (const double beta : {options.betas.first, options.betas.second}) {
    check(beta >= 0 && beta < 1, "{}: betas must be at least 0 and less than 1, but one is {}", name, beta);
  }
  if (options.amsgrad) max_exp_avg_sq_ = add_state("max_exp_avg_sq");
}

Tensor Adam::update(size_t index, const Tensor& value, const Tensor& gradient) const {
  const auto [beta1, beta2] = options_.betas;
  Tensor direction = options_.maximize ? -gradient : gradient;
  Tensor decayed = value;
  if (options_.weight_decay != 0 && options_.decoupled_weight_decay) {
    decayed = value * factor_for(value, 1 - lr() * options_.weight_decay);
  } else if (options_.weight_decay != 0) {
    direction = direction + value * options_.weight_decay;
  }

  const Tensor step = step_[index] + 1;
  const Tensor mean = exp_avg_[index] * beta1 + direction * (1 - beta1);
  Tensor mean_square = exp_avg_sq_[index] * beta2 + on_parts(square, direction) * (1 - beta2);
  step_[index].assign(step);
  exp_avg_[index].assign(mean);
  exp_avg_sq_[index].assign(mean_square);
  if (options_.amsgrad) {
    const auto larger = [](const Tensor& a, const Tensor& b) { return maximum(a, b); };
    mean_square = on_parts(larger, max_exp_avg_sq_[index], mean_square);
    max_exp_avg_sq_[index].assign(mean_square);
  }

  // Both bias corrections are moved into two scalars, which saves their passes over the parameter.
  const Tensor root_correction = sqrt(1 - power(beta2, step));
  const Tensor step_size = factor_for(value, lr() * root_correction / (1 - power(beta1, step)));
  const Tensor eps = factor_for(value, root_correction * options_.eps);
  const auto normalized = [&](const Tensor& first, const Tensor& second) { return first / (sqrt(second) + eps); };
  return decayed - on_parts(normalized, mean, mean_square) * step_size;
}

AdamW::AdamW(Tensors parameters, const AdamWOptions& options)
    : Adam("AdamW", std::move(parameters),
           {.lr = options.lr,
            .betas = options.betas,
            .eps = options.eps,
            .weight_decay = options.weight_decay,
            .amsgrad = options.amsgrad,
            .maximize = options.maximize,
            .decoupled_weight_decay = true}) {}

}  // namespace brim::optim
