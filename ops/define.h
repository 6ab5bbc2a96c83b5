#pragma once

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "brim/framework/invoke.h"
#include "brim/framework/op.h"
#include "brim/framework/runtime/startup.h"
#include "brim/ops/program.h"

namespace brim::detail {

/// Makes an Op of a plain struct whose members are the attributes. The struct has `name`, `traits` and `infer`, and
/// whichever it needs of `attributes`, `expand`, `view`, `program`, `run`, `prepare`, `capabilities` and `gradient`.
///
/// `run` and `prepare` leave memory to `copy_array`, `fill_array`, `run_program` and the tables of ops/kernels.h, and
/// so serve every device.
template <class Definition>
class DefinedOp : public Op {
 public:
  explicit DefinedOp(Definition definition = {}) : definition_(std::move(definition)) {}
  /// With what `make` returns, which is never moved.
  template <class Make>
  DefinedOp(std::in_place_t /*tag*/, const Make& make) : definition_(make()) {}

  const Definition& definition() const { return definition_; }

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
      return definition_.prepare(inputs, outputs);
    } else if constexpr (has_program) {
      return prepare_program(program_of(*this, inputs), inputs, outputs);
    } else {
      return Op::prepare(inputs, outputs);
    }
  }
  void describe(Arrays inputs, Capabilities& capabilities) const override {
    if constexpr (requires { &Definition::capabilities; }) assign(capabilities, definition_.capabilities(inputs));
  }
  Tensors gradient(const Backward& backward) const override {
    if constexpr (has_gradient) return definition_.gradient(backward);
    return {};
  }
  bool add_gradient(const Tensor& grad, Tensor& total) const override {
    if constexpr (adds_gradient) definition_.add_gradient(grad, total);
    return adds_gradient;
  }

 private:
  static constexpr bool adds_gradient = requires { &Definition::add_gradient; };
  static constexpr bool has_program = requires { &Definition::program; };
  static constexpr bool has_prepare = requires { &Definition::prepare; };
  static constexpr bool has_gradient = requires { &Definition::gradient; };

  /// A template, so that only operators that have capabilities need their header.
  template <class T>
  static void assign(T& target, T value) {
    target = std::move(value);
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

/// The `expand` of an operator that only the CPU has a kernel for.
template <class Definition>
std::optional<Tensors> through_cpu(const Definition& definition, std::span<const Tensor> inputs) {
  const Device device = inputs[0].device();
  if (device.is_cpu()) return {};
  Tensors moved;
  for (const Tensor& input : inputs) moved.push_back(input.to(Device()));
  Tensors results = call_all(definition, moved);
  for (Tensor& result : results) result = result.to(device);
  return results;
}

/// Converts to each member of an aggregate in turn, through its bases and nested structs, and counts them.
struct MemberCounter {
  size_t* count;

  template <class T>
    requires(!std::is_aggregate_v<T> || std::is_empty_v<T>)
  operator T() const {
    *count += std::is_empty_v<T> ? 0 : 1;
    return T{};
  }
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
template <class Definition, class... Counters>
void count_members(MemberCounter next, Counters... counters) {
  if constexpr (requires { Definition{counters..., next}; }) {
    count_members<Definition>(next, counters..., next);
  } else {
    static_cast<void>(Definition{counters...});
  }
}
#pragma GCC diagnostic pop

/// Throws unless the attributes name each of so many members once.
void check_attributes_cover(const Op& op, size_t members);

/// The operator with its default attributes. A mistake in its definition does not compile, or throws.
template <class Definition, class Wrapper = DefinedOp<Definition>>
std::shared_ptr<const Op> checked_prototype() {
  static_assert(std::is_aggregate_v<Definition>,
                "an operator is a plain struct, with no constructor or private member");
  static_assert(
      requires { &Definition::gradient; } == Definition::traits.has_gradient,
      "an operator has one function named `gradient`, or else `.has_gradient = false` in its traits");
  static_assert(
      requires { &Definition::expand; } || requires { &Definition::view; } || requires { &Definition::program; } ||
          requires { &Definition::run; } || requires { &Definition::prepare; },
      "an operator computes with `run`, `prepare`, `program`, `view` or `expand`");
  const auto prototype = std::make_shared<Wrapper>();
  size_t members = 0;
  count_members<Definition>(MemberCounter{&members});
  check_attributes_cover(*prototype, members);
  return prototype;
}

/// `BRIM_AT_STARTUP { register_ops<Reshape, Transpose>(); }`
template <class... Definitions>
void register_ops() {
  (register_op(checked_prototype<Definitions>()), ...);
}

}  // namespace brim::detail
