#pragma once

#include "brim/optim/optimizer.h"

// Optimizers that divide each element's step by the size of its gradients so far, as Adam does.
namespace brim::optim {

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  /// Divides by the gradients' deviation, and not by their root mean square.
  bool centered = false;
  bool maximize = false;

  bool operator==(const RMSpropOptions&) const = default;
};

class RMSprop : public OptimizerWith<RMSpropOptions> {
 public:
  explicit RMSprop(const Tensors& parameters, const RMSpropOptions& options = {});

 private:
  void validate(const RMSpropOptions& options) const final;
  void add_cells(size_t group, const RMSpropOptions& options) const final;
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const override;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;

  bool operator==(const AdagradOptions&) const = default;
};

class Adagrad : public OptimizerWith<AdagradOptions> {
 public:
  explicit Adagrad(const Tensors& parameters, const AdagradOptions& options = {});

 private:
  void validate(const AdagradOptions& options) const final;
  void add_cells(size_t group, const AdagradOptions& options) const final;
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const override;
};

struct RAdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  bool maximize = false;

  bool operator==(const RAdamOptions&) const = default;
};

/// Adam that needs no warm-up: it divides by the gradients' size only as far as that is known.
class RAdam : public OptimizerWith<RAdamOptions> {
 public:
  explicit RAdam(const Tensors& parameters, const RAdamOptions& options = {});

 private:
  void validate(const RAdamOptions& options) const final;
  void add_cells(size_t group, const RAdamOptions& options) const final;
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const override;
};

}  // namespace brim::optim
