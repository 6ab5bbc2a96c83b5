// Drops the nodes that change nothing. Operators on small constants were folded when the graph was specialised.

#include "brim/graph/passes/rewriter.h"

namespace brim::detail {
namespace {

bool lie_alike(const Array& a, const Array& b) {
  if (a.dtype != b.dtype || a.device != b.device || a.sizes != b.sizes) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

/// The input that a chain of views comes back to, such as a transpose of a transpose.
ValueId unchanged_source(const Rewriter& graph, const Node& last) {
  constexpr int longest_chain = 4;
  const Node* node = &last;
  for (int i = 0; i < longest_chain && node != nullptr && !node->inputs.empty(); ++i) {
    Array output = graph.layout(node->outputs[0]);
    if (node->op->view(graph.layout(node->inputs[0]), output) != 0) break;
    if (lie_alike(graph.layout(node->inputs[0]), graph.layout(last.outputs[0]))) return node->inputs[0];
    node = graph.producer(node->inputs[0]);
  }
  return no_value;
}

/// The other operand of a real product with 1. A sum with 0 stays, because it turns -0.0 into 0.0.
ValueId unscaled_source(const Rewriter& graph, const Node& node) {
  const Program program = program_of(*node.op, graph.layouts(node.inputs));
  const auto& code = program.code();
  if (code.size() != 3 || node.inputs.size() != 2 || program.reduces() || is_complex(code[2].dtype)) return no_value;
  for (const int side : {1, 0}) {
    if (code[2].opcode != Opcode::multiply && (code[2].opcode != Opcode::divide || side == 0)) break;
    const ValueId other = node.inputs[code[code[2].operands[1 - side]].input];
    const Tensor& factor = graph.constant(node.inputs[code[code[2].operands[side]].input]);
    const TracerScope eager(nullptr);
    if (factor.defined() && factor.ndim() == 0 && factor.device().is_cpu() && factor.item<double>() == 1 &&
        lie_alike(graph.layout(other), graph.layout(node.outputs[0]))) {
      return other;
    }
  }
  return no_value;
}

}  // namespace

void simplify(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    ValueId source = unchanged_source(graph, node);
    if (source == no_value) source = unscaled_source(graph, node);
    return source == no_value ? Tensor() : graph.tensor(source);
  });
}

}  // namespace brim::detail
