// The gradient of a convolution's weight, summed directly. Each element of a window is a row on the left of a product,
// and the panels hold the output's gradient.

#include "brim/backends/cpu/convolution/patches.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

class WeightGradient {
 public:
  WeightGradient(const TiledAxes& axes, const Array& image, const Array& output, bool is_depthwise)
      : axes_(axes),
        is_depthwise_(is_depthwise),
        panels_(divide_up(output.sizes[1], kernels_.width)),
        // A depthwise panel reads only its own channels of a patch, so one task takes all panels.
        tasks_(is_depthwise ? 1 : panels_),
        patches_(axes, image, block_pixels(image, output), 1),
        splits_(count_splits(tasks_, patches_.count(), is_depthwise ? 1 : 4)) {
    const WindowAxis& down = axes[0].window;
    const WindowAxis& across = axes[1].window;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t start = tap / across.kernel * down.dilation * patches_.row_pitch() +
                            tap % across.kernel * across.dilation * patches_.column_pitch();
      for (int64_t channel = 0; channel < layers_of(axes) * (is_depthwise ? 1 : image.sizes[1]); ++channel) {
        elements_.push_back(start + channel * (is_depthwise ? image.sizes[1] : 1));
        sum_offsets_.push_back((channel * taps_ + tap) * kernels_.width);
      }
    }
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    const int64_t work =
        inputs[1].count() / (tasks_ * splits_) * divide_up(std::ssize(elements_), is_depthwise_ ? 4 : 32);
    sum_over_splits(outputs[0], tasks_, splits_, work, [this, &inputs](int64_t task, int64_t split, float* result) {
      run_part(inputs[0], inputs[1], {panels_, tasks_, task}, {patches_.count(), splits_, split}, result);
    });
    // A gradient that is not finite has then met padding, if anywhere, and made that tap NaN for every input channel.
    const int64_t layers = layers_of(axes_);
    for (int64_t i = 0; has_padding_ && i < outputs[0].sizes[0] * layers; ++i) {
      if (!has_nan(outputs[0].as<float>() + i * std::ssize(elements_) / layers, taps_)) continue;
      for (int64_t tap = 0; tap < layers * taps_; ++tap)
        sum_without_padding(inputs, outputs[0], tap / taps_, tap % taps_);
      break;
    }
  }

 private:
  /// A block's panel stays in the first-level cache, and a depthwise patch in the second.
  int64_t block_pixels(const Array& image, const Array& output) const {
    const int64_t fitting = std::min<int64_t>(512, 8192 / PanelColumns(kernels_, output.sizes[1], 0).pitch);
    const int64_t read_by_pixel = image.sizes[1] * layers_of(axes_) * axes_[0].window.stride * axes_[1].window.stride;
    return is_depthwise_ ? std::clamp<int64_t>(cache_elements() / 4 / read_by_pixel, 32, fitting) : fitting;
  }

  /// As the gradient of a kernel of one tap, over the windows in which that tap lies in the image.
  void sum_without_padding(Arrays inputs, Array weight, int64_t layer, int64_t tap) const {
    weight.sizes = {weight.sizes[0], weight.sizes[1] / layers_of(axes_), 1, 1};
    weight.data += (layer * weight.sizes[1] * taps_ + tap) * int64_t{sizeof(float)};
    const std::array place{tap / axes_[1].window.kernel, tap % axes_[1].window.kernel, layer};
    TiledAxes inside;
    Array output = inputs[1];
    for (int axis = 0; axis < output.rank() - 2; ++axis) {
      std::vector<int64_t>& sources = inside[axis].sources;
      sources.clear();
      for (int64_t i = 0; i < axes_[axis].size(); ++i) {
        const int64_t source = axes_[axis].source(i, place[axis]);
        if (source == TiledAxis::padding) continue;
        if (sources.empty()) output.data += i * output.strides[2 + axis] * item_size(output.dtype);
        sources.push_back(source);
      }
      output.sizes[2 + axis] = std::ssize(sources);
    }
    if (output.count() == 0) return fill_array(weight, 0);
    const StagedOutput result(weight, float32, axis_range(0, 4));
    WeightGradient(inside, inputs[0], output, is_depthwise_)(Arrays::List{&inputs[0], &output}, Arrays::List{&*result});
    result.commit();
  }

  void run_part(const Array& image, const Array& output, Part panels, Part blocks, float* result) const {
    thread_local Scratch scratch;
    const int64_t rows = std::ssize(elements_);
    auto* all_sums = scratch.take<float>(panels.size * rows * kernels_.width);
    for (int64_t index = 0; index < blocks.size; ++index) {
      const Patches::Block block = patches_[blocks.first + index];
      const Rows patch = patches_.load(image, block);
      for (int64_t i = 0; i < panels.size; ++i) {
        const PanelColumns columns(kernels_, output.sizes[1], panels.first + i);
        const Rows sums{all_sums + i * rows * kernels_.width, sum_offsets_.data()};
        (is_depthwise_ ? kernels_.multiply_depthwise : kernels_.multiply)(
            {.left = {patch.data + (is_depthwise_ ? columns.first : 0), elements_.data()},
             .rows = rows,
             .segments = {patch.offsets, static_cast<size_t>(block.lines.size)},
             .depth = block.columns.size,
             .step = axes_[1].window.stride * patches_.column_pitch(),
             .panel = panel_of(output, block, columns),
             .columns = columns.size,
             .out = sums,
             .epilogue = {.addend = index == 0 ? Rows() : sums},
             .is_out_cached = true});
        if (index + 1 < blocks.size) continue;
        kernels_.copy({result + columns.first * rows, rows}, {sums.data, 1, kernels_.width}, columns.size, rows);
      }
    }
  }

  const float* panel_of(const Array& output, const Patches::Block& block, const PanelColumns& columns) const {
    thread_local Scratch scratch;
    auto* panel = scratch.take<float>(block.pixels() * columns.pitch);
    for (int64_t i = 0, line = block.lines.first; i < block.lines.size; ++i, ++line) {
      const Elements from = Elements(output) + columns.first * output.strides[1] +
                            pixel_offset(output, line / output.sizes[2], line % output.sizes[2], block.columns.first);
      kernels_.pack(panel + i * block.columns.size * columns.pitch, {from, output.strides[3], output.strides[1]},
                    block.columns.size, columns.size);
    }
    return panel;
  }

  const PanelKernels& kernels_ = panel_kernels();
  const TiledAxes& axes_;
  bool is_depthwise_;
  bool has_padding_ = has_padding(axes_);
  int64_t taps_ = axes_[0].window.kernel * axes_[1].window.kernel;
  int64_t panels_;
  int64_t tasks_;
  Patches patches_;
  int64_t splits_;
  std::vector<int64_t> elements_;     // of a window, in the order of the patch's memory
  std::vector<int64_t> sum_offsets_;  // of each of those, in the order of the weight's
};

}  // namespace

Kernel direct_weight_gradient(const TiledAxes& axes, const Array& image, const Array& output, bool is_depthwise) {
  return WeightGradient(axes, image, output, is_depthwise);
}

}  // namespace brim::detail::cpu
