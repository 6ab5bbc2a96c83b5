// Convolutions as products of an image's windows, read where they lie in a patch, with panels of the weight.

#include "brim/framework/threads.h"
#include "brim/ops/cpu/patches.h"
#include "brim/ops/cpu/scratch.h"

namespace brim::detail::cpu {
namespace {

bool shares_evenly(int64_t panels) {
  return 8 * divide_up(panels, get_num_threads()) * get_num_threads() <= 9 * panels;
}

class Convolution {
 public:
  Convolution(const TiledConvolution& op, const Array& image, const Array& response)
      : op_(op),
        is_narrow_(op.algorithm == Algorithm::narrow),
        is_depthwise_(op.algorithm == Algorithm::depthwise),
        columns_(op.channels * (is_narrow_ ? op.axes[1].window.kernel : 1)),
        panels_(divide_up(columns_, kernels_.width)),
        panel_depth_((is_depthwise_ ? 1 : image.sizes[1]) * op.axes[0].window.kernel *
                     (is_narrow_ ? 1 : op.axes[1].window.kernel)),
        // Where the weight is larger than the image, each thread reads its own part of the weight.
        groups_(!is_narrow_ && columns_ * panel_depth_ > image.count() && shares_evenly(panels_) ? get_num_threads()
                                                                                                 : 1),
        group_panels_(divide_up(panels_, groups_)),
        patches_(op.axes, image, block_pixels(image, response), get_num_threads() / groups_) {
    const WindowAxis& across = op.axes[1].window;
    if (is_depthwise_) {
      for (int64_t row = 0; row < op.axes[0].window.kernel; ++row) {
        segments_.push_back(row * op.axes[0].window.dilation * patches_.row_pitch());
      }
      segment_depth_ = across.kernel;
      segment_step_ = across.dilation * patches_.column_pitch();
      return;
    }
    const int64_t taps = is_narrow_ ? 1 : across.kernel;
    const int64_t most_depth = cache_elements() / 16 / kernels_.pitch(std::min(columns_, kernels_.width));
    const bool row_is_one_run = across.dilation == 1 && taps * image.sizes[1] <= most_depth;
    const int64_t run = image.sizes[1] * (row_is_one_run ? taps : 1);
    for (segment_depth_ = run; segment_depth_ > most_depth && segment_depth_ % 2 == 0;) segment_depth_ /= 2;
    for (int64_t row = 0; row < op.axes[0].window.kernel; ++row) {
      for (int64_t column = 0; column < (row_is_one_run ? 1 : taps); ++column) {
        const int64_t start = row * op.axes[0].window.dilation * patches_.row_pitch() +
                              column * across.dilation * patches_.column_pitch();
        for (int64_t done = 0; done < run; done += segment_depth_) segments_.push_back(start + done);
      }
    }
    slabs_ = divide_up(std::ssize(segments_), std::max<int64_t>(1, most_depth / segment_depth_));
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    // A narrow block needs all its panels before it can finish.
    const int64_t steps = is_narrow_ ? 1 : group_panels_;
    const int64_t tasks = groups_ * patches_.count() * steps;
    const int64_t work = outputs[0].count() * divide_up(panel_depth_, is_depthwise_ ? 4 : 16) + inputs[1].count();
    parallel_for(tasks, divide_up(work, tasks), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end;) {
        const int64_t count = std::min(end - task, steps - task % steps);
        const int64_t first = task / steps / patches_.count() * steps;
        run_block(inputs, outputs[0], patches_[task / steps % patches_.count()], first, task % steps, count);
        task += count;
      }
    });
  }

 private:
  int64_t block_pixels(const Array& image, const Array& response) const {
    const int64_t pixels = response.count() / op_.channels;
    const int64_t read_by_pixel = image.sizes[1] * op_.axes[0].window.stride * op_.axes[1].window.stride;
    if (groups_ > 1 && pixels * read_by_pixel <= cache_elements() / 2) return pixels;
    return std::clamp<int64_t>(cache_elements() / 4 / read_by_pixel, 96, is_narrow_ ? 2048 : 512);
  }

