// Gives each convolution that the CPU computes in float32 the fastest of Brim's own algorithms, with its weight packed
// by a node of its own. Groups of several channels, three spatial axes and a strided transposed convolution stay with
// oneDNN.

#include <numeric>

#include "brim/backends/cpu/convolution/convolution.h"
#include "brim/backends/cpu/convolution/operators.h"
#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/convolution/winograd_transforms.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

using Problem = ConvolutionProblem;

/// With more tiles than this, transforming a weight once beats transforming it for each block of tiles.
constexpr int64_t max_tiles_for_plain_weights = 128;

/// Negative padding crops.
TiledAxes tiled_axes(const Window& window, const Ints& image) {
  TiledAxes axes;
  for (int i = 0; i < 2; ++i) {
    const auto& [kernel, stride, dilation, before, after] = window[i];
    axes[i] = {{kernel, stride, dilation}, std::vector<int64_t>(before + image[2 + i] + after)};
    std::iota(axes[i].sources.begin(), axes[i].sources.end(), -before);
    std::ranges::replace_if(
        axes[i].sources, [&](int64_t source) { return source < 0 || source >= image[2 + i]; }, TiledAxis::padding);
  }
  return axes;
}

/// The window that takes an output of stride 1 back to an image, with the kernel flipped.
Window reversed(Window window) {
  for (WindowAxis& axis : window) {
    axis.before = (axis.kernel - 1) * axis.dilation - axis.before;
    axis.after = (axis.kernel - 1) * axis.dilation - axis.after;
  }
  return window;
}

Tensor reversed(const Tensor& weight) { return flip(swapaxes(weight, 0, 1), {2, 3}); }

bool has_unit_strides(const Window& window) { return window[0].stride == 1 && window[1].stride == 1; }

bool is_narrow(int64_t channels) { return 2 * channels <= panel_kernels().lanes; }

int64_t count_tiles(const TiledAxes& axes, int64_t batch, int side = 4) {
  return batch * divide_up(axes[0].size(), side) * divide_up(axes[1].size(), side);
}

bool suits_winograd(const TiledAxes& axes, int64_t batch, int64_t inputs, int64_t outputs) {
  const auto is_plain = [](const TiledAxis& x) {
    return x.window.kernel == 3 && x.span() == 3 && x.window.stride == 1;
  };
  const int64_t lanes = panel_kernels().lanes;
  if (!std::ranges::all_of(axes, is_plain) || inputs % lanes != 0 || outputs % lanes != 0) return false;
  // In multiplications for each pair of channels. The constants are measured: of a tile's transform for each channel,
  // and of moving or transforming a filter that has become four times as large.
  const double per_tile = points_for(4) * (1 + 8.0 / static_cast<double>(inputs) + 8.0 / static_cast<double>(outputs));
  return static_cast<double>(count_tiles(axes, batch)) * per_tile + 400 <
         0.85 * static_cast<double>(9 * batch * axes[0].size() * axes[1].size());
}

/// With few tiles, the products wait for packed weights to come from memory, and those for small tiles are fewer.
int tile_side_for_packed(const TiledAxes& axes, int64_t batch, int64_t weights) {
  constexpr int64_t products_per_fetch = 33;  // measured
  const auto cost = [&](int side) {
    return points_for(side) * std::max(count_tiles(axes, batch, side), products_per_fetch);
  };
  return weights > cache_elements() / 4 && cost(2) < cost(4) ? 2 : 4;
}

Tensor output_of(const Window& window, const Tensor& image, Tensor weight, const Tensor& bias, bool is_invariant) {
  const Ints sizes = weight.sizes();
  const int64_t batch = image.size(0);
  TiledConvolution op{Algorithm::direct, tiled_axes(window, image.sizes()), sizes[0]};
  if (sizes[1] != image.size(1)) {
    op.algorithm = Algorithm::depthwise;
  } else if (suits_winograd(op.axes, batch, sizes[1], sizes[0])) {
    op.algorithm = Algorithm::winograd;
    op.tile_side = is_invariant ? tile_side_for_packed(op.axes, batch, weight.numel()) : 4;
    op.is_packed = is_invariant || count_tiles(op.axes, batch) > max_tiles_for_plain_weights;
  } else if (is_narrow(sizes[0]) && sizes[3] > 1 && window[1].stride == 1) {
    op.algorithm = Algorithm::narrow;
    weight = reshape(transpose(weight, {3, 0, 1, 2}), {sizes[3] * sizes[0], sizes[1], sizes[2], 1});
  }
  Tensors inputs{image};
  if (op.algorithm == Algorithm::winograd) inputs.push_back(weight);
  if (op.is_packed) inputs.push_back(call(PackWeight{op.tile_side}, {weight}));
  op.has_bias = bias.defined();
  if (op.has_bias) inputs.push_back(laid_out(bias, {0}));
  return call_all(std::move(op), inputs)[0];
}

