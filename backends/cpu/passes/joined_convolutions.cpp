// Where one node reads several linear layers or convolutions of the same input, as attention reads its queries, keys
// and values, they become one with all their weights side by side. It prepares that input once, and its threads wait
// for each other once.

#include <set>

#include "brim/backends/cpu/passes/convolved.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

/// An input of the reading node.
struct Sibling {
  size_t position;
  Convolved convolved;
};

ValueId plain_weight(const Rewriter& graph, const Convolved& x) { return graph.producer(x.node->inputs[1])->inputs[0]; }

/// Its only steps may be products, which the others can then make with 1.
bool can_join(const Rewriter& graph, const Convolved& x) {
  const std::vector<ValueId>& inputs = x.node->inputs;
  return x.op.algorithm == Algorithm::direct && x.op.groups == 1 && !x.op.is_integer && !x.op.has_addend &&
         std::ranges::count(x.op.steps, Opcode::multiply) == std::ssize(x.op.steps) &&
         std::all_of(inputs.begin() + 1, inputs.end(), [&](ValueId id) { return graph.is_invariant(id); });
}

bool differ_only_in_weights(const Rewriter& graph, const Convolved& a, Convolved b) {
  const Array& image = graph.layout(a.node->inputs[0]);
  const Array& other = graph.layout(b.node->inputs[0]);
  b.op.channels = a.op.channels;
  b.op.has_bias = a.op.has_bias;
  b.op.steps = a.op.steps;
  return graph.behind_views(a.node->inputs[0]).base == graph.behind_views(b.node->inputs[0]).base &&
         image.sizes == other.sizes && image.strides == other.strides && a.op == b.op;
}

/// All their channels, one sibling's after another's.
Tensor joined_result(Rewriter& graph, const std::vector<Sibling>& siblings) {
  const Node& first = *siblings[0].convolved.node;
  TiledConvolution op = siblings[0].convolved.op;
  for (const auto& [position, x] : siblings) {
    op.has_bias |= x.op.has_bias;
    op.steps.resize(std::max(op.steps.size(), x.op.steps.size()), Opcode::multiply);
  }
  Tensors weights;
  Tensors biases;
  std::vector<Tensors> factors(op.steps.size());
  for (const auto& [position, x] : siblings) {
    const int64_t channels = x.op.channels;
    const auto filled = [&](double value) { return broadcast_to(scalar_tensor(value, float32), {channels}); };
    weights.push_back(graph.tensor(plain_weight(graph, x)));
    biases.push_back(x.op.has_bias ? graph.tensor(x.node->inputs[2]) : filled(0));
    const Tensor rows = graph.tensor(x.node->inputs.back());
    for (int64_t i = 0; i < std::ssize(factors); ++i)
      factors[i].push_back(i < std::ssize(x.op.steps) ? slice(rows, 0, i * channels, (i + 1) * channels) : filled(1));
  }
  const Tensor weight = concatenate(weights);
  op.channels = weight.size(0);
  Tensors inputs{graph.tensor(first.inputs[0]), invoke(*graph.producer(first.inputs[1])->op, {&weight, 1})[0]};
  if (op.has_bias) inputs.push_back(concatenate(biases));
  Tensors operands;
  for (const Tensors& row : factors) operands.insert(operands.end(), row.begin(), row.end());
  if (!operands.empty()) inputs.push_back(concatenate(operands));
  return call_all(std::move(op), inputs)[0];
}

Tensors join(Rewriter& graph, const Node& node, const std::vector<Sibling>& siblings) {
  const Tensor all = joined_result(graph, siblings);
  Tensors inputs = graph.tensors(node.inputs);
  int64_t start = 0;
  for (const auto& [position, convolved] : siblings) {
    inputs[position] = convolved.viewed.of(slice(all, 1, start, start + convolved.op.channels));
    start += convolved.op.channels;
  }
  // Later convolutions rely on the layout of their addends, which a reshape that has become a copy could change.
  Tensors results = invoke(*node.op, inputs);
  const auto keeps_layout = [&](const Tensor& result, ValueId old) {
    return broadcast_strides(array_of(result), result.sizes()) == broadcast_strides(graph.layout(old), result.sizes());
  };
  return std::ranges::equal(results, node.outputs, keeps_layout) ? results : Tensors();
}

/// A weight joins one set of others, or it would be packed again for each.
class WeightSets {
 public:
  bool admit(const Rewriter& graph, const std::vector<Sibling>& siblings) {
    std::vector<ValueId> weights;
    for (const auto& [position, x] : siblings) weights.push_back(graph.behind_views(plain_weight(graph, x)).base);
    if (sets_.contains(weights)) return true;
    if (std::ranges::any_of(weights, [&](ValueId id) { return members_.contains(id); })) return false;
    members_.insert(weights.begin(), weights.end());
    return sets_.insert(std::move(weights)).second;
  }

 private:
  std::set<std::vector<ValueId>> sets_;
  std::set<ValueId> members_;
};

}  // namespace

void join_convolutions(Draft& draft) {
  WeightSets sets;
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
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
    return siblings.size() > 1 && sets.admit(graph, siblings) ? join(graph, node, siblings) : Tensors();
  });
}

}  // namespace brim::detail::cpu
