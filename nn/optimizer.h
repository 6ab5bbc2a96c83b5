#pragma once

#include <string>
#include <utility>
#include <vector>

#include "brim/nn/module.h"

namespace brim::optim {

/// Updates parameters from their gradients. All that changes from step to step lives in cells, so copies of an
/// optimizer share it, and `step` can be part of a hybridized function.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Skips the parameters that have no gradient.
  void step() const;
  void zero_grad(bool set_to_none = true) const;

  const Tensors& parameters() const { return parameters_; }
  /// The learning rate, a 0-d float64 cell: `lr().assign(1e-4)` needs no new trace.
  const Buffer& lr() const { return lr_; }

  /// PyTorch's nested keys, joined by dots: "param_groups.0.lr", "state.3.exp_avg".
  TensorDict state_dict() const;
  void load_state_dict(const TensorDict& state) const;

 protected:
  Optimizer(const std::string& name, Tensors parameters, double lr);
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  /// One cell of zeros per parameter, in its shape. Half parameters get float32, in which small updates survive.
  std::vector<Buffer> add_state(const std::string& name);
  /// One 0-d float64 zero per parameter.
  std::vector<Buffer> add_counter(const std::string& name);

  /// The next value of parameter `index`. Runs with the tape off, on tensors of at least float32.
  virtual Tensor update(size_t index, const Tensor& value, const Tensor& gradient) const = 0;

 private:
  std::vector<Buffer> add_cells(const std::string& name, Tensor (*initial_value)(const Tensor& parameter));
  void match_state_to_parameter(size_t index) const;

  Tensors parameters_;
  Buffer lr_;
  nn::Named<Tensor> cells_;
  std::vector<std::vector<Buffer>> shaped_state_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(Tensors parameters, const SGDOptions& options = {});

 private:
  Tensor update(size_t index, const Tensor& value, const Tensor& gradient) const override;

  SGDOptions options_;
  std::vector<Buffer> momentum_buffer_;
  std::vector<Buffer> step_;
};

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  /// Shrinks the parameter itself, as AdamW does, instead of adding to its gradient.
  bool decoupled_weight_decay = false;
};

class Adam : public Optimizer {
 public:
  explicit Adam(Tensors parameters, const AdamOptions& options = {}) : Adam("Adam", std::move(parameters), options) {}

 protected:
  Adam(const std::string& name, Tensors parameters, const AdamOptions& options);

 private:
  Tensor update(size_t index, const Tensor& value, const Tensor& gradient) const override;

  AdamOptions options_;
  std::vector<Buffer> step_;
  std::vector<Buffer> exp_avg_;
  std::vector<Buffer> exp_avg_sq_;
  std::vector<Buffer> max_exp_avg_sq_;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

class AdamW : public Adam {
 public:
  explicit AdamW(Tensors parameters, const AdamWOptions& options = {});
};

}  // namespace brim::optim
