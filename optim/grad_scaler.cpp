#include "brim/optim/grad_scaler.h"

#include "brim/framework/state/grad_mode.h"
#include "brim/graph/control.h"
#include "brim/nn/support/layer_support.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"

namespace brim::optim {
namespace {

const void* key_of(const Tensors& parameters) { return parameters.empty() ? nullptr : parameters[0].impl().cell.get(); }

Tensor has_overflowed(const Tensors& parameters) {
  Tensor found = full({}, false);
  for (const Tensor& parameter : parameters) {
    if (const Tensor gradient = parameter.grad(); gradient.defined()) found = found | ~all(isfinite(gradient));
  }
  return found;
}

}  // namespace

GradScaler::GradScaler(const GradScalerOptions& options) : is_enabled_(options.enabled) {
  check(options.init_scale > 0 && options.growth_factor > 1 && options.backoff_factor > 0 &&
            options.backoff_factor < 1 && options.growth_interval > 0,
        "GradScaler: init_scale and growth_interval must be above 0, growth_factor above 1, and backoff_factor between "
        "0 and 1");
  add_buffer("scale", full({}, options.init_scale, float32));
  add_buffer("growth_factor", full({}, options.growth_factor, float32));
  add_buffer("backoff_factor", full({}, options.backoff_factor, float32));
  add_buffer("growth_interval", full({}, options.growth_interval, int64));
  add_buffer("_growth_tracker", zeros({}, int64));
  add_buffer("_overflowed", full({}, false), false);
}

Tensor GradScaler::scale(const Tensor& loss) const {
  return is_enabled_ ? loss.astype(compute_dtype(loss.dtype())) * find_buffer("scale") : loss;
}

void GradScaler::unscale_(const Tensors& parameters) const {
  if (!is_enabled_) return;
  std::set<const void*> done = unscaled_;
  check(done.insert(key_of(parameters)).second,
        "GradScaler: these gradients are unscaled already; call update after each step");
  unscaled_.set(done);
  const auto untaped = no_grad();
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (!gradient.defined()) continue;
    check<TypeError>(
        gradient.dtype() != float16,
        "GradScaler: unscaled gradients would vanish in float16; keep the parameters in float32, and use autocast");
    parameter.set_grad(gradient / find_buffer("scale"));
  }
  find_buffer("_overflowed").assign(find_buffer("_overflowed") | has_overflowed(parameters));
}

void GradScaler::step(const Tensors& parameters, const std::function<void()>& take_step) const {
  if (!is_enabled_) return take_step();
  if (!unscaled_.get().contains(key_of(parameters))) unscale_(parameters);
  // Clipping may have hidden an overflow, so one that any optimizer has met since the last update counts.
  cond(find_buffer("_overflowed").value(), [] { return Tensors(); }, [&] { return take_step(), Tensors(); });
}

void GradScaler::update() const {
  if (!is_enabled_) return;
  check(!unscaled_.get().empty(), "GradScaler: call step before update");
  unscaled_.set({});
  const Buffer factor = find_buffer("scale");
  const Buffer overflowed = find_buffer("_overflowed");
  const Tensor good_steps = where(overflowed, 0, find_buffer("_growth_tracker") + 1);
  const Tensor is_due = good_steps >= find_buffer("growth_interval");
  const Tensor grown = factor * find_buffer("growth_factor");
  factor.assign(
      where(overflowed, factor * find_buffer("backoff_factor"), where(is_due & isfinite(grown), grown, factor)));
  find_buffer("_growth_tracker").assign(where(is_due, 0, good_steps));
  overflowed.assign(false);
}

}  // namespace brim::optim
