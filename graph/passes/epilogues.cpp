// Has a convolution do the sum and the ReLU that follow it, while its results are still in registers.

#include "brim/framework/tensor_impl.h"
#include "brim/graph/passes/rewriter.h"
#include "brim/ops/shape.h"
#include "brim/ops/tiled_convolution.h"

namespace brim::detail {
namespace {

/// A value that is all of a convolution's result, perhaps seen through views that only rearrange it.
struct Response {
  TiledConvolution op;
  const Node* node;
  std::vector<const Node*> views;  // the last first
};

std::optional<Response> response_behind(const Rewriter& graph, ValueId id) {
  const int64_t count = graph.layout(id).count();
  std::vector<const Node*> views;
  for (const Node* node = graph.sole_producer(id); node != nullptr && !node->inputs.empty();) {
    Array output = graph.layout(node->outputs[0]);
    if (output.count() != count || is_broadcast(output)) break;
    if (auto op = graph.role<TiledConvolution>(node)) return Response{std::move(*op), node, std::move(views)};
    if (node->op->view(graph.layout(node->inputs[0]), output) != 0) break;
    views.push_back(node);
    node = graph.sole_producer(node->inputs[0]);
  }
  return {};
}

/// `addend`, which lies as `seen` does or runs along its channels alone, in the shape of the response. Else undefined.
Tensor as_response(const Tensor& addend, const Array& seen, const Array& response) {
  const Ints strides = broadcast_strides(array_of(addend), seen.sizes);
  const int64_t channels = response.sizes[1];
  if (seen.sizes == response.sizes && seen.strides == response.strides) {
    return strides[1] == 1 || channels == 1 ? broadcast_to(addend, seen.sizes) : Tensor();
  }
  // What is left is a matrix product, whose rows may have been reshaped.
  const Ints row_major = axis_range(0, seen.rank());
  if (seen.rank() == 0 || !is_dense(seen, row_major) || seen.sizes.back() != channels || strides.back() != 1) return {};
  if (array_of(addend).count() == channels) return broadcast_to(reshape(addend, {channels, 1, 1}), response.sizes);
  if (addend.sizes() != seen.sizes || !is_dense(array_of(addend), row_major)) return {};
  return transpose(reshape(addend, {response.sizes[0], response.sizes[2], response.sizes[3], channels}), {0, 3, 1, 2});
}

/// `addend` is no value for a ReLU.
Tensor fuse(Rewriter& graph, ValueId id, ValueId addend) {
  std::optional<Response> found = response_behind(graph, id);
  if (!found || found->op.rectifies) return {};
  auto& [op, node, views] = *found;
  Tensors inputs = graph.tensors(node->inputs);
  if (addend == no_value) {
    op.rectifies = true;
  } else {
    const Tensor shaped = as_response(graph.tensor(addend), graph.layout(id), graph.layout(node->outputs[0]));
    if (op.has_addend || !shaped.defined()) return {};
    const Ints& strides = array_of(shaped).strides;
    const bool is_bias = !op.has_bias && graph.layout(addend).count() == op.channels && strides[1] == 1;
    (is_bias ? op.has_bias : op.has_addend) = true;
    inputs.push_back(is_bias ? flatten(graph.tensor(addend)) : shaped);
  }
  Tensor result = call_all(std::move(op), inputs)[0];
  for (auto view = views.rbegin(); view != views.rend(); ++view) result = invoke(*(*view)->op, {&result, 1})[0];
  return result;
}

}  // namespace

void fuse_epilogues(Draft& draft) {
  Program sum;
  const Term first = sum.load(0, float32);
  sum.store(first + sum.load(1, float32));
  Program relu;
  const Term x = relu.load(0, float32);
  relu.store(x.with(Opcode::maximum, x.constant(0)));

  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
    const Program program = program_of(*node.op, graph.layouts(node.inputs));
    if (program == relu) return fuse(graph, node.inputs[0], no_value);
    Tensor fused;
    for (int side = 0; side < 2 && program == sum && !fused.defined(); ++side) {
      if (graph.layout(node.inputs[side]).sizes != graph.layout(node.outputs[0]).sizes) continue;
      fused = fuse(graph, node.inputs[side], node.inputs[1 - side]);
    }
    return fused;
  });
}

}  // namespace brim::detail
