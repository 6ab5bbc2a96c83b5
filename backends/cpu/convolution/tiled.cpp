// What the kernels of all algorithms share.

#include "brim/backends/cpu/convolution/tiled.h"

#include <unistd.h>

#include <bit>
#include <cmath>

#include "brim/framework/runtime/allocator.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {

Kernel tiled_convolution(const TiledConvolution& op, Arrays inputs, const Array& output) {
  const Array& image = inputs[0];
  if (op.algorithm == Algorithm::winograd) return winograd_convolution(op, image, output);
  Kernel strips = strip_convolution(op, inputs, output);
  const auto has_zeros = [](const TiledAxis& axis) { return std::ranges::count(axis.sources, TiledAxis::zero) > 0; };
  if (strips && std::ranges::none_of(op.axes, has_zeros)) return strips;
  const bool is_depthwise = op.algorithm == Algorithm::depthwise;
  Kernel general = leaving_out_padding(
      op, image, is_depthwise ? depthwise_convolution(op, image) : direct_convolution(op, image, output));
  if (!strips) return general;
  // A pad's zeros count only where they meet a weight that is not finite.
  return [strips = std::move(strips), general = std::move(general), packed = PackedSizes(op, image)](
             Arrays in, Arrays out) { (packed.is_finite(in[1]) ? strips : general)(in, out); };
}

Kernel tiled_weight_gradient(const TiledWeightGradient& op, const Array& image, const Array& output) {
  if (op.algorithm == Algorithm::winograd) return winograd_weight_gradient(op.axes, image, output);
  const bool is_depthwise = op.algorithm == Algorithm::depthwise;
  return leaving_out_padding(
      op, is_depthwise ? depthwise_weight_gradient(op, image) : direct_weight_gradient(op.axes, image, output));
}

PackedSizes::PackedSizes(const TiledConvolution& op, const Array& image)
    : words(op.algorithm == Algorithm::depthwise ? op.group_channels : words_for(image.sizes[1], op.is_paired)),
      columns(op.channels),
      depth(words * layers_of(op.axes) * op.axes[0].window.kernel) {
  (op.algorithm == Algorithm::narrow ? columns : depth) *= op.axes[1].window.kernel;
  pitch = panel_kernels().pitch(columns);
  last_row_start = pitch * depth;
}

bool has_nan(const float* values, int64_t count) {
  int found = 0;
  for (int64_t i = 0; i < count; ++i) found |= static_cast<int>(std::isnan(values[i]));
  return found != 0;
}

void activate(const TiledConvolution& op, ElementRows out, int64_t rows, int64_t columns) {
  const Activation::Block block{out.start.data, out.offsets};
  if (op.activation) op.activation->apply(block, {}, block, rows, columns);
}

Epilogue epilogue_of(const TiledConvolution& op, Arrays inputs) {
  const int first = op.weights_end();
  const Array* operands = op.steps.empty() ? nullptr : &inputs[op.has_bias ? first + 1 : first];
  return {.bias = op.has_bias ? inputs[first].as<float>() : nullptr,
          .steps = op.steps,
          .operands = operands != nullptr ? operands->as<float>() : nullptr,
          .operand_pitch = operands != nullptr ? operands->count() / std::ssize(op.steps) : 0,
          .has_relu = op.has_relu};
}

std::vector<int64_t> stretch_lengths(const TiledAxis& axis) {
  const std::vector<int64_t>& sources = axis.sources;
  std::vector<int64_t> lengths(sources.size(), 1);
  for (int64_t i = std::ssize(sources) - 2; i >= 0; --i) {
    if (sources[i] >= 0 && sources[i + 1] == sources[i] + 1) lengths[i] += lengths[i + 1];
  }
  return lengths;
}

bool has_padding(const TiledAxes& axes) {
  return std::ranges::any_of(axes,
                             [](const TiledAxis& x) { return x.meets_padding(0) || x.meets_padding(x.size() - 1); });
}

int64_t cache_elements() {
  static const int64_t bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10, 2048 << 10);
  return bytes * 3 / 4 / int64_t{sizeof(float)};
}

void gather_weights(const PanelKernels& kernels, const Array& weight, const PanelColumns& columns,
                    int64_t first_channel, int64_t channels, float* to, int64_t channel_stride, int64_t tap_stride) {
  const Ints& strides = weight.strides;
  const int64_t height = weight.sizes[2];
  const int64_t width = weight.sizes[3];
  Elements from = Elements(weight) + columns.first * strides[0] + first_channel * strides[1];
  if (height * width == 1)
    return kernels.copy({to, channel_stride}, {from, strides[1], strides[0]}, channels, columns.size);
  const bool is_one_run = height == 1 || width == 1 || strides[2] == width * strides[3];
  const int64_t run = is_one_run ? height * width : width;
  const int64_t step = strides[width == 1 ? 2 : 3];
  if (is_one_run && strides[1] == run * step && channel_stride == run * tap_stride)
    return kernels.copy({to, tap_stride}, {from, step, strides[0]}, channels * run, columns.size);
  for (int64_t channel = 0; channel < channels; ++channel, to += channel_stride, from = from + strides[1]) {
    for (int64_t row = 0; row * run < height * width; ++row) {
      kernels.copy({to + row * run * tap_stride, tap_stride}, {from + row * strides[2], step, strides[0]}, run,
                   columns.size);
    }
  }
}

int64_t count_splits(int64_t tasks, int64_t terms, int64_t min_terms) {
  constexpr int64_t enough_tasks = 16;
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::max<int64_t>(1, std::min(enough_tasks / tasks, terms / min_terms))));
}

void sum_over_splits(const Array& result, int64_t tasks, int64_t splits, int64_t task_elements,
                     const std::function<void(int64_t, int64_t, float*)>& add_part) {
  const int64_t count = result.count();
  const Storage partials((splits - 1) * result.bytes(), Device());
  const auto data_of = [&](int64_t split) {
    return split == 0 ? result.as<float>() : reinterpret_cast<float*>(partials.data()) + (split - 1) * count;
  };
  parallel_for(tasks * splits, task_elements, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) add_part(i % tasks, i / tasks, data_of(i / tasks));
  });
  parallel_for(splits > 1 ? count : 0, splits, [&](int64_t begin, int64_t end) {
    for (int64_t split = 1; split < splits; ++split) {
      std::transform(data_of(0) + begin, data_of(0) + end, data_of(split) + begin, data_of(0) + begin, std::plus());
    }
  });
}

}  // namespace brim::detail::cpu
