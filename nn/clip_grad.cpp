#include "brim/nn/clip_grad.h"

#include <cmath>

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"

namespace brim::nn {
namespace {

Tensor joint_norm(const Tensors& parameters, double order) {
  const bool largest = std::isinf(order);
  Tensor total;
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (!gradient.defined() || parameter.numel() == 0) continue;
    const Tensor wide = gradient.astype(compute_dtype(gradient.dtype()));
    if (largest) {
      total = total.defined() ? maximum(total, max(abs(wide))) : max(abs(wide));
    } else {
      const Tensor part = sum(order == 2 && !is_complex(wide.dtype()) ? square(wide) : power(abs(wide), order));
      total = total.defined() ? total + part : part;
    }
  }
  if (!total.defined()) return zeros({});
  return largest ? total : power(total, 1 / order);
}

}  // namespace

Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type) {
  check(max_norm >= 0, "clip_grad_norm_: max_norm must be at least 0, but is {}", max_norm);
  check(norm_type > 0, "clip_grad_norm_: norm_type must be above 0, but is {}", norm_type);
  const auto scope = no_grad();
  const detail::CellLock lock(detail::gradient_cells(parameters));
  Tensor norm = joint_norm(parameters, norm_type);
  // Scaling by 1 costs a pass, but a branch on the norm could not be traced.
  const Tensor scale = minimum(max_norm / (norm + 1e-6), 1);
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (gradient.defined()) parameter.set_grad((gradient * scale).astype(gradient.dtype()));
  }
  return norm;
}

void clip_grad_value_(const Tensors& parameters, double clip_value) {
  check(clip_value >= 0, "clip_grad_value_: clip_value must be at least 0, but is {}", clip_value);
  const auto scope = no_grad();
  const detail::CellLock lock(detail::gradient_cells(parameters));
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (gradient.defined()) parameter.set_grad(clip(gradient, -clip_value, clip_value));
  }
}

}  // namespace brim::nn
