// Gives each convolution that the CPU sums in float32 the fastest of Brim's own algorithms, with its weight packed
// by a node of its own.

#include <numeric>

#include "brim/backends/cpu/convolution/convolution.h"
#include "brim/backends/cpu/convolution/operators.h"
#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/convolution/winograd_transforms.h"
#include "brim/backends/cpu/matmul/thin.h"
#include "brim/backends/cpu/passes/codes.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/backends/cpu/util/onednn.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

using Problem = ConvolutionProblem;

/// With more tiles than this, transforming a weight once beats transforming it for each block of tiles.
constexpr int64_t max_tiles_for_plain_weights = 128;
constexpr int64_t max_phases = 16;
/// A group with fewer channels leaves too much of a vector idle.
constexpr int64_t min_group_channels = 4;

/// Negative padding crops.
TiledAxes tiled_axes(const Window& window, const Ints& image) {
  TiledAxes axes;
  for (int i = 0; i < std::ssize(window); ++i) {
    const auto& [kernel, stride, dilation, before, after] = window[i];
    TiledAxis& axis = axes[tiled_axis(i, static_cast<int>(image.size()))];
    axis = {{kernel, stride, dilation}, std::vector<int64_t>(before + image[2 + i] + after)};
    std::iota(axis.sources.begin(), axis.sources.end(), -before);
    std::ranges::replace_if(
        axis.sources, [&](int64_t source) { return source < 0 || source >= image[2 + i]; }, TiledAxis::padding);
  }
  return axes;
}

/// With the inputs and the outputs of each group exchanged.
Tensor exchanged(const Tensor& weight, int64_t groups) {
  if (groups == 1) return swapaxes(weight, 0, 1);
  Ints sizes = weight.sizes();
  sizes[0] /= groups;
  sizes.insert_at(0, groups);
  return flatten(swapaxes(reshape(weight, sizes), 1, 2), 0, 1);
}

Tensor flipped(const Tensor& weight) { return flip(weight, axis_range(2, weight.ndim())); }

bool has_unit_strides(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& axis) { return axis.stride == 1; });
}

bool is_narrow(int64_t channels) { return 2 * channels <= panel_kernels().lanes; }

int64_t count_tiles(const TiledAxes& axes, int64_t batch, int side = 4) {
  return batch * axes[2].size() * divide_up(axes[0].size(), side) * divide_up(axes[1].size(), side);
}

/// `speed` is that of the direct kernel's products, where Winograd's have 1.
bool suits_winograd(const TiledAxes& axes, int64_t batch, int64_t inputs, int64_t outputs, double speed = 1) {
  const auto is_plain = [](const TiledAxis& x) {
    return x.window.kernel == 3 && x.span() == 3 && x.window.stride == 1;
  };
  const int64_t lanes = panel_kernels().lanes;
  if (!is_plain(axes[0]) || !is_plain(axes[1]) || inputs % lanes != 0 || outputs % lanes != 0) return false;
  // In multiplications for each pair of channels. The constants are measured: of a tile's transform for each channel,
  // and of moving or transforming a filter that has become four times as large.
  const double per_tile =
      points_for(4) * (1 + 8.0 / static_cast<double>(inputs * layers_of(axes)) + 8.0 / static_cast<double>(outputs));
  return static_cast<double>(count_tiles(axes, batch)) * per_tile + 400 <
         0.85 / speed * static_cast<double>(9 * batch * axes[0].size() * axes[1].size() * axes[2].size());
}

/// With few tiles, the products wait for packed weights to come from memory, and those for small tiles are fewer.
int tile_side_for_packed(const TiledAxes& axes, int64_t batch, int64_t weights) {
  constexpr int64_t products_per_fetch = 33;  // measured
  const auto cost = [&](int side) {
    return points_for(side) * std::max(count_tiles(axes, batch, side), products_per_fetch);
  };
  return weights > cache_elements() / 4 && cost(2) < cost(4) ? 2 : 4;
}

