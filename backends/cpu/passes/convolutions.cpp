// Gives each convolution that the CPU sums in float32 the fastest of Brim's own algorithms, with its weight packed
// by a node of its own.

#include "brim/backends/cpu/convolution/algorithms.h"
#include "brim/backends/cpu/matmul/panel.h"
#include "brim/backends/cpu/matmul/thin.h"
#include "brim/backends/cpu/onednn/library.h"
#include "brim/backends/cpu/passes/codes.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

using Problem = ConvolutionProblem;

// A matrix product is a 1x1 convolution of one line of pixels.
Tensor as_image(const Tensor& left) { return expand_dims(transpose(left), {0, 2}); }
Tensor as_filters(const Tensor& right) { return expand_dims(transpose(right), {2, 3}); }
Tensor as_matrix(const Tensor& image) { return transpose(squeeze(image, Axes{0, 2})); }

/// Undefined unless both factors are 8-bit codes less their zero points, and the processor multiplies such.
Tensor integer_product(Rewriter& graph, const Node& node) {
  constexpr int64_t max_depth = 1 << 16;  // so that no sum overflows
  const std::optional<Problem> problem = graph.capabilities(&node).convolution;
  const Array& output = graph.layout(node.outputs[0]);
  const int rank = output.rank();
  const bool is_plain = problem ? problem->unknown == Problem::output && problem->groups == 1 && rank <= 4 &&
                                      suits_patches(problem->window, graph.layout(node.inputs[0]).sizes, output.sizes)
                                : rank == 2;
  if (!is_plain || panel_kernels().multiply_quads == nullptr || output.dtype != float32 ||
      graph.layout(node.inputs[1]).count() >= max_depth * output.sizes[1])
    return {};
  auto [image, zero] = unsigned_codes(graph, node.inputs[0]);
  Tensor weight = image.defined() ? signed_codes(graph, node.inputs[1]) : Tensor();
  if (!weight.defined()) return {};
  Window window = problem ? problem->window : Window(2);
  if (rank == 3) window.insert_at(0, {});
  if (rank < 4) {
    image = problem ? expand_dims(image, 2) : as_image(image);
    weight = problem ? expand_dims(weight, 2) : as_filters(weight);
  }
  const TiledConvolution op{.algorithm = Algorithm::direct,
                            .axes = tiled_axes(window, image.sizes()),
                            .channels = output.sizes[1],
                            .is_integer = true,
                            .has_bias = node.inputs.size() > 2};
  Tensors inputs{image, call(PackWeight{.is_integer = true}, {weight}), zero};
  if (op.has_bias) inputs.push_back(laid_out(graph.tensor(node.inputs[2]), {0}));
  const Tensor result = call_all(op, inputs)[0];
  return rank == 4 ? result : problem ? squeeze(result, 2) : as_matrix(result);
}

/// Undefined if it stays as it is.
Tensor replacement(Rewriter& graph, const Node& node) {
  const Ints& sizes = graph.layout(node.outputs[0]).sizes;
  const Tensors inputs = graph.tensors(node.inputs);
  const bool is_invariant = graph.is_invariant(node.inputs[1]);
  if (const std::optional<Problem> problem = graph.capabilities(&node).convolution)
    return convolve(*problem, inputs, sizes, is_invariant ? Use::invariant_weight : Use::changing_weight);
  if (sizes.size() != 2) return {};
  // Many rows repay packing at each call, and the product can then take an epilogue.
  const bool is_tall =
      sizes[0] >= 512 && sizes[1] >= 64 && array_of(inputs[0]).strides[1] == 1 && inputs[0].size(1) <= 512;
  if (!is_invariant && !is_tall) return {};
  return as_matrix(convolve({Problem::output, Window(2), 1}, {as_image(inputs[0]), as_filters(inputs[1])},
                            {1, sizes[1], 1, sizes[0]}, Use::invariant_weight));
}

}  // namespace

void choose_convolutions(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    const Capabilities capabilities = graph.capabilities(node.inputs.size() >= 2 ? &node : nullptr);
    if (!capabilities.convolution && !capabilities.is_matmul) return Tensor();
    const Array& output = graph.layout(node.outputs[0]);
    const auto is_empty = [&](ValueId id) { return graph.layout(id).count() == 0; };
    const bool suits = compute_dtype(output.dtype) == float32 && !onednn::is_better_at(output.dtype);
    if (!suits || !output.device.is_cpu() || output.count() == 0 || std::ranges::any_of(node.inputs, is_empty)) {
      return Tensor();
    }
    if (graph.is_invariant(node.outputs[0])) return Tensor();  // it will hardly ever run
    if (Tensor sums = integer_product(graph, node); sums.defined()) return sums;
    // A packed weight would have twice the bytes to read.
    if (capabilities.is_matmul && is_half(output.dtype) &&
        is_thin(graph.layout(node.inputs[0]), graph.layout(node.inputs[1])))
      return Tensor();
    const Tensor result = replacement(graph, node);
    return result.defined() ? result.astype(output.dtype) : result;
  });
}

}  // namespace brim::detail::cpu
