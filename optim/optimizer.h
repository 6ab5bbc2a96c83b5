#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "brim/framework/state/setting.h"
#include "brim/framework/util/fields.h"
#include "brim/nn/module.h"

namespace brim::optim {

namespace lr_scheduler {
class LRScheduler;
}

/// Updates groups of parameters from their gradients. Copies of an optimizer share all its state. What changes from
/// step to step lives in cells, so `step` can be part of a hybridized function.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Skips the parameters that have no gradient.
  void step() const;
  /// Calls `closure` first, which computes the gradients, and returns its result. LBFGS calls it several times.
  virtual Tensor step(const std::function<Tensor()>& closure) const;
  void zero_grad(bool set_to_none = true) const;

  /// Those of all groups.
  Tensors parameters() const;
  size_t group_count() const;
  /// A group's learning rate, a 0-d float64 cell: `lr().assign(1e-4)` needs no new trace.
  Buffer lr(size_t group = 0) const;

  /// The cell through which a schedule sets a group's momentum, or its first beta. Undefined unless one does.
  Buffer scheduled_momentum(size_t group = 0) const;

  /// The cells behind `state_dict`.
  nn::Named<Tensor> named_state() const;
  /// PyTorch's nested keys, joined by dots: "param_groups.0.lr", "state.3.exp_avg".
  TensorDict state_dict() const;
  void load_state_dict(const TensorDict& state) const;

  // These three reach a group's options by name, for checkpoints and Python. `OptimizerWith` implements them.
  using FieldVisitor = std::function<void(const detail::Fields&)>;
  /// The field `lr` is not set, since a trace has no value for it.
  virtual void read_options(size_t /*group*/, const FieldVisitor& /*read*/) const {}
  /// Checks an edited copy, which only the result puts in place.
  virtual std::function<void()> edit_options(size_t /*group*/, const FieldVisitor& /*edit*/) const {
    return [] {};
  }
  virtual void add_edited_group(const Tensors& /*parameters*/, const FieldVisitor& /*edit*/) const {}

 protected:
  /// A parameter and the cells that the optimizer keeps for it.
  struct Slot {
    Tensor parameter;
    size_t group;
    nn::Named<Buffer> state;
    Buffer step;

    const Buffer& operator[](std::string_view name) const;
  };

  explicit Optimizer(std::string name);
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  const std::string& name() const;
  void add_group(const Tensors& parameters, double lr) const;
  // These two leave alone the cells that are there already.
  /// Gives each parameter of a group a cell of its shape. Half parameters get float32, in which small updates survive.
  void add_state(size_t group, const std::string& name, double initial = 0) const;
  /// Gives each parameter of a group a `step`, a 0-d float64 zero.
  void add_counter(size_t group) const;
  /// A cell for all the parameters together. The first call makes it, with the value `initial`.
  Buffer shared_state(const std::string& name, const Tensor& initial = {}) const;

  /// A momentum and 1 less it, to scale `value` with: the scheduled one, or else `fixed`.
  std::pair<Operand, Operand> momentum_for(const Slot& slot, const Tensor& value, double fixed) const;
  /// The group's learning rate, to scale `value` with.
  Tensor lr_for(const Slot& slot, const Tensor& value) const;

  /// The next value of a parameter. Runs with the tape off, on tensors of at least float32.
  virtual Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const = 0;

 private:
  struct State;
  friend class lr_scheduler::LRScheduler;

  /// The rate that a group had when it met its first schedule. One that was added after that has the rate it came with.
  double initial_lr(size_t group) const;
  void meet_schedule() const;
  void schedule_momentum() const;

  static void match_state_to_parameter(const Slot& slot);

  std::shared_ptr<State> state_;
};

/// An optimizer whose groups each have an `Options`, a plain struct with `lr` and `==`.
template <class Options>
class OptimizerWith : public Optimizer {
 public:
  void add_param_group(const Tensors& parameters, const Options& options) const {
    validate(options);
    add_group(parameters, options.lr);
    options_->emplace_back();
    set_options(group_count() - 1, options);
  }

  /// With the present learning rate.
  Options options(size_t group = 0) const {
    const auto rate = lr(group).template item<double>();
    Options result = fixed_options(group);
    result.lr = rate;
    return result;
  }

  /// A change to any option but `lr` makes a hybridized step trace again.
  void set_options(size_t group, Options options) const {
    validate(options);
    lr(group).assign(std::exchange(options.lr, 0));
    add_cells(group, options);
    (*options_)[group].set(options);
  }

  void read_options(size_t group, const FieldVisitor& read) const final {
    Options copy = fixed_options(group);
    read(detail::fields_of(copy));
  }
  std::function<void()> edit_options(size_t group, const FieldVisitor& edit) const final {
    Options copy = options(group);
    edit(detail::fields_of(copy));
    validate(copy);
    return [this, group, copy] { set_options(group, copy); };
  }
  void add_edited_group(const Tensors& parameters, const FieldVisitor& edit) const final {
    Options defaults{};
    edit(detail::fields_of(defaults));
    add_param_group(parameters, defaults);
  }

 protected:
  using Optimizer::Optimizer;

  /// All but `lr`.
  const Options& fixed_options(size_t group) const { return (*options_)[group].get(); }

  virtual void validate(const Options& options) const = 0;
  virtual void add_cells(size_t group, const Options& options) const = 0;

 private:
  std::shared_ptr<std::vector<Setting<Options>>> options_ = std::make_shared<std::vector<Setting<Options>>>();
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;

  bool operator==(const SGDOptions&) const = default;
};

class SGD : public OptimizerWith<SGDOptions> {
 public:
  explicit SGD(const Tensors& parameters, const SGDOptions& options = {});

 private:
  void validate(const SGDOptions& options) const final;
  void add_cells(size_t group, const SGDOptions& options) const final;
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const override;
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

  bool operator==(const AdamOptions&) const = default;
};

class Adam : public OptimizerWith<AdamOptions> {
 public:
  explicit Adam(const Tensors& parameters, const AdamOptions& options = {}) : Adam("Adam", parameters, options) {}

 protected:
  Adam(std::string name, const Tensors& parameters, const AdamOptions& options);

 private:
  void validate(const AdamOptions& options) const final;
  void add_cells(size_t group, const AdamOptions& options) const final;
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const override;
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
  explicit AdamW(const Tensors& parameters, const AdamWOptions& options = {});

  void add_param_group(const Tensors& parameters, const AdamWOptions& options) const;
};

}  // namespace brim::optim
