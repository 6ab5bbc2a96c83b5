// Where a graph has attention and its gradient, the gradient takes the forward kernel's result and statistics, and
// does not run that kernel again.

#include <map>

#include "brim/backends/cuda/attention/attention.h"
#include "brim/backends/cuda/passes/passes.h"

namespace brim::detail::cuda {
namespace {

struct AttentionWithStatistics {
  static constexpr std::string_view name = "attention_with_statistics";
  static constexpr Traits traits{.min_inputs = 3, .max_inputs = 5, .has_gradient = false};

  AttentionKind kind;
  Array result;

  Attributes attributes() { return {{"scale", &kind.scale}, {"causal", &kind.causal}, {"dropout", &kind.dropout}}; }
  Outputs infer(Arrays /*inputs*/) const { return {result, statistics_for(result)}; }
  void run(Arrays inputs, Arrays outputs) const { attend(inputs, outputs[0], &outputs[1], kind); }
};

/// Takes the result, its statistics and its gradient, and then attention's inputs.
struct GradientFromStatistics {
  static constexpr std::string_view name = "attention_gradient_from_statistics";
  static constexpr Traits traits{.min_inputs = 6, .max_inputs = 8, .has_gradient = false};

  AttentionKind kind;
  Outputs layouts;

  Attributes attributes() { return {{"scale", &kind.scale}, {"causal", &kind.causal}, {"dropout", &kind.dropout}}; }
  Outputs infer(Arrays /*inputs*/) const { return layouts; }
  void run(Arrays inputs, Arrays outputs) const {
    attend_backward(inputs[2], Arrays::List(inputs.begin() + 3, inputs.end()), inputs[0], inputs[1], outputs, kind);
  }
};

}  // namespace

void share_attention_statistics(Draft& draft) {
  const auto is_gradient = [&](const Node& node) {
    return capabilities_of(*node.op, layouts_of(draft.flow, node.inputs)).attention_gradient.has_value();
  };
  if (std::ranges::none_of(draft.flow.nodes, is_gradient)) return;
  std::map<std::pair<std::vector<ValueId>, AttentionKind>, Tensors> made;
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) -> Tensors {
    if (!is_on_gpu(graph, node)) return {};
    const Capabilities found = graph.capabilities(&node);
    if (found.attention) {
      Tensors& outputs = made[{node.inputs, *found.attention}];
      outputs = call_all(AttentionWithStatistics{*found.attention, graph.layout(node.outputs[0])},
                         graph.tensors(node.inputs));
      return {outputs[0]};
    }
    if (!found.attention_gradient) return {};
    const auto forward = made.find({{node.inputs.begin() + 1, node.inputs.end()}, *found.attention_gradient});
    if (forward == made.end()) return {};
    Tensors inputs = forward->second;
    for (const ValueId id : node.inputs) inputs.push_back(graph.tensor(id));
    GradientFromStatistics gradient{*found.attention_gradient};
    for (const ValueId id : node.outputs) gradient.layouts.push_back(graph.layout(id));
    return call_all(gradient, inputs);
  });
}

}  // namespace brim::detail::cuda
