// Passes that arrange a convolution for cuDNN.

#include "brim/backends/cuda/passes/passes.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim::detail::cuda {
namespace {

Tensor fold_into_padding(Rewriter& graph, const Node& node, const Window& window) {
  const std::optional<Gather> gather = graph.spatial_gather(node.inputs[0]);
  if (!gather) return {};
  Tensors inputs = graph.tensors(node.inputs);
  const Ints padded = inputs[0].sizes();
  inputs[0] = graph.tensor(graph.producer(node.inputs[0])->inputs[0]);
  Ints padding;
  for (int i = 0; i < std::ssize(window); ++i) {
    const AxisMap& map = gather->maps[2 + i];
    const int64_t size = inputs[0].size(2 + i);
    if (map.empty() || map != AxisMap{{.to = map[0].to, .length = size}}) return {};
    padding.push_back(window[i].before + map[0].to);
    padding.push_back(window[i].after + padded[2 + i] - size - map[0].to);
  }
  return invoke(*with_attributes(*node.op, {{"padding", padding}}), inputs)[0];
}

}  // namespace

std::shared_ptr<Op> with_attributes(const Op& op, const std::vector<std::pair<std::string_view, Ints>>& changes) {
  std::shared_ptr<Op> copy = op.clone();
  for (const Attribute& attribute : copy->attributes()) {
    for (const auto& [name, value] : changes) {
      if (attribute.name == name) attribute.set(op.name(), value);
    }
  }
  return copy;
}

Tensor with_bias(const Tensor& image, const Tensor& bias) {
  Shape per_channel(image.ndim() - 1, 1);
  per_channel[0] = image.size(1);
  return image + reshape(bias, per_channel);
}

/// A pad of zeros before a convolution becomes that one's own padding.
void fold_zero_pads(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    if (node.inputs.size() < 2 || !is_on_gpu(graph, node)) return Tensor();
    const std::optional<ConvolutionProblem> problem = graph.capabilities(&node).convolution;
    const bool reads_image = problem && problem->unknown != ConvolutionProblem::image;
    return reads_image ? fold_into_padding(graph, node, problem->window) : Tensor();
  });
}

/// Beside cuDNN's kernel, a convolution copies its operands to channels-last and adds its bias. As nodes of their own,
/// a weight's copy is made once, and the bias joins whatever follows it in one program.
void split_convolutions(Draft& draft) {
  std::unordered_map<ValueId, Tensor> copies;  // a convolution shares them with its gradients
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
    const Array& output = graph.layout(node.outputs[0]);
    if (!is_on_gpu(graph, node) || node.inputs.size() < 2 || !graph.capabilities(&node).convolution) return Tensor();
    const auto operand = [&](int i) {
      Tensor& copy = copies[node.inputs[i]];
      if (!copy.defined()) copy = laid_out(graph.tensor(node.inputs[i]), channels_last_order(output.rank()));
      return copy;
    };
    const Tensor result = invoke(*node.op, std::array{operand(0), operand(1)})[0];
    return node.inputs.size() == 2 ? result : with_bias(result, graph.tensor(node.inputs[2]));
  });
}

}  // namespace brim::detail::cuda