  /// The panels first_panel + step, and on, of a group that starts at `first_panel`.
  void run_block(Arrays inputs, const Array& response, const Patches::Block& block, int64_t first_panel, int64_t step,
                 int64_t count) const {
    thread_local Scratch scratch;
    const int64_t width = block.columns.size + (is_narrow_ ? op_.axes[1].span() - 1 : 0);
    const int64_t rows = block.lines.size * width;
    auto* windows = scratch.take<int64_t>(3 * rows);
    const Rows patch = patches_.load(inputs[0], block);
    const int64_t window_step = op_.axes[1].window.stride * patches_.column_pitch();
    for (int64_t line = 0; line < block.lines.size; ++line) {
      for (int64_t i = 0; i < width; ++i) windows[line * width + i] = patch.offsets[line] + i * window_step;
    }
    const Rows out{response.as<float>(), windows + rows};
    patches_.find_pixels(response, block, windows + rows);
    Epilogue epilogue{.bias = op_.has_bias ? inputs[2].as<float>() : nullptr, .rectifies = op_.rectifies};
    if (op_.has_addend) {
      const Array& addend = inputs[inputs.size() - 1];
      patches_.find_pixels(addend, block, windows + 2 * rows);
      epilogue.addend = {addend.as<float>(), windows + 2 * rows};
    }

    const Rows left{patch.data, windows};
    if (is_narrow_) return run_narrow(left, inputs[1], block, out, epilogue);
    for (int64_t i = step; i < std::min(step + count, panels_ - first_panel); ++i) {
      multiply(left, rows, inputs[1], first_panel + i, std::min(panels_ - 1, first_panel + (i + 1) % group_panels_),
               out, epilogue);
    }
  }

  void multiply(Rows left, int64_t rows, const Array& weight, int64_t panel, int64_t next_panel, Rows out,
                Epilogue epilogue) const {
    const PanelColumns columns(kernels_, columns_, panel);
    const PanelColumns next(kernels_, columns_, next_panel);
    out.data += columns.first;
    if (is_depthwise_) left.data += columns.first;
    const auto kernel = is_depthwise_ ? kernels_.multiply_depthwise : kernels_.multiply;
    if (epilogue.bias != nullptr) epilogue.bias += columns.first;
    if (epilogue.addend.data != nullptr) epilogue.addend.data += columns.first;
    const bool rectifies = epilogue.rectifies;
    const float* slab = weight.as<float>() + columns.first * panel_depth_;
    for (int64_t index = 0; index < slabs_; ++index, epilogue = {.addend = out}) {
      const Part part(std::ssize(segments_), slabs_, index);
      const bool is_last = index + 1 == slabs_;
      const int64_t depth = part.size * segment_depth_;
      const float* after = slab + depth * columns.pitch;
      epilogue.rectifies = rectifies && is_last;
      kernel({.left = left,
              .rows = rows,
              .segments = std::span(segments_).subspan(part.first, part.size),
              .depth = segment_depth_,
              .step = segment_step_,
              .panel = std::exchange(slab, after),
              .columns = columns.size,
              .out = out,
              .epilogue = epilogue,
              .next = is_last ? weight.as<float>() + next.first * panel_depth_ : after,
              .next_size = depth * (is_last ? next.pitch : columns.pitch),
              .is_out_cached = index > 0 || is_narrow_});
    }
  }

  void run_narrow(Rows left, const Array& weight, const Patches::Block& block, Rows out,
                  const Epilogue& epilogue) const {
    thread_local Scratch offset_scratch;
    thread_local Scratch sum_scratch;
    const WindowAxis& across = op_.axes[1].window;
    const int64_t width = block.columns.size + op_.axes[1].span() - 1;
    const int64_t pitch = kernels_.pitch(columns_);
    auto* offsets = offset_scratch.take<int64_t>(width);
    for (int64_t i = 0; i < width; ++i) offsets[i] = i * pitch;
    const Rows sums{sum_scratch.take<float>(width * pitch), offsets};
    for (int64_t line = 0, pixel = 0; line < block.lines.size; ++line, left.offsets += width) {
      for (int64_t panel = 0; panel < panels_; ++panel) multiply(left, width, weight, panel, panel, sums, {});
      for (int64_t column = 0; column < block.columns.size; ++column, ++pixel) {
        for (int64_t channel = 0; channel < op_.channels; ++channel) {
          float sum = epilogue.bias != nullptr ? epilogue.bias[channel] : 0;
          const float* terms = sums[column] + channel;
          for (int64_t tap = 0; tap < across.kernel; ++tap)
            sum += terms[tap * (across.dilation * pitch + op_.channels)];
          if (epilogue.addend.data != nullptr) sum += epilogue.addend[pixel][channel];
          out[pixel][channel] = epilogue.rectifies && sum <= 0 ? 0 : sum;
        }
      }
    }
  }

