// Lets a convolution read the input of the pad before it. Brim's own kernels read through any pad that copies, and any
// nearest resize. cuDNN takes zeros, as its own padding. oneDNN skips its padding, and so would lose the NaN that an
// infinite weight makes of a zero.

#include "brim/graph/passes/rewriter.h"
#include "brim/ops/engine/axis_map.h"
#include "brim/backends/cpu/convolution/convolution.h"
#include "brim/backends/cpu/convolution/operators.h"

namespace brim::detail {
namespace {

/// The role of the node that makes `image`, if it adds nothing but zeros, and leaves the batch and the channels alone.
std::optional<Gather> spatial_gather(const Rewriter& graph, ValueId image) {
  std::optional<Gather> gather = graph.role<Gather>(graph.producer(image));
  if (!gather || gather->is_adjoint || gather->fill.to<double>() != 0) return {};
  for (const int axis : {0, 1}) {
    const Run whole{.length = graph.layout(graph.producer(image)->inputs[0]).sizes[axis]};
    if (gather->maps[axis] != AxisMap{whole} || graph.layout(image).sizes[axis] != whole.length) return {};
  }
  return gather;
}

void read_through(TiledAxis& axis, const AxisMap& map, int64_t size) {
  std::vector<int64_t> picked(size, TiledAxis::zero);
  for (const Run& run : map) {
    for (int64_t i = 0; i < run.length; ++i) picked[run.to + i * run.to_step] = run.from + i * run.from_step;
  }
  for (int64_t& source : axis.sources) source = source < 0 ? source : picked[source];
}

template <class Tiled>
Tensor fold_into_tiled(Rewriter& graph, Tiled op, std::vector<ValueId> inputs) {
  const ValueId padded = inputs[0];
  while (const std::optional<Gather> gather = spatial_gather(graph, inputs[0])) {
    for (const int i : {0, 1}) read_through(op.axes[i], gather->maps[2 + i], graph.layout(inputs[0]).sizes[2 + i]);
    inputs[0] = graph.producer(inputs[0])->inputs[0];
  }
  return inputs[0] == padded ? Tensor() : call_all(std::move(op), graph.tensors(inputs))[0];
}

Tensor fold_into_padding(Rewriter& graph, const Node& node, const Window& window) {
  const std::optional<Gather> gather = spatial_gather(graph, node.inputs[0]);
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

}  // namespace

void fold_pads(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    if (node.inputs.size() < 2) return Tensor();
    if (auto op = graph.role<TiledConvolution>(&node)) return fold_into_tiled(graph, std::move(*op), node.inputs);
    if (auto op = graph.role<TiledWeightGradient>(&node)) return fold_into_tiled(graph, std::move(*op), node.inputs);
    const auto problem = graph.role<cpu::ConvolutionProblem>(&node);
    const bool reads_image = problem && problem->unknown != cpu::ConvolutionProblem::image;
    return reads_image && !graph.layout(node.outputs[0]).device.is_cpu()
               ? fold_into_padding(graph, node, problem->window)
               : Tensor();
  });
}

}  // namespace brim::detail
