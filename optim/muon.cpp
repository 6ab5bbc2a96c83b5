#include "brim/optim/muon.h"

#include <cmath>

#include "brim/ops/linalg.h"
#include "brim/ops/matmul.h"
#include "brim/ops/shape.h"
#include "brim/optim/support.h"

namespace brim::optim {
namespace {

/// Newton and Schulz's iteration, on a matrix that is no taller than wide.
Tensor orthogonalized(const Tensor& matrix, const MuonOptions& options) {
  const auto [linear, cubic, quintic] = options.ns_coefficients;
  Tensor x = matrix / maximum(linalg::norm(matrix), options.eps);
  for (int64_t i = 0; i < options.ns_steps; ++i) {
    const Tensor gram = matmul(x, transpose(x));
    x = x * linear + matmul(gram * cubic + matmul(gram, gram) * quintic, x);
  }
  return x;
}

double shape_factor(const MuonOptions& options, double rows, double columns) {
  const std::string rule = options.adjust_lr_fn.value_or("original");
  if (rule == "match_rms_adamw") return 0.2 * std::sqrt(std::max(rows, columns));
  if (rule == "spectral_unclamped") return std::sqrt(rows / columns);
  check(rule == "original", "Muon: adjust_lr_fn must be original, match_rms_adamw or spectral_unclamped, and is '{}'",
        rule);
  return std::sqrt(std::max(1.0, rows / columns));
}

void require_matrix(const Tensor& parameter) {
  check(parameter.ndim() == 2 && !is_complex(parameter.dtype()),
        "Muon: a parameter is {} {}, and it takes only real matrices; give the others to AdamW", parameter.dtype(),
        parameter.sizes());
}

}  // namespace

Muon::Muon(const Tensors& parameters, const MuonOptions& options) : OptimizerWith("Muon") {
  add_param_group(parameters, options);
  std::ranges::for_each(parameters, require_matrix);
}

void Muon::validate(const MuonOptions& options) const {
  detail::require_not_negative(name(), options);
  check(options.ns_steps >= 0 && options.ns_steps < 100, "Muon: ns_steps must be from 0 to 99, but is {}",
        options.ns_steps);
  shape_factor(options, 1, 1);
}

void Muon::add_cells(size_t group, const MuonOptions& /*options*/) const { add_state(group, "momentum_buffer"); }

Tensor Muon::update(const Slot& slot, const Tensor& value, const Tensor& gradient) const {
  require_matrix(slot.parameter);
  const MuonOptions& options = fixed_options(slot.group);
  const auto [kept, taken] = momentum_for(slot, value, options.momentum);
  const Tensor mean = slot["momentum_buffer"] * kept + gradient * taken;
  slot["momentum_buffer"].assign(mean);
  const Tensor direction = options.nesterov ? mean * kept + gradient * taken : mean;
  const auto rows = static_cast<double>(slot.parameter.sizes()[0]);
  const auto columns = static_cast<double>(slot.parameter.sizes()[1]);
  const Tensor push =
      rows > columns ? transpose(orthogonalized(transpose(direction), options)) : orthogonalized(direction, options);
  const Tensor rate = detail::factor_for(value, lr(slot.group) * shape_factor(options, rows, columns));
  return detail::decayed(value, lr(slot.group), options.weight_decay) - push * rate;
}

BRIM_AT_STARTUP {
  detail::publish_optimizer<Muon, MuonOptions>(
      "Muon", "params", "For matrices: steps by the momentum with its singular values brought near 1.");
}

}  // namespace brim::optim