  const PanelKernels& kernels_ = panel_kernels();
  const TiledConvolution& op_;
  bool is_narrow_;
  bool is_depthwise_;
  int64_t columns_;
  int64_t panels_;
  int64_t panel_depth_;
  int64_t groups_;
  int64_t group_panels_;
  Patches patches_;
  std::vector<int64_t> segments_;
  int64_t segment_depth_;
  int64_t segment_step_ = 1;
  /// A deep panel is taken in parts, each of which fits the cache together with the next.
  int64_t slabs_ = 1;
};

/// Each element of a window is a row on the left, and the panels hold the response's gradient.
class WeightGradient {
 public:
  WeightGradient(const TiledAxes& axes, const Array& image, const Array& response)
      : axes_(axes),
        panels_(divide_up(response.sizes[1], kernels_.width)),
        // A block's panel stays in the first-level cache.
        patches_(axes, image, std::min<int64_t>(512, 8192 / PanelColumns(kernels_, response.sizes[1], 0).pitch), 1),
        splits_(count_splits(panels_, patches_.count(), 4)) {
    const WindowAxis& down = axes[0].window;
    const WindowAxis& across = axes[1].window;
    const int64_t taps = down.kernel * across.kernel;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t start = tap / across.kernel * down.dilation * patches_.row_pitch() +
                            tap % across.kernel * across.dilation * patches_.column_pitch();
      for (int64_t channel = 0; channel < image.sizes[1]; ++channel) {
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
  void run_part(const Array& image, const Array& response, PanelColumns columns, Part blocks, float* result) const {
    thread_local Scratch sum_scratch;
    thread_local Scratch panel_scratch;
    const int64_t rows = std::ssize(elements_);
    const int64_t height = response.sizes[2];
    const Rows sums{sum_scratch.take<float>(rows * kernels_.width), sum_offsets_.data()};
    for (int64_t index = 0; index < blocks.size; ++index) {
      const Patches::Block block = patches_[blocks.first + index];
      auto* panel = panel_scratch.take<float>(block.pixels() * columns.pitch);
      for (int64_t i = 0, line = block.lines.first; i < block.lines.size; ++i, ++line) {
        float* from = response.as<float>() + columns.first * response.strides[1] +
                      pixel_offset(response, line / height, line % height, block.columns.first);
        kernels_.pack(panel + i * block.columns.size * columns.pitch, {from, response.strides[3], response.strides[1]},
                      block.columns.size, columns.size);
      }
      const Rows patch = patches_.load(image, block);
      kernels_.multiply({.left = {patch.data, elements_.data()},
                         .rows = rows,
                         .segments = {patch.offsets, static_cast<size_t>(block.lines.size)},
                         .depth = block.columns.size,
                         .step = axes_[1].window.stride * patches_.column_pitch(),
                         .panel = panel,
                         .columns = columns.size,
                         .out = sums,
                         .epilogue = {.addend = index == 0 ? Rows() : sums},
                         .is_out_cached = true});
    }
    kernels_.copy({result + columns.first * rows, rows}, {sums.data, 1, kernels_.width}, columns.size, rows);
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

Kernel direct_packing() {
  return [&kernels = panel_kernels()](Arrays inputs, Arrays outputs) {
    const Array& weight = inputs[0];
    const int64_t depth = weight.count() / weight.sizes[0];
    parallel_for(divide_up(weight.sizes[0], kernels.width), depth * kernels.width, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const PanelColumns columns(kernels, weight.sizes[0], index);
        float* panel = outputs[0].as<float>() + columns.first * depth;
        if (columns.size < columns.pitch) std::fill_n(panel, depth * columns.pitch, 0.0F);
        gather_weights(kernels, weight, columns, 0, weight.sizes[1], panel, columns.pitch,
                       weight.sizes[1] * columns.pitch);
      }
    });
  };
}

Kernel direct_convolution(const TiledConvolution& op, const Array& image, const Array& response) {
  return Convolution(op, image, response);
}

Kernel direct_weight_gradient(const TiledAxes& axes, const Array& image, const Array& response) {
  return WeightGradient(axes, image, response);
}

}  // namespace brim::detail::cpu
