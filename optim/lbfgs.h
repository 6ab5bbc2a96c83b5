#pragma once

#include <optional>

#include "brim/optim/optimizer.h"

namespace brim::optim {

struct LBFGSOptions {
  double lr = 1;
  /// In one `step`.
  int64_t max_iter = 20;
  /// Of the closure, in one `step`. By default a quarter more than `max_iter`.
  std::optional<int64_t> max_eval = {};
  double tolerance_grad = 1e-7;
  double tolerance_change = 1e-9;
  int64_t history_size = 100;
  /// "strong_wolfe", or none for steps of the length `lr`.
  std::optional<std::string> line_search_fn = {};

  bool operator==(const LBFGSOptions&) const = default;
};

/// A quasi-Newton method, for one group of real parameters. `step` takes a closure that clears and computes the
/// gradients and returns the loss. It decides by that loss, so hybridize the closure and not the step.
class LBFGS : public OptimizerWith<LBFGSOptions> {
 public:
  explicit LBFGS(const Tensors& parameters, const LBFGSOptions& options = {});

  using Optimizer::step;
  /// Returns the first loss.
  Tensor step(const std::function<Tensor()>& closure) const override;

 private:
  void validate(const LBFGSOptions& options) const final;
  void add_cells(size_t group, const LBFGSOptions& options) const final;
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const override;

  void remember(const Tensor& move, const Tensor& change) const;
  Tensor direction_for(const Tensor& gradient) const;
};

}  // namespace brim::optim
