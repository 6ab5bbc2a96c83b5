// Passes that arrange a convolution for cuDNN.

#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/backend.h"
#include "brim/graph/passes/rewriter.h"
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
  const std::shared_ptr<Op> op = node.op->clone();
  for (const Attribute& attribute : op->attributes()) {
    if (attribute.name == "padding") attribute.set(op->name(), padding);
  }
  return invoke(*op, inputs)[0];
}

/// A pad of zeros before a convolution becomes that one's own padding.
void fold_zero_pads(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    if (node.inputs.size() < 2 || graph.layout(node.outputs[0]).device != device()) return Tensor();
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
    if (output.device != device() || node.inputs.size() < 2 || !graph.capabilities(&node).convolution) return Tensor();
    const auto operand = [&](int i) {
      Tensor& copy = copies[node.inputs[i]];
      if (!copy.defined()) copy = laid_out(graph.tensor(node.inputs[i]), channels_last_order(output.rank()));
      return copy;
    };
    Tensor result = invoke(*node.op, std::array{operand(0), operand(1)})[0];
    if (node.inputs.size() == 2) return result;
    Shape per_channel(output.rank() - 1, 1);
    per_channel[0] = output.sizes[1];
    return result + reshape(graph.tensor(node.inputs[2]), per_channel);
  });
}

}  // namespace

BRIM_AT_STARTUP {
  register_pass({"cudnn_padding", fold_zero_pads, false, Pass::kernels, device()});
  register_pass({"cudnn_operands", split_convolutions, false, Pass::kernels, device()});
}

}  // namespace brim::detail::cuda
