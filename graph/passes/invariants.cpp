// Moves what depends on weights and constants alone, such as a folded or packed weight, into the preamble.

#include "brim/graph/passes/rewriter.h"

namespace brim::detail {

void hoist_steady_values(Draft& draft) {
  if (!draft.has_preamble) return;
  Dataflow& flow = draft.flow;
  std::vector<bool> is_steady(flow.values.size());
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
    for (const ValueId id : node.outputs) is_steady[id] = graph.is_steady(id);
    return Tensor();
  });
  // A view costs nothing, so it stays.
  const auto is_hoisted = [&](const Node& node) { return is_steady[node.outputs[0]] && !view_offset(flow, node); };
  if (std::ranges::none_of(flow.nodes, is_hoisted)) return;

  Dataflow& preamble = draft.preamble = flow;
  preamble.outputs.clear();
  std::erase_if(flow.nodes, is_hoisted);
  const std::vector<bool> is_used = remove_dead_code(flow);
  for (const Node& node : preamble.nodes) {
    if (!is_hoisted(node)) continue;
    for (const ValueId id : node.outputs) {
      if (is_used[id]) preamble.outputs.push_back(flow.inputs.emplace_back(NamedValue{"steady", id}));
    }
  }
}

}  // namespace brim::detail