/// Chooses the algorithm, and appends the weights that it takes to `inputs`, which start with the image.
TiledConvolution tiled(const Window& window, Tensors& inputs, Tensor weight, bool is_invariant) {
  const Ints image = inputs[0].sizes();
  const int64_t groups = image[1] / weight.size(1);
  const bool has_fours = groups > 1 && weight.size(1) == 4 && weight.size(0) == image[1];
  const bool is_depthwise = has_fours || (groups > 1 && weight.size(1) == 1);
  TiledConvolution op{Algorithm::direct, tiled_axes(window, image), weight.size(0), is_depthwise ? 1 : groups};
  const int64_t batch = op.groups > 1 ? 1 : image[0];
  const int64_t channels = weight.size(1);
  const bool can_pair = inputs[0].dtype() == bfloat16 && panel_kernels().multiply_pairs != nullptr && channels > 1;
  if (is_depthwise) weight = reshape(weight, {weight.size(0), 1, -1, weight.size(-1)});
  if (weight.ndim() == 5) weight = flatten(swapaxes(weight, 1, 2), 1, 2);
  const Ints sizes = weight.sizes();
  if (is_depthwise) {
    op.algorithm = has_fours ? Algorithm::fours : Algorithm::depthwise;
  } else if (suits_winograd(op.axes, batch, channels, sizes[0] / groups, can_pair ? 2 : 1)) {
    op.algorithm = Algorithm::winograd;
    op.tile_side = is_invariant ? tile_side_for_packed(op.axes, batch, weight.numel()) : 4;
    op.is_packed = is_invariant || count_tiles(op.axes, image[0]) > max_tiles_for_plain_weights;
  } else if (groups == 1 && is_narrow(sizes[0]) && sizes[3] > 1 && window.back().stride == 1) {
    op.algorithm = Algorithm::narrow;
    weight = reshape(transpose(weight, {3, 0, 1, 2}), {sizes[3] * sizes[0], sizes[1], sizes[2], 1});
  }
  if (op.algorithm == Algorithm::winograd) inputs.push_back(weight);
  op.is_paired = can_pair && !is_depthwise && op.algorithm != Algorithm::winograd;
  const PackWeight pack{op.tile_side, is_depthwise ? 1 : layers_of(op.axes), op.groups, op.is_paired};
  if (op.is_packed) inputs.push_back(call(pack, {weight}));
  return op;
}

Tensor output_of(const Window& window, const Tensor& image, const Tensor& weight, const Tensor& bias,
                 bool is_invariant) {
  Tensors inputs{image};
  TiledConvolution op = tiled(window, inputs, weight, is_invariant);
  op.has_bias = bias.defined();
  if (op.has_bias) inputs.push_back(laid_out(bias.astype(float32), {0}));
  return call_all(std::move(op), inputs)[0];
}

/// Position o of the image gets output[q - m] * weight[p + m * stride] for each m, where q and p are the quotient and
/// the remainder of o + before by the stride. So positions that lie a stride apart take the same taps.
Tensor image_by_phases(const Window& window, const Tensor& output, const Tensor& weight, const Ints& sizes,
                       bool is_invariant) {
  PhasedConvolution op{sizes};
  int64_t count = 1;
  for (const WindowAxis& axis : window) {
    if (axis.stride > 1 && axis.dilation > 1) return {};
    op.strides.push_back(axis.stride);
    count *= axis.stride;
  }
  if (count > max_phases || is_narrow(sizes[1])) return {};
  Tensors inputs{output};
  for (int64_t index = 0; index < count; ++index) {
    PhasedConvolution::Phase phase;
    Window own = reversed(window);
    Tensor taps = weight;
    bool is_empty = false;
    for (int64_t i = 0, rest = index; i < std::ssize(window); rest /= window[i++].stride) {
      const auto& [kernel, stride, dilation, before, after] = window[i];
      phase.first.push_back(rest % stride);
      if (stride == 1) continue;
      taps = slice(taps, 2 + i, (phase.first[i] + before) % stride, {}, stride);
      const int64_t windows = divide_up(sizes[2 + i] - phase.first[i], stride);
      const int64_t last = (phase.first[i] + before) / stride;  // of the first window
      own[i] = {taps.size(2 + i), 1, 1, taps.size(2 + i) - 1 - last, last + windows - output.size(2 + i)};
      is_empty = is_empty || windows == 0;
    }
    if (is_empty) continue;
    if (taps.numel() > 0) phase.convolution = tiled(own, inputs, flipped(taps), is_invariant);
    op.phases.push_back(std::move(phase));
  }
  return call_all(std::move(op), inputs)[0];
}

