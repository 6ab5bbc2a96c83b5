#include "brim/optim/lbfgs.h"

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tracing.h"
#include "brim/ops/creation.h"
#include "brim/ops/linalg.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/optim/line_search.h"
#include "brim/optim/support.h"

namespace brim::optim {
namespace {

double inner(const Tensor& a, const Tensor& b) { return sum(a * b).item<double>(); }
double largest(const Tensor& x) { return max(abs(x)).item<double>(); }

/// The values of the parameters, or their gradients, as one vector.
Tensor as_vector(const Tensors& parameters, bool of_gradients) {
  Tensors parts;
  for (const Tensor& parameter : parameters) {
    const Tensor part = of_gradients ? parameter.grad() : parameter.detach();
    parts.push_back(flatten(part.defined() ? part : zeros_like(parameter)).astype(compute_dtype(parameter.dtype())));
  }
  return concatenate(parts);
}

void assign_vector(const Tensors& parameters, const Tensor& vector) {
  Dim start = 0;
  for (const Tensor& parameter : parameters) {
    parameter.assign(reshape(slice(vector, 0, start, start + parameter.numel()), parameter.shape()));
    start += parameter.numel();
  }
}

}  // namespace

LBFGS::LBFGS(const Tensors& parameters, const LBFGSOptions& options) : OptimizerWith("LBFGS") {
  add_param_group(parameters, options);
}

void LBFGS::validate(const LBFGSOptions& options) const {
  detail::require_not_negative(name(), options);
  check(options.history_size >= 1 && options.history_size <= 10000,
        "LBFGS: history_size must be from 1 to 10000, but is {}", options.history_size);
  check(options.line_search_fn.value_or("strong_wolfe") == "strong_wolfe",
        "LBFGS: the only line_search_fn is 'strong_wolfe'");
}

void LBFGS::add_cells(size_t group, const LBFGSOptions& options) const {
  check(group == 0, "LBFGS: it takes one group of parameters");
  const Tensor vector = as_vector(parameters(), false);
  check<TypeError>(!is_complex(vector.dtype()), "LBFGS: the parameters must be real");
  const Tensor nothing = detail::broadcast_zeros(vector.shape(), vector.dtype(), vector.device());
  for (const char* count : {"n_iter", "history"}) shared_state(count, zeros({}, int64));
  for (const char* last : {"last_move", "last_gradient"}) shared_state(last, nothing);
  // The latest come first.
  for (int64_t i = 0; i < options.history_size; ++i) {
    for (const char* kind : {"move", "change"}) shared_state(text("{}_{}", kind, i), nothing);
  }
}

Tensor LBFGS::update(const Slot& /*slot*/, const Tensor& /*value*/, const Tensor& /*gradient*/) const {
  fail("LBFGS: step needs a closure that clears and computes the gradients, and returns the loss");
}

/// How the gradient changed over a move. That tells the curvature, if it is positive.
void LBFGS::remember(const Tensor& move, const Tensor& change) const {
  if (!(inner(move, change) > 1e-10)) return;
  const int64_t count = std::min(shared_state("history").item<int64_t>() + 1, fixed_options(0).history_size);
  for (const auto& [kind, newest] : {std::pair{"move", move}, {"change", change}}) {
    for (int64_t i = count - 1; i >= 0; --i)
      shared_state(text("{}_{}", kind, i)).assign(i == 0 ? newest : shared_state(text("{}_{}", kind, i - 1)).value());
  }
  shared_state("history").assign(count);
}

/// The gradient times the estimate of the inverse Hessian, negated.
Tensor LBFGS::direction_for(const Tensor& gradient) const {
  struct Pair {
    Tensor move, change;
    double curvature, share;
  };
  std::vector<Pair> pairs;
  Tensor direction = -gradient;
  for (int64_t i = 0; i < shared_state("history").item<int64_t>(); ++i) {
    Pair& pair = pairs.emplace_back(Pair{shared_state(text("move_{}", i)), shared_state(text("change_{}", i))});
    pair.curvature = inner(pair.move, pair.change);
    pair.share = inner(pair.move, direction) / pair.curvature;
    direction = direction - pair.change * pair.share;
  }
  if (!pairs.empty()) direction = direction * (pairs[0].curvature / inner(pairs[0].change, pairs[0].change));
  for (auto pair = pairs.rbegin(); pair != pairs.rend(); ++pair)
    direction = direction + pair->move * (pair->share - inner(pair->change, direction) / pair->curvature);
  return direction;
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) const {
  check(detail::current_tracer() == nullptr,
        "LBFGS: its step decides by the loss, so a graph cannot hold it; hybridize the closure");
  const LBFGSOptions given = options();
  const auto untaped = no_grad();
  const Tensors cells = parameters();
  int64_t evaluations = given.max_eval.value_or(given.max_iter * 5 / 4);
  Tensor first_loss;
  const auto evaluate = [&] {
    const GradMode taped(true);
    const Tensor loss = closure();
    check(loss.defined(), "LBFGS: the closure must return the loss");
    if (!first_loss.defined()) first_loss = loss;
    --evaluations;
    return detail::LinePoint{0, loss.item<double>(), 0, as_vector(cells, true).detach()};
  };

  detail::LinePoint here = evaluate();
  for (int64_t iteration = 1; iteration <= given.max_iter && largest(here.gradient) > given.tolerance_grad;
       ++iteration) {
    const bool is_first = shared_state("n_iter").item<int64_t>() == 0;
    shared_state("n_iter") += 1;
    if (!is_first) remember(shared_state("last_move").value(), here.gradient - shared_state("last_gradient"));
    shared_state("last_gradient").assign(here.gradient);
    const Tensor direction = direction_for(here.gradient);
    here.step = 0;
    here.slope = inner(here.gradient, direction);
    if (here.slope > -given.tolerance_change) break;

    const Tensor origin = as_vector(cells, false);
    const auto move_to = [&](double length) {
      shared_state("last_move").assign(direction * length);
      assign_vector(cells, origin + shared_state("last_move"));
    };
    const auto evaluate_at = [&](double length) {
      move_to(length);
      const detail::LinePoint found = evaluate();
      return detail::LinePoint{length, found.loss, inner(found.gradient, direction), found.gradient};
    };
    // With no history, the size of the gradient says nothing about that of a good step.
    const double length = given.lr * (is_first ? std::min(1.0, 1 / sum(abs(here.gradient)).item<double>()) : 1);
    const double before = here.loss;
    if (given.line_search_fn) {
      here = detail::search_line(evaluate_at, here, length, 25, given.tolerance_change / largest(direction));
      move_to(here.step);
    } else if (iteration < given.max_iter) {
      here = evaluate_at(length);
    } else {
      move_to(length);
    }
    const bool is_stuck = largest(direction) * here.step <= given.tolerance_change ||
                          std::abs(here.loss - before) < given.tolerance_change;
    if (evaluations <= 0 || is_stuck) break;
  }
  return first_loss;
}

BRIM_AT_STARTUP {
  detail::publish_optimizer<LBFGS, LBFGSOptions>(
      "LBFGS", "params",
      "A quasi-Newton method. Its `step` takes a closure that computes the gradients and returns the loss.");
}

}  // namespace brim::optim
