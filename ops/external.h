#pragma once

#include "brim/framework/error.h"
#include "brim/ops/define.h"

namespace brim::detail {

/// Runs a CPU kernel on row-major copies of those arguments that are not row-major already.
void run_row_major(std::string_view op, Arrays inputs, Arrays outputs, const Kernel& kernel);

/// An operator from outside the library. It need not think of strides, devices, or what the tape keeps.
template <class Definition>
class ExternalOp final : public DefinedOp<Definition> {
  using Base = DefinedOp<Definition>;
  static_assert(
      !requires { &Definition::prepare; } && !requires { &Definition::view; },
      "an operator of your own computes with `run`, `program` or `expand`");

 public:
  using Base::Base;

  std::shared_ptr<Op> clone() const override { return std::make_shared<ExternalOp>(this->definition()); }

  Traits traits() const override {
    Traits traits = Base::traits();
    if (traits.keeps.input_bits == 0 && traits.keeps.output_bits == 0) traits.keeps = Keeps::everything;
    return traits;
  }

  Outputs infer(Arrays inputs) const override {
    Outputs outputs = Base::infer(inputs);
    if (outputs.empty()) throw Error(std::string(this->name()) + ": infer must give at least one output");
    const Device device = common_device(this->name(), inputs);
    for (Array& output : outputs) output = dense_array(this->name(), output.dtype, device, output.sizes);
    return outputs;
  }

  Tensors gradient(const Backward& backward) const override {
    Tensors grads = Base::gradient(backward);
    if (std::ssize(grads) == backward.input_count()) return grads;
    throw Error(std::string(this->name()) +
                ": the gradient must have an entry for each input; an undefined one is zero");
  }

  void run(Arrays inputs, Arrays outputs) const override {
    if constexpr (requires { &Definition::run; }) {
      run_row_major(this->name(), inputs, outputs, [this](Arrays in, Arrays out) { Base::run(in, out); });
    } else {
      Base::run(inputs, outputs);
    }
  }
};

}  // namespace brim::detail
