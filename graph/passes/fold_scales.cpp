// Folds what scales and shifts each channel of a convolution's result, such as batch norm in eval mode, into its weight
// and bias.

#include "brim/framework/tensor_impl.h"
#include "brim/graph/passes/rewriter.h"
#include "brim/ops/cpu/convolution.h"
#include "brim/ops/creation.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

/// If the program computes scale * x + shift of its input `x`: the one that computes scale * x.
std::optional<Program> linear_part(const Program& program, int x) {
  Program linear;
  std::vector<Term> terms;
  std::vector<bool> depends;
  for (const Instruction& step : program.code()) {
    const auto count = std::ranges::count_if(step.operands, [&](int i) { return i >= 0 && depends[i]; });
    depends.push_back(count > 0 || (step.opcode == Opcode::load && step.input == x));
    const bool is_first = count == 1 && depends[step.operands[0]];
    if (count == 1 && (step.opcode == Opcode::add || step.opcode == Opcode::subtract)) {
      const Term kept = terms[step.operands[is_first ? 0 : 1]];
      terms.push_back(step.opcode == Opcode::subtract && !is_first ? -kept : kept);
      continue;
    }
    const bool scales = step.opcode == Opcode::multiply || step.opcode == Opcode::negative ||
                        (step.opcode == Opcode::divide && is_first) ||
                        (step.opcode == Opcode::cast && is_floating(step.dtype));
    if (count > 1 || (count == 1 && !scales)) return {};
    terms.push_back(linear.append(step, terms));
  }
  if (!depends[program.results()[0].value]) return {};
  linear.store(terms[program.results()[0].value]);
  return linear;
}

bool is_per_channel(const Array& array, const Array& response) {
  const int channel_axis = array.rank() - response.rank() + 1;
  return array.count() == 1 || (channel_axis >= 0 && array.count() == array.sizes[channel_axis]);
}

Tensor fold_into(Rewriter& graph, const Node& node, const Program& program, int x) {
  const Node* producer = graph.sole_producer(node.inputs[x]);
  const auto problem = graph.role<cpu::ConvolutionProblem>(producer);
  const Array& response = graph.layout(node.inputs[x]);
  const Array& result = graph.layout(node.outputs[0]);
  if (!problem || problem->unknown != cpu::ConvolutionProblem::response || result.sizes != response.sizes ||
      result.dtype != response.dtype || result.count() == 0) {
    return {};
  }
  if (response.dtype == float16) return {};  // a scaled weight could leave its narrow range
  const auto is_steady = [&](ValueId id) { return graph.is_steady(id); };
  if (!std::all_of(producer->inputs.begin() + 1, producer->inputs.end(), is_steady)) return {};
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (i != x && !(is_steady(node.inputs[i]) && is_per_channel(graph.layout(node.inputs[i]), response))) return {};
  }
  const std::optional<Program> linear = linear_part(program, x);
  if (!linear) return {};

  // Applies a program to a weight or a bias, whose first axis is the channel.
  const auto applied = [&](const Program& body, const Tensor& operand) {
    Shape per_channel(operand.ndim(), 1);
    per_channel[0] = -1;
    Tensors inputs = graph.tensors(node.inputs);
    for (Tensor& input : inputs) input = input.ndim() == 0 ? input : reshape(input, per_channel);
    inputs[x] = operand;
    const Array& layout = array_of(operand);
    return call_all(LaidOutProgram{body, {dense_like("fold", layout, layout.dtype, layout.sizes)}, "fold"}, inputs)[0];
  };
  Tensors inputs = graph.tensors(producer->inputs);
  if (inputs.size() == 2) inputs.push_back(broadcast_zeros({response.sizes[1]}, response.dtype, response.device));
  return invoke(*producer->op, std::array{inputs[0], applied(*linear, inputs[1]), applied(program, inputs[2])})[0];
}

}  // namespace

void fold_scales(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    const Program program = program_of(*node.op, graph.layouts(node.inputs));
    Tensor folded;
    if (program.results().size() != 1 || program.reduces()) return folded;
    for (int x = 0; x < std::ssize(node.inputs) && !folded.defined(); ++x) folded = fold_into(graph, node, program, x);
    return folded;
  });
}

}  // namespace brim::detail
