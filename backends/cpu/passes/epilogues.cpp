// Has a convolution do what follows it while its results are still in registers: arithmetic with a number for each
// channel, such as batch norm in eval mode, then a sum, then a ReLU. Each step is done as eager code does it. Scaling
// the weights instead would change infinities and exact results.
//
//   conv(x) -> * scale -> + shift -> + residual -> relu      becomes one `TiledConvolution`
//
// It matches the `TiledConvolution`s that the pass `convolutions` made, linear layers among them, if nothing else reads
// their result. Scale and shift must be invariant. `Epilogue` in matmul/panel.h does the work.
//
// Any other activation may be several nodes, so a second pass takes it once `fusion` has made one program of them.

#include <cmath>

#include "brim/backends/cpu/passes/convolved.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

/// The addend in the shape of the convolution's output, or undefined if no view gives that. `seen` is the output as the
/// sum sees it. For a linear layer that may be (batch, length, features), where the output is (1, features, 1, rows).
Tensor shaped_as_output(const Tensor& addend, const Array& seen, const Array& output) {
  const Ints strides = broadcast_strides(array_of(addend), seen.sizes);
  const int64_t channels = output.sizes[1];
  if (seen.sizes == output.sizes && seen.strides == output.strides) {
    if (strides[1] != 1 && channels > 1) return {};
    return addend.sizes() == seen.sizes ? addend : broadcast_to(addend, seen.sizes);
  }
  // A line is computed as an image of one row.
  if (seen.rank() == 3 && output.sizes == Ints{seen.sizes[0], seen.sizes[1], 1, seen.sizes[2]} &&
      seen.strides[1] == 1 && strides[1] == 1 && channels > 1) {
    return expand_dims(broadcast_to(addend, seen.sizes), 2);
  }
  // What is left is a matrix product, whose rows may have been reshaped.
  const Ints row_major = axis_range(0, seen.rank());
  if (output.rank() != 4 || seen.rank() == 0 || !is_dense(seen, row_major) || seen.sizes.back() != channels ||
      strides.back() != 1)
    return {};
  if (array_of(addend).count() == channels) return broadcast_to(reshape(addend, {channels, 1, 1}), output.sizes);
  if (addend.sizes() != seen.sizes || !is_dense(array_of(addend), row_major)) return {};
  return transpose(reshape(addend, {output.sizes[0], output.sizes[2], output.sizes[3], channels}), {0, 3, 1, 2});
}

/// Has the convolution behind `id` add `addend`, or apply a ReLU if that is `no_value`. Undefined if it cannot.
Tensor fuse(Rewriter& graph, ValueId id, ValueId addend) {
  std::optional<Convolved> found = convolution_behind(graph, id);
  if (!found || found->op.has_relu) return {};
  auto& [op, node, viewed] = *found;
  Tensors inputs = graph.tensors(node->inputs);
  if (addend == no_value) {
    op.has_relu = true;
  } else {
    const Tensor shaped = shaped_as_output(graph.tensor(addend), graph.layout(id), graph.layout(node->outputs[0]));
    if (op.has_addend || !shaped.defined()) return {};
    const Ints& strides = array_of(shaped).strides;
    const bool is_bias = !op.has_bias && op.steps.empty() && graph.layout(addend).count() == op.channels &&
                         strides[1] == 1 && shaped.dtype() == float32;
    (is_bias ? op.has_bias : op.has_addend) = true;
    inputs.push_back(is_bias ? flatten(graph.tensor(addend)) : shaped);
  }
  return found->computed_from(inputs);
}

/// True if `operand` varies only along the axis of `seen` that holds the output's channels.
bool is_per_channel(const Array& operand, const Array& seen, int64_t channels) {
  if (operand.count() == 1) return true;
  const auto axis = std::ranges::find(operand.sizes, channels) - operand.sizes.end() + seen.rank();
  return operand.count() == channels && axis < seen.rank() && seen.strides[axis] == 1;
}

struct Step {
  Opcode opcode;
  Tensor operand;
};

/// Empty unless the program only adds, subtracts, multiplies and divides its input `x`, in float32, by its other
/// inputs. If `x` is bfloat16, it may also round to that, and must do so last.
std::vector<Step> steps_of(const Program& program, const Tensors& inputs, int x) {
  const DType stored = inputs[x].dtype();
  std::vector<Step> steps;
  Tensors operands;  // for each instruction; undefined if it depends on `x`
  int latest = -1;   // the last of those that do
  const auto negate = [&] { steps.push_back({Opcode::multiply, scalar_tensor(-1, float32)}); };
  for (const auto& [opcode, dtype, input, from, constant] : program.code()) {
    if (opcode == Opcode::constant || (opcode == Opcode::load && input != x)) {
      operands.push_back(opcode == Opcode::load ? inputs[input] : scalar_tensor(constant, dtype));
      continue;
    }
    if (opcode == Opcode::cast && operands[from[0]].defined()) {
      operands.push_back(operands[from[0]].astype(dtype));
      continue;
    }
    const bool is_first = from[0] == latest;
    const Tensor other = from[1] < 0 ? Tensor() : operands[from[is_first ? 1 : 0]];
    if ((dtype != float32 && dtype != stored) || (!is_first && from[1] != latest) || (from[1] >= 0 && !other.defined()))
      return {};
    if (opcode == Opcode::cast || (opcode == Opcode::load && latest < 0)) {
      if (dtype == bfloat16) steps.push_back({Opcode::cast, scalar_tensor(0, float32)});
    } else if (opcode == Opcode::negative) {
      negate();
    } else if (opcode == Opcode::subtract) {
      if (!is_first) negate();
      steps.push_back({Opcode::add, is_first ? -other : other});
    } else if (opcode == Opcode::add || opcode == Opcode::multiply || (opcode == Opcode::divide && is_first)) {
      steps.push_back({opcode, other});
    } else {
      return {};
    }
    latest = static_cast<int>(operands.size());
    operands.emplace_back();
  }
  if (program.results()[0].value != latest || program.code()[latest].dtype != stored) return {};
  if (stored == bfloat16) steps.pop_back();  // the store rounds
  return steps;
}

