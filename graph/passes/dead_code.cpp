#include "brim/graph/control/operators.h"
#include "brim/graph/passes/passes.h"

namespace brim::detail {

std::vector<bool> remove_dead_code(Dataflow& flow) {
  std::vector<bool> used(flow.values.size());
  for (const ValueId id : flow.sinks()) used[id] = true;
  for (const Guard& guard : flow.guards) used[guard.value] = true;
  const auto is_dead = [&](const Node& node) {
    return std::none_of(node.outputs.begin(), node.outputs.end(), [&](ValueId id) { return used[id]; });
  };
  for (auto node = flow.nodes.rbegin(); node != flow.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    if (node->outputs.size() > 1 && node->op->traits().holds_graphs) drop_unused_outputs(*node, used);
    for (const ValueId id : node->inputs) used[id] = true;
    for (const DimSource& dim : node->dims) used[dim.value] = true;
  }
  std::erase_if(flow.nodes, is_dead);
  std::erase_if(flow.constants, [&](const Constant& constant) { return !used[constant.value]; });
  return used;
}

}  // namespace brim::detail
