// The gradient of a convolution's weight, summed directly. Each element of a window is a row on the left of a product,
// and the panels hold the output's gradient.

#include "brim/backends/cpu/convolution/patches.h"
#include "brim/backends/cpu/util/scratch.h"

namespace brim::detail::cpu {
namespace {

class WeightGradient {
 public:
  WeightGradient(const TiledAxes& axes, const Array& image, const Array& output)
      : axes_(axes),
        panels_(divide_up(output.sizes[1], kernels_.width)),
        // A block's panel stays in the first-level cache.
        patches_(axes, image, std::min<int64_t>(512, 8192 / PanelColumns(kernels_, output.sizes[1], 0).pitch), 1),
        splits_(count_splits(panels_, patches_.count(), 4)) {
    const WindowAxis& down = axes[0].window;
    const WindowAxis& across = axes[1].window;
    const int64_t taps = down.kernel * across.kernel;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t start = tap / across.kernel * down.dilation * patches_.row_pitch() +
                            tap % across.kernel * across.dilation * patches_.column_pitch();
      for (int64_t channel = 0; channel < layers_of(axes) * image.sizes[1]; ++channel) {
        elements_.push_back(start + channel);
        sum_offsets_.push_back((channel * taps + tap) * kernels_.width);
      }
    }
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    const int64_t work = inputs[1].count() / (panels_ * splits_) * divide_up(std::ssize(elements_), 32);
    sum_over_splits(outputs[0], panels_, splits_, work, [this, &inputs](int64_t panel, int64_t split, float* result) {
      run_part(inputs[0], inputs[1], {kernels_, inputs[1].sizes[1], panel}, {patches_.count(), splits_, split}, result);
    });
  }

 private:
  void run_part(const Array& image, const Array& output, PanelColumns columns, Part blocks, float* result) const {
    thread_local Scratch scratch;
    const int64_t rows = std::ssize(elements_);
    const Rows sums{scratch.take<float>(rows * kernels_.width), sum_offsets_.data()};
    for (int64_t index = 0; index < blocks.size; ++index) {
      const Patches::Block block = patches_[blocks.first + index];
      const Rows patch = patches_.load(image, block);
      kernels_.multiply({.left = {patch.data, elements_.data()},
                         .rows = rows,
                         .segments = {patch.offsets, static_cast<size_t>(block.lines.size)},
                         .depth = block.columns.size,
                         .step = axes_[1].window.stride * patches_.column_pitch(),
                         .panel = panel_of(output, block, columns),
                         .columns = columns.size,
                         .out = sums,
                         .epilogue = {.addend = index == 0 ? Rows() : sums},
                         .is_out_cached = true});
    }
    kernels_.copy({result + columns.first * rows, rows}, {sums.data, 1, kernels_.width}, columns.size, rows);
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
  int64_t panels_;
  Patches patches_;
  int64_t splits_;
  std::vector<int64_t> elements_;     // of a window, in the order of the patch's memory
  std::vector<int64_t> sum_offsets_;  // of each of those, in the order of the weight's
};

}  // namespace

Kernel direct_weight_gradient(const TiledAxes& axes, const Array& image, const Array& output) {
  return WeightGradient(axes, image, output);
}

}  // namespace brim::detail::cpu
