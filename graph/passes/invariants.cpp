// Moves what depends on weights and constants alone, such as a folded or packed weight, into the prologue.

#include "brim/graph/passes/rewriter.h"

namespace brim::detail {

void hoist_invariants(Draft& draft) {
  if (!draft.has_prologue) return;
  Dataflow& flow = draft.flow;
  std::vector<bool> is_invariant(flow.values.size());
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
    for (const ValueId id : node.outputs) is_invariant[id] = graph.is_invariant(id);
    return Tensor();
  });
  // A view costs nothing, so it stays.
  const auto is_hoisted = [&](const Node& node) { return is_invariant[node.outputs[0]] && !view_offset(flow, node); };
  if (std::ranges::none_of(flow.nodes, is_hoisted)) return;

  Dataflow& prologue = draft.prologue = flow;
  prologue.outputs.clear();
  std::erase_if(flow.nodes, is_hoisted);
  const std::vector<bool> is_used = remove_dead_code(flow);
  for (const Node& node : prologue.nodes) {
    if (!is_hoisted(node)) continue;
    for (const ValueId id : node.outputs) {
      if (is_used[id]) prologue.outputs.push_back(flow.inputs.emplace_back(NamedValue{"invariant", id}));
    }
  }
}

}  // namespace brim::detail
