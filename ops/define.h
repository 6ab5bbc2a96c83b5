#pragma once

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "brim/framework/invoke.h"
#include "brim/framework/op.h"
#include "brim/ops/program.h"

namespace brim::detail {

inline bool all_on_cpu(Arrays arrays) {
  return std::all_of(arrays.begin(), arrays.end(), [](const Array* array) { return array->device.is_cpu(); });
}

/// Makes an Op of a plain struct whose members are the attributes. The struct has `name`, `traits` and `infer`, and
/// whichever it needs of `attributes`, `expand`, `view`, `program`, `run`, `prepare`, `role` and `gradient`.
///
/// A `run` or `prepare` is given CPU arrays only, unless the struct sets `runs_on_any_device`. It may do that if it
/// picks a kernel by device, or leaves all memory to `copy_array`, `fill_array` and `run_program`.
template <class Definition>
class DefinedOp final : public Op {
 public:
  explicit DefinedOp(Definition definition = {}) : definition_(std::move(definition)) {}
  /// With what `make` returns, which is never moved.
  template <class Make>
  DefinedOp(std::in_place_t /*tag*/, const Make& make) : definition_(make()) {}

  std::string_view name() const override { return definition_.name; }
  Traits traits() const override { return definition_.traits; }
  std::shared_ptr<Op> clone() const override { return std::make_shared<DefinedOp>(definition_); }
  Outputs infer(Arrays inputs) const override { return definition_.infer(inputs); }
  bool is_differentiable() const override { return has_gradient; }

  Attributes attributes() override {
    if constexpr (requires { &Definition::attributes; }) return definition_.attributes();
    return {};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const override {
    if constexpr (requires { &Definition::expand; }) return definition_.expand(inputs);
    return {};
  }
  std::optional<int64_t> view(const Array& input, Array& output) const override {
    if constexpr (requires { &Definition::view; }) return definition_.view(input, output);
    return {};
  }
  bool program(Arrays inputs, Program& program) const override {
    if constexpr (has_program) definition_.program(inputs, program);
    return has_program;
  }
  void run(Arrays inputs, Arrays outputs) const override {
    if constexpr (requires { &Definition::run; }) {
      require_kernel(inputs, outputs);
      definition_.run(inputs, outputs);
    } else if constexpr (has_program) {
      run_program(program_of(*this, inputs), inputs, outputs);
    } else if constexpr (has_prepare) {
      prepare(inputs, outputs)(inputs, outputs);
    } else {
      Op::run(inputs, outputs);
    }
  }
  Kernel prepare(Arrays inputs, Arrays outputs) const override {
    if constexpr (has_prepare) {
      require_kernel(inputs, outputs);
      return definition_.prepare(inputs, outputs);
    } else if constexpr (has_program) {
      return prepare_program(program_of(*this, inputs), inputs, outputs);
    } else {
      return Op::prepare(inputs, outputs);
    }
  }
  std::any role(Arrays inputs) const override {
    if constexpr (requires { &Definition::role; }) return definition_.role(inputs);
    return {};
  }
  Tensors gradient(const Backward& backward) const override {
    if constexpr (has_gradient) return definition_.gradient(backward);
    return {};
  }

 private:
  static constexpr bool has_program = requires { &Definition::program; };
  static constexpr bool has_prepare = requires { &Definition::prepare; };
  static constexpr bool has_gradient = requires { &Definition::gradient; };
  static constexpr bool runs_on_any_device = requires { requires Definition::runs_on_any_device; };

  void require_kernel(Arrays inputs, Arrays outputs) const {
    if (!runs_on_any_device && !(all_on_cpu(inputs) && all_on_cpu(outputs))) Op::run(inputs, outputs);
  }

  Definition definition_;
};

/// All outputs of one call.
template <class Definition>
Tensors call_all(Definition definition, std::span<const Tensor> inputs) {
  return invoke(DefinedOp<Definition>(std::move(definition)), inputs);
}

/// The first output of one call: `call(Transpose{axes}, {x})`.
template <class Definition>
Tensor call(Definition definition, std::initializer_list<Tensor> inputs) {
  return std::move(call_all(std::move(definition), {inputs.begin(), inputs.size()})[0]);
}

/// `const bool registered = register_ops<Reshape, Transpose>();`
template <class... Definitions>
bool register_ops() {
  (register_op(std::make_shared<DefinedOp<Definitions>>()), ...);
  return true;
}

}  // namespace brim::detail
