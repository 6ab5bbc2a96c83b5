#pragma once

#include "brim/backends/cpu/convolution/operators.h"
#include "brim/graph/passes/rewriter.h"

namespace brim::detail::cpu {

/// A value that is all of a convolution's result, perhaps seen through views that only rearrange it.
struct Convolved {
  TiledConvolution op;
  const Node* node;
  Viewed viewed;

  Tensor computed_from(const Tensors& inputs) const { return viewed.of(call_all(op, inputs)[0]); }
};

/// Nothing if anything else reads that result.
inline std::optional<Convolved> convolution_behind(const Rewriter& graph, ValueId id) {
  const auto is_all_of_it = [&](const Node* node) {
    const Array& layout = graph.layout(node->outputs[0]);
    return graph.sole_producer(node->outputs[0]) != nullptr && layout.count() == graph.layout(id).count() &&
           !is_broadcast(layout);
  };
  Viewed viewed = graph.behind_views(id);
  const Node* node = graph.producer(viewed.base);
  const auto* op = node != nullptr ? definition_if<TiledConvolution>(*node) : nullptr;
  if (op == nullptr || !is_all_of_it(node) || !std::ranges::all_of(viewed.views, is_all_of_it)) return {};
  return Convolved{*op, node, std::move(viewed)};
}

}  // namespace brim::detail::cpu
