#pragma once

#include <concepts>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "brim/framework/state/deep_copy.h"
#include "brim/framework/tensor.h"

namespace brim::nn {
class Module;
struct ExportOptions;
}  // namespace brim::nn

namespace brim::detail {
struct ModelFile;
/// What `export_to` writes.
ModelFile trace_model(const nn::Module& module, const Tensors& examples, const nn::ExportOptions& options);
/// Makes `layer` one more handle to the parameters, buffers, children and mode of `owner`.
void share_state(nn::Module& layer, const nn::Module& owner);

/// Gives a weight from the module's other cells. `is_call` is true once in each call of the module.
using WeightRule = std::function<Tensor(const nn::Module& module, bool is_call)>;
/// Makes `find_parameter(name)` give what `rule` computes. An empty rule undoes that.
void set_weight_rule(const nn::Module& module, const std::string& name, WeightRule rule);

/// Marks a module as running on this thread, until it is destroyed.
class ModuleCall {
 public:
  explicit ModuleCall(const nn::Module& module);
  ~ModuleCall();
  ModuleCall(const ModuleCall&) = delete;
  ModuleCall& operator=(const ModuleCall&) = delete;

  const nn::Module& module;
  const ModuleCall* const outer;
  /// What the module's weight rules have given in this call.
  mutable TensorDict weights;

  /// Of the innermost module that is running, within the outermost.
  static std::string running_path();

 private:
  struct Paths;
  mutable std::shared_ptr<Paths> paths_;  // of all its descendants, once one is asked for
};
}  // namespace brim::detail

namespace brim::nn {

/// Items with their dotted paths, in the order in which they were added.
template <class T>
using Named = std::vector<std::pair<std::string, T>>;

struct ExportOptions {
  /// By default "input", or "input0", "input1", ...
  std::vector<std::string> input_names;
  /// By default "output", or "output0", "output1", ...
  std::vector<std::string> output_names;
};

/// What `load_state_dict` could not pair up.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// May change the inputs.
using ForwardPreHook = std::function<void(const Module& module, Tensors& inputs)>;
/// May change the outputs.
using ForwardHook = std::function<void(const Module& module, const Tensors& inputs, Tensors& outputs)>;

/// A function with state. A module is a handle: its copies share their parameters, buffers, children and mode.
///
///     struct Block : nn::Module {
///       nn::Linear fc = add_module("fc", nn::Linear(4, 8));
///       Parameter scale = add_parameter("scale", ones({8}));
///       Tensor forward(const Tensor& x) const override { return fc(x) * scale; }
///     };
///
/// `block.fc = nn::Linear(4, 2)` and `block.set_module("fc", ...)` both replace the child, in every copy of `block`.
/// Any number of threads may call a module at once, as long as none changes its structure or mode.
class Module {
 public:
  virtual ~Module() = default;

  // Override one of these two, and call the module itself: that is what `hybridize` acts on.
  virtual Tensor forward(const Tensor& x) const;
  virtual Tensors forward_many(const Tensors& inputs) const;

  Tensor operator()(const Tensor& x) const;
  Tensors operator()(const Tensors& inputs) const;

  /// Keeps a copy of the handle as a child, and returns the handle to keep as a member.
  template <std::derived_from<Module> M>
    requires std::copy_constructible<M>
  M add_module(const std::string& name, const M& child) const {
    require_whole(child, typeid(M));
    add_module(name, std::make_shared<M>(child));
    M member = child;
    link_child(name, member, copier<M>(), cloner<M>());
    return member;
  }
  void add_module(const std::string& name, std::shared_ptr<Module> child) const;
  // A cell keeps its identity, which is how weights are tied. Any other tensor becomes the value of a new cell.
  Parameter add_parameter(const std::string& name, const Tensor& value) const;
  /// A buffer that is not `persistent` stays out of `state_dict`.
  Buffer add_buffer(const std::string& name, const Tensor& value, bool persistent = true) const;

  // Each takes the place of one of this module's own members: `b.set_parameter("weight", a.weight())`.
  void set_parameter(const std::string& name, const Tensor& value) const;
  void set_buffer(const std::string& name, const Tensor& value) const;
  /// A child that is also a member of the class can give way only to another of its type.
  void set_module(const std::string& name, std::shared_ptr<Module> child) const;
  template <std::derived_from<Module> M>
    requires std::copy_constructible<M>
  void set_module(const std::string& name, const M& child) const {
    require_whole(child, typeid(M));
    child.note_cloner(cloner<M>());
    set_module(name, std::make_shared<M>(child));
  }
  /// Drops the parameter, buffer or child of that name.
  void remove(const std::string& name) const;

  // One of this module's own cells; undefined if there is none of that name.
  Parameter find_parameter(std::string_view name) const;
  Buffer find_buffer(std::string_view name) const;

