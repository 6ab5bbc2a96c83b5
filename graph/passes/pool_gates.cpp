// The gradient of a ReLU before a max pool passes where the ReLU's result is positive. Only the maxima get a gradient,
// so the gate can be applied to them, before it is spread out: on less data, and without keeping the pool's input.

#include "brim/graph/passes/rewriter.h"

namespace brim::detail {
namespace {

/// True if the program gives its second input, or zero, as its first input decides.
bool is_gate(const Program& program) {
  if (program.results().size() != 1 || program.reduces()) return false;
  const auto& code = program.code();
  const auto uncast = [&](int i) -> const Instruction& {
    while (code[i].opcode == Opcode::cast && is_floating(code[i].dtype)) i = code[i].operands[0];
    return code[i];
  };
  const auto is_passed = [](const Instruction& step) { return step.opcode == Opcode::load && step.input == 1; };
  const auto is_zero = [](const Instruction& step) { return step.opcode == Opcode::constant && step.constant == 0; };
  const Instruction& choice = uncast(program.results()[0].value);
  if (choice.opcode != Opcode::where || !is_zero(uncast(choice.operands[1])) ||
      !is_passed(uncast(choice.operands[2]))) {
    return false;
  }
  return std::ranges::all_of(code[choice.operands[0]].operands, [&](int i) {
    return i < 0 || (uncast(i).opcode <= Opcode::constant && !is_passed(uncast(i)));
  });
}

}  // namespace

void gate_before_pools(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    if (node.inputs.size() != 2) return Tensors();
    const Node* spread = graph.sole_producer(node.inputs[1]);
    if (!graph.capabilities(spread).max_pool_gradient || !is_gate(program_of(*node.op, graph.layouts(node.inputs)))) {
      return Tensors();
    }
    const Node* pool = graph.producer(spread->inputs[1]);
    if (!graph.capabilities(pool).max_pool || pool->inputs[0] != node.inputs[0]) return Tensors();
    const Tensor gated = invoke(*node.op, graph.tensors({pool->outputs[0], spread->inputs[0]}))[0];
    return invoke(*spread->op, Tensors{gated, graph.tensor(spread->inputs[1])});
  });
}

}  // namespace brim::detail
