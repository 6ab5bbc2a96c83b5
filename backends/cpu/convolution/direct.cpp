// Convolutions as products of an image's windows, read where they lie in a patch, with panels of the weight.

#include <cmath>

#include "brim/backends/cpu/convolution/patches.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

bool shares_evenly(int64_t panels) {
  return 8 * divide_up(panels, get_num_threads()) * get_num_threads() <= 9 * panels;
}

bool has_padding(const TiledAxes& axes) {
  return std::ranges::any_of(axes,
                             [](const TiledAxis& x) { return x.meets_padding(0) || x.meets_padding(x.size() - 1); });
}

bool has_nan(const float* values, int64_t count) {
  int found = 0;
  for (int64_t i = 0; i < count; ++i) found |= static_cast<int>(std::isnan(values[i]));
  return found != 0;
}

class Convolution {
 public:
  Convolution(const TiledConvolution& op, const Array& image, const Array& output)
      : op_(op),
        is_narrow_(op.algorithm == Algorithm::narrow),
        is_depthwise_(op.algorithm == Algorithm::depthwise),
        is_one_row_(!is_narrow_ && !is_depthwise_ && output.count() == op.channels),
        columns_(op.channels * (is_narrow_ ? op.axes[1].window.kernel : 1)),
        panels_(divide_up(columns_, kernels_.width)),
        panel_depth_((is_depthwise_ ? 1 : image.sizes[1]) * op.axes[0].window.kernel *
                     (is_narrow_ ? 1 : op.axes[1].window.kernel)),
        // Where the weight is larger than the image, each thread reads its own part of the weight.
        groups_(!is_narrow_ && columns_ * panel_depth_ > image.count() && shares_evenly(panels_) ? get_num_threads()
                                                                                                 : 1),
        group_panels_(divide_up(panels_, groups_)),
        patches_(op.axes, image, block_pixels(image, output), get_num_threads() / groups_) {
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
    const int64_t max_depth = cache_elements() / 16 / kernels_.pitch(std::min(columns_, kernels_.width));
    const bool row_is_one_run = across.dilation == 1 && taps * image.sizes[1] <= max_depth;
    const int64_t run = image.sizes[1] * (row_is_one_run ? taps : 1);
    for (segment_depth_ = run; segment_depth_ > max_depth && segment_depth_ % 2 == 0;) segment_depth_ /= 2;
    for (int64_t row = 0; row < op.axes[0].window.kernel; ++row) {
      for (int64_t column = 0; column < (row_is_one_run ? 1 : taps); ++column) {
        const int64_t start = row * op.axes[0].window.dilation * patches_.row_pitch() +
                              column * across.dilation * patches_.column_pitch();
        for (int64_t done = 0; done < run; done += segment_depth_) segments_.push_back(start + done);
      }
    }
    slabs_ = divide_up(std::ssize(segments_), std::max<int64_t>(1, max_depth / segment_depth_));
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    // The products take padding for zeros, which is wrong for a weight that is not finite. The border is then summed
    // apart, and first, since the output may take the addend's place.
    std::vector<std::pair<float*, float>> border;
    if (has_padding_ && has_nan(inputs[1].as<float>() + kernels_.pitch(columns_) * panel_depth_, columns_)) {
      border = sum_border(inputs, outputs[0]);
    }
    // A narrow block needs all its panels before it can finish.
    const int64_t steps = is_narrow_ ? 1 : group_panels_;
    const int64_t tasks = groups_ * patches_.count() * steps;
    const int64_t work = outputs[0].count() * divide_up(panel_depth_, is_depthwise_ ? 4 : 16) + inputs[1].count();
    // A loop multiplies by one weight again and again. Every other time it starts with what is still in the cache.
    thread_local bool goes_back = false;
    const bool is_reversed = is_one_row_ && (goes_back = !goes_back);
    parallel_for(tasks, divide_up(work, tasks), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end;) {
        const int64_t count = std::min(end - task, steps - task % steps);
        const int64_t first = task / steps / patches_.count() * steps;
        run_block(inputs, outputs[0], patches_[task / steps % patches_.count()], first,
                  is_reversed ? steps - task % steps - count : task % steps, count);
        task += count;
      }
    });
    for (const auto& [place, value] : border) *place = value;
  }

 private:
  std::vector<std::pair<float*, float>> sum_border(Arrays inputs, const Array& output) const {
    const Epilogue epilogue = epilogue_of(op_, inputs);
    const Array& last = inputs[inputs.size() - 1];
    std::vector<std::pair<float*, float>> results;
    for (int64_t line = 0; line < output.sizes[0] * output.sizes[2]; ++line) {
      const int64_t sample = line / output.sizes[2];
      const int64_t row = line % output.sizes[2];
      for (int64_t column = 0; column < output.sizes[3]; ++column) {
        if (!op_.axes[0].meets_padding(row) && !op_.axes[1].meets_padding(column)) continue;
        const float* addend = op_.has_addend ? last.as<float>() + pixel_offset(last, sample, row, column) : nullptr;
        for (int64_t channel = 0; channel < op_.channels; ++channel) {
          const float sum =
              sum_window(inputs, sample, row, column, channel) + (op_.has_bias ? epilogue.bias[channel] : 0);
          results.emplace_back(output.as<float>() + pixel_offset(output, sample, row, column) + channel,
                               finish_sum(sum, epilogue, addend, channel));
        }
      }
    }
    return results;
  }

  float sum_window(Arrays inputs, int64_t sample, int64_t row, int64_t column, int64_t channel) const {
    const Array& image = inputs[0];
    const int64_t depth = is_depthwise_ ? 1 : image.sizes[1];
    const int64_t width = op_.axes[1].window.kernel;
    float sum = 0;
    for (int64_t tap = 0; tap < op_.axes[0].window.kernel * width; ++tap) {
      const int64_t y = op_.axes[0].source(row, tap / width);
      const int64_t x = op_.axes[1].source(column, tap % width);
      if (y == TiledAxis::padding || x == TiledAxis::padding) continue;
      const int64_t filter = channel + (is_narrow_ ? tap % width * op_.channels : 0);
      const PanelColumns panel(kernels_, columns_, filter / kernels_.width);
      const float* weights = inputs[1].as<float>() + panel.first * panel_depth_ + (filter - panel.first) +
                             (is_narrow_ ? tap / width : tap) * depth * panel.pitch;
      const int64_t pixel = pixel_offset(image, sample, y, x) + (is_depthwise_ ? channel * image.strides[1] : 0);
      // Stopping at a NaN keeps a model that has diverged from crawling.
      for (int64_t i = 0; i < depth && !std::isnan(sum); ++i) {
        sum += weights[i * panel.pitch] * (y < 0 || x < 0 ? 0 : image.as<float>()[pixel + i * image.strides[1]]);
      }
    }
    return sum;
  }

  int64_t block_pixels(const Array& image, const Array& output) const {
    const int64_t pixels = output.count() / op_.channels;
    const int64_t read_by_pixel = image.sizes[1] * op_.axes[0].window.stride * op_.axes[1].window.stride;
    if (groups_ > 1 && pixels * read_by_pixel <= cache_elements() / 2) return pixels;
    return std::clamp<int64_t>(cache_elements() / 4 / read_by_pixel, 96, is_narrow_ ? 2048 : 512);
  }

  /// The panels first_panel + step, and on, of a group that starts at `first_panel`.
  void run_block(Arrays inputs, const Array& output, const Patches::Block& block, int64_t first_panel, int64_t step,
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
    const Rows out{output.as<float>(), windows + rows};
    patches_.find_pixels(output, block, windows + rows);
    Epilogue epilogue = epilogue_of(op_, inputs);
    if (op_.has_addend) {
      const Array& addend = inputs[inputs.size() - 1];
      patches_.find_pixels(addend, block, windows + 2 * rows);
      epilogue.addend = {addend.as<float>(), windows + 2 * rows};
    }

    const Rows left{patch.data, windows};
    if (is_narrow_) return run_narrow(left, inputs[1], block, out, epilogue);
    if (is_one_row_) {
      const int64_t first = (first_panel + step) * kernels_.width;
      const int64_t whole = std::clamp<int64_t>((columns_ - first) / kernels_.width, 0, count);
      kernels_.multiply_row({.left = left,
                             .rows = 1,
                             .segments = segments_,
                             .depth = segment_depth_,
                             .panel = inputs[1].as<float>() + first * panel_depth_,
                             .columns = kernels_.width,
                             .out = {out.data + first, out.offsets},
                             .epilogue = epilogue + first},
                            whole);
      step += whole;
      count -= whole;
    }
    for (int64_t i = step; i < std::min(step + count, panels_ - first_panel); ++i) {
      multiply(left, rows, inputs[1], first_panel + i, std::min(panels_ - 1, first_panel + (i + 1) % group_panels_),
               out, epilogue);
    }
  }

  void multiply(Rows left, int64_t rows, const Array& weight, int64_t panel, int64_t next_panel, Rows out,
                const Epilogue& whole) const {
    const PanelColumns columns(kernels_, columns_, panel);
    const PanelColumns next(kernels_, columns_, next_panel);
    out.data += columns.first;
    if (is_depthwise_) left.data += columns.first;
    const auto kernel = is_depthwise_ ? kernels_.multiply_depthwise : kernels_.multiply;
    const Epilogue last = whole + columns.first;
    // Not in the output, which may still hold the addend.
    const Rows partial = slabs_ > 1 ? take_rows(rows) : Rows();
    const float* slab = weight.as<float>() + columns.first * panel_depth_;
    for (int64_t index = 0; index < slabs_; ++index) {
      const Part part(std::ssize(segments_), slabs_, index);
      const bool is_last = index + 1 == slabs_;
      const int64_t depth = part.size * segment_depth_;
      const float* after = slab + depth * columns.pitch;
      Epilogue epilogue = is_last ? last : Epilogue();
      epilogue.bias = index == 0 ? last.bias : nullptr;
      epilogue.earlier = index == 0 ? Rows() : partial;
      kernel({.left = left,
              .rows = rows,
              .segments = std::span(segments_).subspan(part.first, part.size),
              .depth = segment_depth_,
              .step = segment_step_,
              .panel = std::exchange(slab, after),
              .columns = columns.size,
              .out = is_last ? out : partial,
              .epilogue = epilogue,
              .next = is_last ? weight.as<float>() + next.first * panel_depth_ : after,
              .next_size = depth * (is_last ? next.pitch : columns.pitch),
              .is_out_cached = !is_last || is_narrow_});
    }
  }

  Rows take_rows(int64_t rows) const {
    thread_local Scratch offset_scratch;
    thread_local Scratch sum_scratch;
    auto* offsets = offset_scratch.take<int64_t>(rows);
    for (int64_t i = 0; i < rows; ++i) offsets[i] = i * kernels_.width;
    return {sum_scratch.take<float>(rows * kernels_.width), offsets};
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
        const float* addend = op_.has_addend ? epilogue.addend[pixel] : nullptr;
        for (int64_t channel = 0; channel < op_.channels; ++channel) {
          float sum = epilogue.bias != nullptr ? epilogue.bias[channel] : 0;
          const float* terms = sums[column] + channel;
          for (int64_t tap = 0; tap < across.kernel; ++tap)
            sum += terms[tap * (across.dilation * pitch + op_.channels)];
          out[pixel][channel] = finish_sum(sum, epilogue, addend, channel);
        }
      }
    }
  }

  const PanelKernels& kernels_ = panel_kernels();
  const TiledConvolution& op_;
  bool has_padding_ = has_padding(op_.axes);
  bool is_narrow_;
  bool is_depthwise_;
  bool is_one_row_;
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