  // These include all descendants, and list a tied cell once.
  Tensors parameters() const;
  Tensors buffers() const;
  Named<Parameter> named_parameters() const;
  Named<Buffer> named_buffers() const;
  const Named<std::shared_ptr<Module>>& named_children() const;

  /// The cells behind `state_dict`, in their order.
  Named<Tensor> named_state() const;
  /// The present values, which further training leaves alone. A tied cell appears under each of its names.
  TensorDict state_dict() const;
  /// Assigns to the existing cells, or throws and changes nothing. Unless `strict`, it reports the keys that have no
  /// partner instead of refusing them.
  IncompatibleKeys load_state_dict(const TensorDict& state, bool strict = true) const;

  bool training() const;
  void train(bool mode = true) const;
  /// The same for this module alone.
  void set_training(bool mode) const;
  void eval() const { train(false); }

  /// Converts the floating and complex cells, and their gradients.
  void to(DType dtype) const;
  void to(Device device) const;
  void requires_grad_(bool required = true) const;
  void zero_grad(bool set_to_none = true) const;

  // Each runs at every call of this module. Inside another module's graph, it runs as that is traced.
  HookHandle register_forward_pre_hook(ForwardPreHook hook) const;
  HookHandle register_forward_hook(ForwardHook hook) const;

  /// Makes later calls run as a graph. With `exact` they equal eager calls bit for bit.
  void hybridize(bool active = true, bool exact = false) const;

  /// Saves the eval-mode graph and its weights, for `load`. The examples fix ranks and dtypes, not sizes.
  void export_to(const std::string& path, const Tensor& example, const ExportOptions& options = {}) const;
  void export_to(const std::string& path, const Tensors& examples, const ExportOptions& options = {}) const;

  /// For printing. By default the name of the class.
  virtual std::string type_name() const;
  /// For printing: what stands between the brackets.
  virtual std::string extra_repr() const { return ""; }

 protected:
  Module();
  // Protected, because a copy made as a plain Module would lose its `forward`.
  Module(const Module& other);
  Module(Module&& other) noexcept;
  Module& operator=(const Module& other);
  Module& operator=(Module&& other);  // NOLINT(performance-noexcept-move-constructor): it refuses a cycle

  /// A parameter, a buffer or a child.
  bool has_member(const std::string& name) const;

  /// The names that `export_to` uses where it is given none.
  virtual ExportOptions default_export_options() const { return {}; }

 private:
  struct State;
  friend class detail::ModuleCall;
  friend void detail::share_state(Module& layer, const Module& owner);
  friend void detail::set_weight_rule(const Module& module, const std::string& name, detail::WeightRule rule);
  friend detail::ModelFile detail::trace_model(const nn::Module&, const Tensors&, const nn::ExportOptions&);
  /// The part of `check_consistency` that compares a module in eval mode with its file.
  friend void check_export(const Module& module, const Tensors& examples);

  using Copier = void (*)(void* handle, const void* value);
  template <class M>
  static Copier copier() {
    if constexpr (std::is_copy_assignable_v<M>) {
      return [](void* handle, const void* value) {
        *static_cast<M*>(static_cast<Module*>(handle)) = *static_cast<const M*>(static_cast<const Module*>(value));
      };
    } else {
      return nullptr;
    }
  }
  using Cloner = std::shared_ptr<Module> (*)(const Module&);
  template <class M>
  static Cloner cloner() {
    return [](const Module& other) -> std::shared_ptr<Module> {
      return std::make_shared<M>(static_cast<const M&>(other));
    };
  }
  void note_cloner(Cloner clone) const;
  void link_child(const std::string& name, Module& member, Copier copy, Cloner clone) const;
  Tensors call_unhooked(const Tensors& inputs) const;
  void take_state(const Module& other, bool is_move);

  static void require_whole(const Module& child, const std::type_info& static_type);
  /// Visits this module and then its descendants, each with the prefix of its names.
  void walk(const std::function<void(const std::string&, State&)>& visit, const std::string& prefix = "") const;
  /// Parameters and buffers, a tied one under each of its names.
  Named<Tensor> all_cells(bool persistent_only = false) const;
  void convert_cells(const std::function<Tensor(const Tensor&)>& convert) const;

  std::shared_ptr<State> state_;
  detail::MemberLink link_;
  uint64_t serial_;  // of this handle, and not of its copies
};

/// A module with cells, children and settings of its own. What was tied within `module` is tied within the copy.
template <std::derived_from<Module> M>
  requires std::copy_constructible<M>
M deep_copy(const M& module) {
  const detail::DeepCopy scope;
  return module;
}

/// A table of the layers in the order in which they finish in a call on `examples`: their shapes and their counts of
/// parameters. It changes no state.
std::string summary(const Module& module, const Tensors& examples);

void check_export(const Module& module, const Tensors& examples);

std::string to_string(const Module& module);
std::ostream& operator<<(std::ostream& stream, const Module& module);

}  // namespace brim::nn