Tensor weight_of(const Window& window, const Tensor& image, const Tensor& output) {
  const int64_t inputs = image.size(1);
  const int64_t outputs = output.size(1);
  // The vectors run along the output's channels, so if those are few the two change places.
  if (is_narrow(outputs) && !is_narrow(inputs) && has_unit_strides(window)) {
    return laid_out(reversed(weight_of(reversed(window), output, image)), {0, 1, 2, 3});
  }
  TiledWeightGradient op{Algorithm::direct, tiled_axes(window, image.sizes())};
  if (suits_winograd(op.axes, image.size(0), inputs, outputs)) op.algorithm = Algorithm::winograd;
  return call(std::move(op), {image, output});
}

/// A patch holds every position between a window's taps, and the axes list every position.
bool is_moderate(const WindowAxis& axis) {
  return std::max(axis.stride, axis.dilation) <= 32 && std::max(axis.before, axis.after) <= 1024;
}

Tensor convolve(const Problem& problem, const Tensors& x, bool is_invariant) {
  const Window& window = problem.window;
  const bool is_grouped = problem.groups > 1;
  if (problem.unknown == Problem::weight) return is_grouped ? Tensor() : weight_of(window, x[0], x[1]);
  if (is_grouped && (x[1].size(0) != problem.groups || x[1].size(1) != 1)) return {};
  if (problem.unknown == Problem::output)
    return output_of(window, x[0], x[1], x.size() > 2 ? x[2] : Tensor(), is_invariant);
  if (!has_unit_strides(window)) return {};
  return output_of(reversed(window), x[0], is_grouped ? flip(x[1], {2, 3}) : reversed(x[1]), {}, is_invariant);
}

/// A product with an invariant matrix is a 1x1 convolution of one line of pixels.
Tensor multiply_by_packed(const Tensor& a, const Tensor& b) {
  const Tensor image = expand_dims(transpose(a), {0, 2});
  const Tensor weight = expand_dims(transpose(b), {2, 3});
  return transpose(squeeze(output_of(Window(2), image, weight, {}, true), Axes{0, 2}));
}

/// Undefined if it stays with oneDNN. The inputs are float32.
Tensor replacement(const Rewriter& graph, const Node& node, Tensors inputs) {
  const int rank = graph.layout(node.outputs[0]).rank();
  const bool is_invariant = graph.is_invariant(node.inputs[1]);
  std::optional<Problem> problem = graph.capabilities(&node).convolution;
  if (!problem) return rank == 2 && is_invariant ? multiply_by_packed(inputs[0], inputs[1]) : Tensor();
  if (rank > 4 || !std::ranges::all_of(problem->window, is_moderate)) return {};
  if (rank == 4) return convolve(*problem, inputs, is_invariant);
  // A line is an image of one row.
  problem->window.insert_at(0, {});
  for (const int i : {0, 1}) inputs[i] = expand_dims(inputs[i], 2);
  const Tensor result = convolve(*problem, inputs, is_invariant);
  return result.defined() ? squeeze(result, 2) : result;
}

}  // namespace

void choose_convolutions(Draft& draft) {
  if (!panel_kernels().is_fast) return;
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    const Capabilities capabilities = graph.capabilities(node.inputs.size() >= 2 ? &node : nullptr);
    if (!capabilities.convolution && !capabilities.is_matmul) return Tensor();
    const Array& output = graph.layout(node.outputs[0]);
    const auto is_empty = [&](ValueId id) { return graph.layout(id).count() == 0; };
    const bool computes_in_float32 =
        output.dtype == float32 || (is_half(output.dtype) && !has_library_kernels(output.dtype));
    if (!computes_in_float32 || !output.device.is_cpu() || output.count() == 0 ||
        std::ranges::any_of(node.inputs, is_empty)) {
      return Tensor();
    }
    if (graph.is_invariant(node.outputs[0])) return Tensor();  // it will hardly ever run
    Tensors inputs = graph.tensors(node.inputs);
    for (Tensor& input : inputs) input = input.astype(float32);
    const Tensor result = replacement(graph, node, inputs);
    return result.defined() ? result.astype(output.dtype) : result;
  });
}

}  // namespace brim::detail::cpu