Tensor fuse_steps(Rewriter& graph, const Node& node, const Program& program, int x) {
  std::optional<Convolved> found = convolution_behind(graph, node.inputs[x]);
  const Array& seen = graph.layout(node.inputs[x]);
  if (!found || found->op.has_addend || found->op.has_relu || graph.layout(node.outputs[0]).sizes != seen.sizes)
    return {};
  TiledConvolution& op = found->op;
  for (const ValueId id : node.inputs) {
    if (id != node.inputs[x] && !(graph.is_invariant(id) && is_per_channel(graph.layout(id), seen, op.channels)))
      return {};
  }
  const std::vector<Step> steps = steps_of(program, graph.tensors(node.inputs), x);
  if (steps.empty()) return {};

  Tensors inputs = graph.tensors(found->node->inputs);
  for (const auto& [opcode, operand] : steps) {
    // The kernels' rounding would make a number of some NaNs.
    const Tensor plain = seen.dtype == bfloat16 ? where(isnan(operand), std::nan(""), operand) : operand;
    const Tensor row = broadcast_to(reshape(plain, {-1}), {op.channels});
    if (opcode == Opcode::add && !op.has_bias && op.steps.empty()) {
      op.has_bias = true;
      inputs.push_back(laid_out(row + 0, {0}));  // a sum starts from 0.0, never from -0.0
      continue;
    }
    if (op.steps.empty()) inputs.emplace_back();
    inputs.back() = laid_out(op.steps.empty() ? row : concatenate({inputs.back(), row}), {0});
    op.steps.push_back(opcode);
  }
  return found->computed_from(inputs);
}

Tensor fuse_activation(Rewriter& graph, const Node& node, int x) {
  std::optional<Convolved> found = convolution_behind(graph, node.inputs[x]);
  if (!found || found->op.activation || found->op.algorithm == Algorithm::winograd) return {};
  TiledConvolution& op = found->op;
  const Array& seen = graph.layout(node.inputs[x]);
  const Array& result = graph.layout(node.outputs[0]);
  // The stride of an axis of one element means nothing.
  if (result.sizes != seen.sizes || broadcast_strides(result, seen.sizes) != broadcast_strides(seen, seen.sizes))
    return {};
  // Only one that makes codes of integer sums may change the dtype, or read a residual.
  const bool quantizes = op.is_integer && item_size(result.dtype) == 1;
  if (!quantizes && (result.dtype != seen.dtype || node.inputs.size() > 1)) return {};
  op.activation = Activation::of(program_of(*node.op, graph.layouts(node.inputs)), x);
  if (!op.activation) return {};
  Tensors inputs = graph.tensors(found->node->inputs);
  if (op.activation->has_second) {
    inputs.push_back(shaped_as_output(graph.tensor(node.inputs[1 - x]), seen, graph.layout(found->node->outputs[0])));
    if (std::exchange(op.has_addend, true) || !inputs.back().defined()) return {};
  }
  const auto* fused = definition_if<LaidOutProgram>(node);
  op.activation_name = fused != nullptr ? fused->of : node.op->name();
  return found->computed_from(inputs);
}

Program relu_program(DType dtype) {
  Program relu;
  const Term x = relu.load(0, dtype).cast(float32);
  relu.store(x.with(Opcode::maximum, x.constant(0)).cast(dtype));
  return relu;
}

}  // namespace

void fuse_epilogues(Draft& draft) {
  const std::array relus{relu_program(float32), relu_program(bfloat16)};
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
    const Program program = program_of(*node.op, graph.layouts(node.inputs));
    if (std::ranges::count(relus, program) > 0) return fuse(graph, node.inputs[0], no_value);
    Tensor fused;
    if (program.results().size() != 1 || program.reduces()) return fused;
    for (int i = 0; i < std::ssize(node.inputs) && !fused.defined(); ++i) fused = fuse_steps(graph, node, program, i);
    for (int side = 0; side < 2 && !fused.defined() && graph.is_sum(&node); ++side) {
      if (graph.layout(node.inputs[side]).sizes != graph.layout(node.outputs[0]).sizes) continue;
      fused = fuse(graph, node.inputs[side], node.inputs[1 - side]);
    }
    return fused;
  });
}

void fuse_activations(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    Tensor fused;
    if (node.inputs.size() > 2) return fused;
    for (int i = static_cast<int>(node.inputs.size()); i-- > 0 && !fused.defined();)
      fused = fuse_activation(graph, node, i);
    return fused;
  });
}

}  // namespace brim::detail::cpu
