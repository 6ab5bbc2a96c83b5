// A large value in a half type that is widened for several programs, as scores are for a loss, is widened again in
// each. So the wide one is never stored, and each reads half the bytes.

#include "brim/backends/cuda/passes/passes.h"

namespace brim::detail::cuda {
namespace {

constexpr int64_t min_widened_count = 1 << 18;

/// Null unless the value is a half type's, widened.
const Node* widening_of(const Rewriter& graph, ValueId id) {
  const Node* node = graph.producer(id);
  if (node == nullptr || node->inputs.size() != 1 || graph.layout(id).count() < min_widened_count) return nullptr;
  const Array& source = graph.layout(node->inputs[0]);
  Program cast;
  cast.store(cast.load(0, source.dtype).cast(float32));
  const bool widens = is_half(source.dtype) && source.sizes == graph.layout(id).sizes && is_on_gpu(graph, *node) &&
                      program_of(*node->op, graph.layouts(node->inputs)) == cast;
  return widens ? node : nullptr;
}

Tensors widen_again(Rewriter& graph, const Node& node) {
  if (std::ranges::none_of(node.inputs, [&](ValueId id) { return widening_of(graph, id) != nullptr; })) return {};
  Tensors inputs = graph.tensors(node.inputs);
  if (const std::optional<LabelLookup> lookup = graph.capabilities(&node).labels; lookup && !lookup->is_gradient) {
    inputs[0] = graph.tensor(widening_of(graph, node.inputs[0])->inputs[0]);
    return {invoke(*node.op, inputs)[0].astype(float32)};
  }
  if (program_of(*node.op, graph.layouts(node.inputs)).results().empty()) return {};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const Node* cast = widening_of(graph, node.inputs[i]))
      inputs[i] = invoke(*cast->op, graph.tensors(cast->inputs))[0];
  }
  return invoke(*node.op, inputs);
}

}  // namespace

void widen_for_each_reader(Draft& draft) { Rewriter::run(draft, widen_again); }

}  // namespace brim::detail::cuda
