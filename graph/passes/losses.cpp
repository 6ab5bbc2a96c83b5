// A loss of labels reads one log-probability of each row, and gives only that one a gradient. With many classes, the
// rest would be the largest arrays of a training step, so neither the log-probabilities nor their gradient is stored:
//
//   take(log_softmax(x), labels)      becomes the last step of the log-softmax, on take(x, labels)
//   scatter_add(zeros, labels, grad)  becomes where(classes == labels, grad, 0), which fuses with what reads it

#include "brim/graph/passes/rewriter.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

/// With fewer scores, the further kernels cost more than they save.
constexpr int64_t min_scores = 1 << 15;
/// They are compared as float32.
constexpr int64_t max_classes = 1 << 24;

std::optional<LabelLookup> label_lookup(const Rewriter& graph, const Node* node, bool is_gradient) {
  const std::optional<LabelLookup> found = graph.capabilities(node).labels;
  if (!found || found->is_gradient != is_gradient) return {};
  const Array& scores = graph.layout(node->inputs[0]);
  if (scores.count() < min_scores || scores.sizes[found->axis] > max_classes) return {};
  if (!is_gradient) return found;
  const Tensor& start = graph.constant(graph.behind_views(node->inputs[0]).base);
  const TracerScope untraced(nullptr);
  return start.defined() && start.numel() == 1 && start.item<double>() == 0 ? found : std::nullopt;
}

Tensor picked_first(Rewriter& graph, const Node& node) {
  const std::optional<LabelLookup> lookup = label_lookup(graph, &node, false);
  const Node* logs = lookup ? graph.producer(node.inputs[0]) : nullptr;
  if (!lookup || graph.capabilities(logs).log_softmax_axis != lookup->axis) return {};
  Tensors inputs = graph.tensors(logs->inputs);
  inputs[0] = invoke(*node.op, Tensors{inputs[0], graph.tensor(node.inputs[1])})[0];
  return invoke(*logs->op, inputs)[0];
}

/// A log-softmax's gradient sums each row of the gradient that it gets, which has one element that is not zero.
Tensor row_sums(Rewriter& graph, const Node& node) {
  const Node* scatter = node.inputs.size() == 1 ? graph.producer(node.inputs[0]) : nullptr;
  if (!label_lookup(graph, scatter, true)) return {};
  const Array& grad = graph.layout(scatter->inputs[2]);
  Program sum;
  sum.reduce(Opcode::add, sum.load(0, grad.dtype));
  const bool is_of_rows = graph.layout(node.outputs[0]).sizes == grad.sizes;
  return is_of_rows && program_of(*node.op, graph.layouts(node.inputs)) == sum ? graph.tensor(scatter->inputs[2])
                                                                               : Tensor();
}

Tensor as_comparison(Rewriter& graph, const Node& node) {
  const std::optional<LabelLookup> lookup = label_lookup(graph, &node, true);
  if (!lookup) return {};
  const Array& scores = graph.layout(node.outputs[0]);
  Ints row(scores.rank(), 1);
  row[lookup->axis] = scores.sizes[lookup->axis];
  const Tensor classes = reshape(arange(row[lookup->axis], float32, scores.device), row);
  // A lookup, and no cast, so that a label that is out of range is still refused.
  const Tensor labels = take_labels(classes, graph.tensor(node.inputs[1]), lookup->axis, lookup->caller);
  return where(classes == labels, graph.tensor(node.inputs[2]), 0);
}

}  // namespace

void fuse_losses(Draft& draft) {
  const auto has_labels = [&](const Node& node) {
    return capabilities_of(*node.op, layouts_of(draft.flow, node.inputs)).labels.has_value();
  };
  if (std::ranges::none_of(draft.flow.nodes, has_labels)) return;
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    const Tensor picked = picked_first(graph, node);
    return picked.defined() ? picked : row_sums(graph, node);
  });
  Rewriter::run(draft, as_comparison);
}

}  // namespace brim::detail
