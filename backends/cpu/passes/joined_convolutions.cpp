// Where one node reads several linear layers or convolutions of the same input, as attention reads its queries, keys
// and values, they become one with all their weights side by side. It prepares that input once, and its threads wait
// for each other once.

#include "brim/backends/cpu/passes/convolved.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

/// An input of the reading node.
struct Sibling {
  size_t position;
  Convolved convolved;
};

/// True if all its inputs but the image are invariant, and have one entry for each channel on their first axis.
bool can_join(const Rewriter& graph, const Convolved& x) {
  const std::vector<ValueId>& inputs = x.node->inputs;
  return x.op.algorithm == Algorithm::direct && x.op.groups == 1 && !x.op.is_integer && x.op.steps.empty() &&
         !x.op.has_addend &&
         std::all_of(inputs.begin() + 1, inputs.end(), [&](ValueId id) { return graph.is_invariant(id); });
}

bool differ_only_in_weights(const Rewriter& graph, const Convolved& a, Convolved b) {
  const Array& image = graph.layout(a.node->inputs[0]);
  const Array& other = graph.layout(b.node->inputs[0]);
  b.op.channels = a.op.channels;
  return graph.behind_views(a.node->inputs[0]).base == graph.behind_views(b.node->inputs[0]).base &&
         image.sizes == other.sizes && image.strides == other.strides && a.op == b.op;
}

Tensors join(Rewriter& graph, const Node& node, const std::vector<Sibling>& siblings) {
  Tensors weights;
  Tensors biases;
  for (const auto& [position, convolved] : siblings) {
    weights.push_back(graph.tensor(graph.producer(convolved.node->inputs[1])->inputs[0]));
    if (convolved.op.has_bias) biases.push_back(graph.tensor(convolved.node->inputs[2]));
  }
  const Convolved& first = siblings[0].convolved;
  const Tensor weight = concatenate(weights);
  Tensors operands{graph.tensor(first.node->inputs[0]),
                   invoke(*graph.producer(first.node->inputs[1])->op, {&weight, 1})[0]};
  if (!biases.empty()) operands.push_back(concatenate(biases));
  TiledConvolution op = first.op;
  op.channels = weight.size(0);
  const Tensor all = call_all(std::move(op), operands)[0];

  Tensors inputs = graph.tensors(node.inputs);
  int64_t start = 0;
  for (const auto& [position, convolved] : siblings) {
    inputs[position] = convolved.viewed.of(slice(all, 1, start, start + convolved.op.channels));
    start += convolved.op.channels;
  }
  return invoke(*node.op, inputs);
}

}  // namespace

void join_convolutions(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    std::vector<Sibling> siblings;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Convolved> found = convolution_behind(graph, node.inputs[i]);
      if (!found || !can_join(graph, *found)) continue;
      if (!siblings.empty() && !differ_only_in_weights(graph, siblings[0].convolved, *found)) {
        if (siblings.size() > 1) break;
        siblings.clear();
      }
      siblings.push_back({i, *found});
    }
    return siblings.size() > 1 ? join(graph, node, siblings) : Tensors();
  });
}

}  // namespace brim::detail::cpu