/// Each element of a window is a row on the left, and the panels hold the output's gradient.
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
    // A gradient that is not finite has then met padding, if anywhere, and made that tap NaN for every input channel.
    const int64_t taps = axes_[0].window.kernel * axes_[1].window.kernel;
    for (int64_t i = 0; has_padding_ && i < outputs[0].sizes[0]; ++i) {
      if (!has_nan(outputs[0].as<float>() + i * std::ssize(elements_), taps)) continue;
      for (int64_t tap = 0; tap < taps; ++tap) sum_without_padding(inputs, outputs[0], tap);
      break;
    }
  }

 private:
  /// As the gradient of a 1x1 kernel, over the windows in which that tap lies in the image.
  void sum_without_padding(Arrays inputs, Array weight, int64_t tap) const {
    weight.data += tap * int64_t{sizeof(float)};
    weight.sizes[2] = weight.sizes[3] = 1;
    const int64_t width = axes_[1].window.kernel;
    TiledAxes inside;
    Array output = inputs[1];
    for (const int axis : {0, 1}) {
      std::vector<int64_t>& sources = inside[axis].sources;
      for (int64_t i = 0; i < axes_[axis].size(); ++i) {
        const int64_t source = axes_[axis].source(i, axis == 0 ? tap / width : tap % width);
        if (source == TiledAxis::padding) continue;
        if (sources.empty()) output.data += i * output.strides[2 + axis] * int64_t{sizeof(float)};
        sources.push_back(source);
      }
      output.sizes[2 + axis] = std::ssize(sources);
    }
    if (output.count() == 0) return fill_array(weight, 0);
    const StagedOutput result(weight, float32, axis_range(0, 4));
    WeightGradient(inside, inputs[0], output)(Arrays::List{&inputs[0], &output}, Arrays::List{&*result});
    result.commit();
  }

  void run_part(const Array& image, const Array& output, PanelColumns columns, Part blocks, float* result) const {
    thread_local Scratch sum_scratch;
    thread_local Scratch panel_scratch;
    const int64_t rows = std::ssize(elements_);
    const int64_t height = output.sizes[2];
    const Rows sums{sum_scratch.take<float>(rows * kernels_.width), sum_offsets_.data()};
    for (int64_t index = 0; index < blocks.size; ++index) {
      const Patches::Block block = patches_[blocks.first + index];
      auto* panel = panel_scratch.take<float>(block.pixels() * columns.pitch);
      for (int64_t i = 0, line = block.lines.first; i < block.lines.size; ++i, ++line) {
        float* from = output.as<float>() + columns.first * output.strides[1] +
                      pixel_offset(output, line / height, line % height, block.columns.first);
        kernels_.pack(panel + i * block.columns.size * columns.pitch, {from, output.strides[3], output.strides[1]},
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
  bool has_padding_ = has_padding(axes_);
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
        float zero = 0;
        kernels.multiply(
            {.left = {&zero, one_segment},
             .rows = 1,
             .segments = one_segment,
             .depth = depth,
             .step = 0,
             .panel = panel,
             .columns = columns.pitch,
             .out = {outputs[0].as<float>() + kernels.pitch(weight.sizes[0]) * depth + columns.first, one_segment}});
      }
    });
  };
}

Kernel direct_convolution(const TiledConvolution& op, const Array& image, const Array& output) {
  return Convolution(op, image, output);
}

Kernel direct_weight_gradient(const TiledAxes& axes, const Array& image, const Array& output) {
  return WeightGradient(axes, image, output);
}

}  // namespace brim::detail::cpu