Tensor weight_of(const Window& window, const Tensor& image, const Tensor& output, bool is_depthwise) {
  const int64_t inputs = image.size(1);
  const int64_t outputs = output.size(1);
  const Ints row_major = axis_range(0, image.ndim());
  // The vectors run along the output's channels, so if those are few the two change places.
  if (is_narrow(outputs) && !is_narrow(inputs) && has_unit_strides(window)) {
    return laid_out(flipped(exchanged(weight_of(reversed(window), output, image, false), 1)), row_major);
  }
  TiledWeightGradient op{is_depthwise ? Algorithm::depthwise : Algorithm::direct, tiled_axes(window, image.sizes())};
  if (!is_depthwise && suits_winograd(op.axes, image.size(0), inputs, outputs)) op.algorithm = Algorithm::winograd;
  Tensor found = call(std::move(op), {image, output});
  if (image.ndim() == 4) return found;
  return laid_out(swapaxes(reshape(found, {outputs, window[0].kernel, -1, window[1].kernel, window[2].kernel}), 1, 2),
                  row_major);
}

/// A patch holds every position between a window's taps, and the axes list every position.
bool is_moderate(const WindowAxis& axis) {
  return std::max(axis.stride, axis.dilation) <= 32 && std::max(axis.before, axis.after) <= 1024;
}

Tensor convolve(const Problem& problem, const Tensors& x, const Ints& sizes, bool is_invariant) {
  const auto& [unknown, window, groups] = problem;
  const Ints weight = unknown == Problem::weight ? sizes : x[1].sizes();
  const bool is_depthwise = groups > 1 && weight[0] == groups && weight[1] == 1;
  if (groups > 1 && !is_depthwise &&
      (unknown == Problem::weight || std::min(weight[0] / groups, weight[1]) < min_group_channels)) {
    return {};
  }
  if (unknown == Problem::weight) return weight_of(window, x[0], x[1], is_depthwise);
  if (unknown == Problem::output) return output_of(window, x[0], x[1], x.size() > 2 ? x[2] : Tensor(), is_invariant);
  const Tensor filters = exchanged(x[1], groups);
  if (has_unit_strides(window)) return output_of(reversed(window), x[0], flipped(filters), {}, is_invariant);
  return image_by_phases(window, x[0], filters, sizes, is_invariant);
}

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
                                      std::ranges::all_of(problem->window, is_moderate)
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

/// Undefined if it stays with oneDNN. The inputs are float32 or bfloat16.
Tensor replacement(const Rewriter& graph, const Node& node, Tensors inputs) {
  Ints sizes = graph.layout(node.outputs[0]).sizes;
  const size_t rank = sizes.size();
  const bool is_invariant = graph.is_invariant(node.inputs[1]);
  std::optional<Problem> problem = graph.capabilities(&node).convolution;
  if (!problem) {
    // Many rows repay packing at each call, and the product can then take an epilogue.
    const bool is_tall = rank == 2 && sizes[0] >= 512 && sizes[1] >= 64 && array_of(inputs[0]).strides[1] == 1 &&
                         inputs[0].size(1) <= 512;
    if (rank != 2 || !(is_invariant || is_tall)) return {};
    return as_matrix(output_of(Window(2), as_image(inputs[0]), as_filters(inputs[1]), {}, true));
  }
  if (!std::ranges::all_of(problem->window, is_moderate)) return {};
  if (rank > 3) return convolve(*problem, inputs, sizes, is_invariant);
  // A line is an image of one row.
  problem->window.insert_at(0, {});
  for (const int i : {0, 1}) inputs[i] = expand_dims(inputs[i], 2);
  sizes.insert_at(2, 1);
  const Tensor result = convolve(*problem, inputs, sizes, is_invariant);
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
    const bool suits = compute_dtype(output.dtype) == float32 && onednn::suits_vectors(output.dtype);
    if (!suits || !output.device.is_cpu() || output.count() == 0 || std::ranges::any_of(node.inputs, is_empty)) {
      return Tensor();
    }
    if (graph.is_invariant(node.outputs[0])) return Tensor();  // it will hardly ever run
    if (Tensor sums = integer_product(graph, node); sums.defined()) return sums;
    // A packed weight would have twice the bytes to read.
    if (capabilities.is_matmul && is_half(output.dtype) &&
        is_thin(graph.layout(node.inputs[0]), graph.layout(node.inputs[1])))
      return Tensor();
    Tensors inputs = graph.tensors(node.inputs);
    for (Tensor& input : inputs) input = input.dtype() == float16 ? input.astype(float32) : input;
    const Tensor result = replacement(graph, node, inputs);
    return result.defined() ? result.astype(output.dtype) : result;
  });
}

}  // namespace brim::detail::cpu
