#pragma once

#include "brim/framework/catalog.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"
#include "brim/optim/lr_scheduler.h"

// What the sources of the optimizers and the schedules share.
namespace brim::detail {

/// Of each option that is one real number, but for SGD's dampening.
template <class Options>
void require_not_negative(std::string_view optimizer, Options options) {
  for (const Field& field : fields_of(options)) {
    if (const double* value = field.as<double>(); value != nullptr && field.name != "dampening")
      check(*value >= 0, "{}: {} must be at least 0, but is {}", optimizer, field.name, *value);
  }
}

inline void require_betas(std::string_view optimizer, std::pair<double, double> betas) {
  for (const double beta : {betas.first, betas.second})
    check(beta >= 0 && beta < 1, "{}: betas must be at least 0 and less than 1, but one is {}", optimizer, beta);
}

/// A 0-d float64 factor in the precision of the tensor that it will scale. On the CPU it goes along with any device.
inline Tensor factor_for(const Tensor& value, const Tensor& factor) { return factor.astype(real_dtype(value.dtype())); }

/// Treats a complex number as two real ones.
template <class Function, class... Values>
Tensor on_parts(const Function& function, const Tensor& first, const Values&... rest) {
  if (!is_complex(first.dtype())) return function(first, rest...);
  return function(real(first), real(rest)...) + function(imag(first), imag(rest)...) * std::complex<double>(0, 1);
}

/// direction / (sqrt(mean_square) + eps)
inline Tensor over_root(const Tensor& direction, const Tensor& mean_square, const Operand& eps) {
  return on_parts([&](const Tensor& a, const Tensor& b) { return a / (sqrt(b) + eps); }, direction, mean_square);
}

/// The gradient with its sign, and with the weight decay unless that is decoupled.
template <class Options>
Tensor descent_direction(const Options& options, const Tensor& value, const Tensor& gradient) {
  Tensor direction = options.maximize ? -gradient : gradient;
  if constexpr (requires { options.decoupled_weight_decay; }) {
    if (options.decoupled_weight_decay) return direction;
  }
  return options.weight_decay != 0 ? direction + value * options.weight_decay : direction;
}

/// `value` after a decoupled weight decay.
inline Tensor decayed(const Tensor& value, const Tensor& lr, double weight_decay) {
  return weight_decay != 0 ? value * factor_for(value, 1 - lr * weight_decay) : value;
}

template <class Kind, class Options>
Entry& publish_optimizer(const char* name, const char* arguments, const char* doc) {
  const auto make = +[](const Tensors& parameters, const Options& options) -> std::shared_ptr<optim::Optimizer> {
    return std::make_shared<Kind>(parameters, options);
  };
  // The two flags choose among PyTorch's kernels. Hybridizing the step does that here.
  return publish(Section::optimizers, name, text("{}, foreach=None, fused=None", arguments), make, doc);
}

template <class Schedule, class... Args>
void publish_schedule(const char* name, const char* arguments, const char* doc) {
  const auto make =
      +[](const optim::Optimizer* optimizer, const Args&... args) -> std::shared_ptr<optim::lr_scheduler::LRScheduler> {
    return std::make_shared<Schedule>(*optimizer, args...);
  };
  publish(Section::schedules, name, text("optimizer, {}, last_epoch=-1", arguments), make, doc);
}

}  // namespace brim::detail
