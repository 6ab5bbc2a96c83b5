#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "brim/framework/array.h"
#include "brim/framework/attribute.h"
#include "brim/framework/tensor.h"

namespace brim::detail {

class Program;
struct Capabilities;

/// What a gradient rule reads. The tape keeps nothing else.
struct Keeps {
  // One bit for each position. The last stands for all that follow.
  uint32_t input_bits = 0;
  uint32_t output_bits = 0;
  /// Inputs 0 and 1 are each read only for the gradient of the other, as in a product.
  bool crosswise = false;

  static const Keeps nothing, inputs, outputs, everything, other_factor;
  static constexpr Keeps input(size_t i) { return {.input_bits = bit(i)}; }
  static constexpr Keeps output(size_t i) { return {.output_bits = bit(i)}; }
  constexpr Keeps operator|(Keeps other) const {
    return {input_bits | other.input_bits, output_bits | other.output_bits, crosswise || other.crosswise};
  }

  constexpr bool has_input(size_t i) const { return (input_bits & bit(i)) != 0; }
  constexpr bool has_output(size_t i) const { return (output_bits & bit(i)) != 0; }
  static constexpr uint32_t bit(size_t i) { return 1U << std::min<size_t>(i, 31); }
};

inline constexpr Keeps Keeps::nothing{};
inline constexpr Keeps Keeps::inputs{.input_bits = ~0U};
inline constexpr Keeps Keeps::outputs{.output_bits = ~0U};
inline constexpr Keeps Keeps::everything = Keeps::inputs | Keeps::outputs;
inline constexpr Keeps Keeps::other_factor{.crosswise = true};

/// What the tape and the passes need to know about an operator.
struct Traits {
  static constexpr int unlimited = 1 << 30;

  int min_inputs = 1;
  int max_inputs = min_inputs;
  Keeps keeps = Keeps::nothing;
  bool has_gradient = true;
  /// The tape sums each gradient back to the shape of its input.
  bool broadcasts = false;
  /// Its result depends on its input's shape and not on its data.
  bool reads_only_sizes = false;
  /// A Shape attribute that `invoke` by name also takes as one more input, an integer tensor.
  std::string_view attribute_input = {};
  /// How many members are not attributes. A file loses those, and passes take calls that differ in them for equal.
  size_t unsaved_members = 0;
  /// Its result is a size that only a run can tell, so a graph is planned anew from there.
  bool gives_size_from_data = false;
  /// A loop or a branch. Its inputs may be on several devices.
  bool holds_graphs = false;
};

/// What a gradient rule is given.
class Backward {
 public:
  struct Input {
    Tensor value;  // defined if it was kept, or if it is symbolic and so costs nothing
    Ints sizes;
    DType dtype = float32;
    bool needed = false;
  };

  Backward(std::span<const Input> inputs, std::span<const Tensor> outputs, std::span<const Tensor> grads)
      : inputs_(inputs), outputs_(outputs), grads_(grads) {}

  /// The gradient of an output. Undefined for an output, of several, that led nowhere.
  const Tensor& grad(int output = 0) const { return grads_[output]; }
  const Tensor& input(int i = 0) const { return inputs_[i].value; }
  const Tensor& output(int i = 0) const { return outputs_[i]; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool needs(int i) const { return i < input_count() && inputs_[i].needed; }
  Shape shape(int i = 0) const { return input(i).defined() ? input(i).shape() : Shape(inputs_[i].sizes); }
  DType dtype(int i = 0) const { return inputs_[i].dtype; }

 private:
  std::span<const Input> inputs_;
  std::span<const Tensor> outputs_;
  std::span<const Tensor> grads_;
};

using Outputs = SmallVector<Array, 2>;
/// A kernel that is set up for one layout of its arguments. Any number of threads may call it at once.
using Kernel = std::function<void(Arrays inputs, Arrays outputs)>;

/// An operator together with its attributes. `ops/define.h` makes one from a plain struct.
///
/// To compute, an operator is asked in turn for an expansion, a view, and a kernel.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  virtual Traits traits() const = 0;
  virtual std::shared_ptr<Op> clone() const = 0;
  virtual Attributes attributes() { return {}; }

  /// Checks the inputs and attributes, and gives each output's dtype, sizes and dense layout. Sizes may be `any_size`.
  virtual Outputs infer(Arrays inputs) const = 0;

  /// The same computation in simpler operators, for inputs whose sizes are known.
  virtual std::optional<Tensors> expand(std::span<const Tensor> /*inputs*/) const { return {}; }
  /// If the output can share the input's memory: sets its strides, and returns its offset in elements.
  virtual std::optional<int64_t> view(const Array& /*input*/, Array& /*output*/) const { return {}; }
  /// If the operator is a program of the elementwise engine: writes that program and returns true.
  virtual bool program(Arrays /*inputs*/, Program& /*program*/) const { return false; }
  virtual void run(Arrays inputs, Arrays outputs) const;
  /// Does once what `run` would repeat. The arrays have no data yet, and this operator outlives the kernel.
  virtual Kernel prepare(Arrays inputs, Arrays outputs) const;

  /// Sets what else a pass may rely on. Most operators leave it empty.
  virtual void describe(Arrays /*inputs*/, Capabilities& /*capabilities*/) const {}

  virtual bool is_differentiable() const { return false; }
  /// The gradient of each input that needs one, written in operators. Undefined stands for zero.
  virtual Tensors gradient(const Backward& /*backward*/) const { return {}; }

  /// For an operator that takes a part of its one input: adds the gradient into that part of `total`, the sum of what
  /// has come for the input so far, and returns true. A loop over rows would otherwise cost their number squared.
  virtual bool add_gradient(const Tensor& /*grad*/, Tensor& /*total*/) const { return false; }

  /// The attributes, for reading.
  Attributes read_attributes() const { return const_cast<Op*>(this)->attributes(); }
};

/// Every Dim among the attributes, in their order.
SmallVector<Dim*, 16> dims_of(const Attributes& attributes);

/// The graphs among the attributes.
SmallVector<Subgraph*, 2> bodies_of(const Op& op);

/// `op.infer`, after checking the number of inputs and their devices.
Outputs infer_checked(const Op& op, Arrays inputs);

[[noreturn]] void fail_for_kernel(std::string_view name, Device device);

/// The device of a call. A 0-d CPU tensor goes along with any.
Device common_device(std::string_view op, Arrays inputs);

}  // namespace brim::detail
