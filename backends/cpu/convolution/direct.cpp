// Convolutions as products of an image's windows, read where they lie in a patch, with panels of the weight.

#include <bit>
#include <cmath>

#include "brim/backends/cpu/convolution/patches.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

bool shares_evenly(int64_t panels) {
  return 8 * divide_up(panels, get_num_threads()) * get_num_threads() <= 9 * panels;
}

/// The rest of the epilogue, for one sum that has its bias. `addend` points at its pixel, or is null.
float finish_sum(float sum, const Epilogue& epilogue, Elements addend, int64_t channel) {
  int64_t at = channel;
  for (const Opcode step : epilogue.steps) {
    const float x = epilogue.operands[std::exchange(at, at + epilogue.operand_pitch)];
    sum = step == Opcode::cast       ? float{BFloat16(sum)}
          : step == Opcode::add      ? sum + x
          : step == Opcode::multiply ? sum * x
                                     : sum / x;
  }
  if (addend.data != nullptr) sum = (addend.is_half ? float{BFloat16(sum)} : sum) + addend[channel];
  return epilogue.has_relu && sum <= 0 ? 0 : sum;
}

class Convolution {
 public:
  Convolution(const TiledConvolution& op, const Array& image, const Array& output)
      : op_(op),
        layers_(op.axes, image),
        is_narrow_(op.algorithm == Algorithm::narrow),
        picks_(op.algorithm == Algorithm::fours ? 4 : 1),
        is_depthwise_(op.algorithm == Algorithm::depthwise || picks_ > 1),
        is_one_row_(!op.is_integer && !is_narrow_ && !is_depthwise_ && output.count() == op.channels &&
                    output.dtype == float32),
        words_(words_for(image.sizes[1], op.is_paired)),
        columns_(op.channels * (is_narrow_ ? op.axes[1].window.kernel : 1)),
        panels_(divide_up(columns_, kernels_.width)),
        panel_depth_((is_depthwise_ ? picks_ : words_) * layers_.count() * op.axes[0].window.kernel *
                     (is_narrow_ ? 1 : op.axes[1].window.kernel)),
        // Where the weight is larger than the image, each thread reads its own part of the weight.
        groups_(!is_narrow_ && columns_ * panel_depth_ * 4 > image.bytes() && shares_evenly(panels_) ? get_num_threads()
                                                                                                     : 1),
        group_panels_(divide_up(panels_, groups_)),
        patches_(op.axes, image, block_pixels(output), get_num_threads() / groups_, op.is_paired) {
    const WindowAxis& across = op.axes[1].window;
    if (is_depthwise_) {
      for (int64_t i = 0; i < picks_ * layers_.count(); ++i) {
        for (int64_t row = 0; row < op.axes[0].window.kernel; ++row) {
          segments_.push_back(i % layers_.count() * image.sizes[1] +
                              row * op.axes[0].window.dilation * patches_.row_pitch());
        }
      }
      segment_depth_ = across.kernel;
      segment_step_ = across.dilation * patches_.column_pitch();
      return;
    }
    const int64_t taps = is_narrow_ ? 1 : across.kernel;
    const int64_t max_depth = cache_elements() / 16 / kernels_.pitch(std::min(columns_, kernels_.width));
    const int64_t channels = words_ * layers_.count();
    const bool row_is_one_run = across.dilation == 1 && taps * channels <= max_depth;
    const int64_t run = channels * (row_is_one_run ? taps : 1);
    for (segment_depth_ = run; segment_depth_ > max_depth && segment_depth_ % 2 == 0;) segment_depth_ /= 2;
    for (int64_t row = 0; row < op.axes[0].window.kernel; ++row) {
      for (int64_t column = 0; column < (row_is_one_run ? 1 : taps); ++column) {
        const int64_t start = row * op.axes[0].window.dilation * patches_.row_pitch() +
                              column * across.dilation * patches_.column_pitch();
        for (int64_t done = 0; done < run; done += segment_depth_) segments_.push_back(start + done);
      }
    }
    // Sums of integers stay exact in one piece.
    if (!op.is_integer) slabs_ = divide_up(std::ssize(segments_), std::max<int64_t>(1, max_depth / segment_depth_));
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    // The products take padding for zeros, which is wrong for a weight that is not finite. The border is then summed
    // apart, and first, since the output may take the addend's place.
    std::vector<std::pair<int64_t, float>> border;
    if (has_padding_ && has_nan(inputs[1].as<float>() + kernels_.pitch(columns_) * panel_depth_, columns_)) {
      border = sum_border(inputs, outputs[0]);
    }
    // A narrow block needs all its panels before it can finish.
    const int64_t steps = is_narrow_ ? 1 : group_panels_;
    const int64_t tasks = groups_ * patches_.count() * steps;
    const int64_t work = outputs[0].count() * divide_up(panel_depth_, is_depthwise_ ? 4 : 16) + inputs[1].count();
    // A loop multiplies by one weight again and again. Every other time it starts with what is still in the cache.
    thread_local bool goes_back = false;
    const bool is_reversed = !is_narrow_ && outputs[0].count() <= 12 * op_.channels && (goes_back = !goes_back);
    parallel_for(tasks, divide_up(work, tasks), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end;) {
        const int64_t count = std::min(end - task, steps - task % steps);
        const int64_t first = task / steps / patches_.count() * steps;
        run_block(inputs, outputs[0], patches_[task / steps % patches_.count()], first,
                  is_reversed ? steps - task % steps - count : task % steps, count, is_reversed);
        task += count;
      }
    });
    for (const auto& [offset, value] : border) {
      Elements(outputs[0]).set(offset, value);
      activate({outputs[0], &offset}, 1, 0, 1);
    }
  }

 private:
  void activate(ElementRows out, int64_t rows, int64_t first, int64_t end) const {
    const Activation::Block block{(out.start + first).data, out.offsets};
    if (op_.activation) op_.activation->apply(block, {}, block, rows, std::min(end, op_.channels) - first);
  }

  /// `offsets` are those of the output's rows, and then of the addend's.
  void quantize(Rows sums, const Array& addend, const Array& output, const int64_t* offsets, int64_t rows,
                int64_t first) const {
    op_.activation->apply({Elements(sums.data).data, sums.offsets},
                          {op_.has_addend ? addend.data + first * item_size(addend.dtype) : nullptr, offsets + rows},
                          {output.data + first, offsets}, rows, std::min(kernels_.width, columns_ - first));
  }

  std::vector<std::pair<int64_t, float>> sum_border(Arrays inputs, const Array& output) const {
    const Epilogue epilogue = epilogue_of(op_, inputs);
    const Array& last = inputs[inputs.size() - 1];
    std::vector<std::pair<int64_t, float>> results;
    for (int64_t line = 0; line < samples_of(output) * output.sizes[2]; ++line) {
      const int64_t sample = line / output.sizes[2];
      const int64_t row = line % output.sizes[2];
      for (int64_t column = 0; column < output.sizes[3]; ++column) {
        if (!op_.axes[0].meets_padding(row) && !op_.axes[1].meets_padding(column) &&
            !op_.axes[2].meets_padding(sample % planes_of(output)))
          continue;
        const Elements addend = op_.has_addend ? Elements(last) + pixel_offset(last, sample, row, column) : Elements();
        for (int64_t channel = 0; channel < op_.channels; ++channel) {
          const float sum =
              sum_window(inputs, sample, row, column, channel) + (op_.has_bias ? epilogue.bias[channel] : 0);
          results.emplace_back(pixel_offset(output, sample, row, column) + channel,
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
    const int64_t taps = op_.axes[0].window.kernel * width;
    float sum = 0;
    for (int64_t index = 0; index < picks_ * layers_.count() * taps; ++index) {
      const int64_t layer = index / taps % layers_.count();
      const int64_t input = channel / picks_ * picks_ + index / taps / layers_.count();
      const int64_t tap = index % taps;
      const int64_t z = layers_.source(sample, layer);
      const int64_t y = op_.axes[0].source(row, tap / width);
      const int64_t x = op_.axes[1].source(column, tap % width);
      if (std::min({z, y, x}) == TiledAxis::padding) continue;
      const int64_t filter = channel + (is_narrow_ ? tap % width * op_.channels : 0);
      const PanelColumns panel(kernels_, columns_, filter / kernels_.width);
      const int64_t first_row =
          is_depthwise_ ? index : ((is_narrow_ ? tap / width : tap) * layers_.count() + layer) * words_;
      const float* weights =
          inputs[1].as<float>() + panel.first * panel_depth_ + (filter - panel.first) + first_row * panel.pitch;
      const int64_t pixel = pixel_offset(image, z, y, x) + (is_depthwise_ ? input * image.strides[1] : 0);
      // Stopping at a NaN keeps a model that has diverged from crawling.
      for (int64_t i = 0; i < depth && !std::isnan(sum); ++i) {
        const float weight = op_.is_paired ? std::bit_cast<std::array<BFloat16, 2>>(weights[i / 2 * panel.pitch])[i % 2]
                                           : weights[i * panel.pitch];
        sum += weight * (std::min({z, y, x}) < 0 ? 0 : Elements(image)[pixel + i * image.strides[1]]);
      }
    }
    return sum;
  }

  int64_t block_pixels(const Array& output) const {
    const int64_t pixels = output.count() / op_.channels;
    const int64_t read_by_pixel = words_ * layers_.count() * op_.axes[0].window.stride * op_.axes[1].window.stride;
    if (groups_ > 1 && pixels * read_by_pixel <= cache_elements() / 2) return pixels;
    return std::clamp<int64_t>(cache_elements() / 4 / read_by_pixel, 96, is_narrow_ ? 2048 : 512);
  }

  /// The panels first_panel + step, and on, of a group that starts at `first_panel`.
  void run_block(Arrays inputs, const Array& output, const Patches::Block& block, int64_t first_panel, int64_t step,
                 int64_t count, bool is_reversed) const {
    thread_local Scratch scratch;
    const int64_t width = block.columns.size + (is_narrow_ ? op_.axes[1].span() - 1 : 0);
    const int64_t rows = block.lines.size * width;
    auto* windows = scratch.take<int64_t>(3 * rows);
    const int32_t zero = op_.is_integer ? *inputs[2].as<uint8_t>() : 0;
    const Rows patch = patches_.load(inputs[0], block, zero * 0x01010101U);
    const int64_t window_step = op_.axes[1].window.stride * patches_.column_pitch();
    for (int64_t line = 0; line < block.lines.size; ++line) {
      for (int64_t i = 0; i < width; ++i) windows[line * width + i] = patch.offsets[line] + i * window_step;
    }
    const ElementRows out{output, windows + rows};
    patches_.find_pixels(output, block, windows + rows);
    Epilogue epilogue = epilogue_of(op_, inputs);
    if (op_.has_addend) {
      const Array& addend = inputs[inputs.size() - 1];
      patches_.find_pixels(addend, block, windows + 2 * rows);
      if (!op_.activation || !op_.activation->has_second) epilogue.addend = {addend, windows + 2 * rows};
    }

    const Rows left{patch.data, windows};
    if (is_narrow_) {
      run_narrow(left, inputs[1], block, out, epilogue);
      return activate(out, block.pixels(), 0, op_.channels);
    }
    const int64_t begin = first_panel + step;
    const int64_t end = std::min(begin + count, panels_);
    const int64_t together = is_one_row_ ? 4 : 1;
    const Rows sums = quantizes_ ? take_rows(rows) : Rows();
    // Whole rows are faster to activate, if they stay in the cache.
    const bool activates_last = !quantizes_ && rows * count * kernels_.width <= cache_elements() / 2;
    for (int64_t done = 0; done < end - begin; done += together) {
      int64_t panel = is_reversed ? std::max(begin, end - done - together) : begin + done;
      const int64_t stop = is_reversed ? end - done : std::min(end, panel + together);
      const int64_t first = panel;
      if (is_one_row_) panel += multiply_row(left, inputs[1], panel, stop - panel, out, epilogue);
      for (; panel < stop; ++panel) {
        const int64_t next =
            first_panel + (panel - first_panel + (is_reversed ? group_panels_ - 1 : 1)) % group_panels_;
        const int64_t column = panel * kernels_.width;
        multiply(left, rows, inputs[1], panel, std::min(panels_ - 1, next),
                 quantizes_ ? ElementRows(sums) + -column : out, epilogue, zero);
        if (quantizes_) quantize(sums, inputs[inputs.size() - 1], output, out.offsets, rows, column);
      }
      if (quantizes_) continue;
      if (!activates_last) activate(out, rows, first * kernels_.width, stop * kernels_.width);
    }
    if (activates_last && begin < end) activate(out, rows, begin * kernels_.width, end * kernels_.width);
  }

  /// Takes the whole ones of so many panels, and returns their number.
  int64_t multiply_row(Rows left, const Array& weight, int64_t panel, int64_t count, ElementRows out,
                       const Epilogue& epilogue) const {
    const int64_t first = panel * kernels_.width;
    const int64_t whole = std::min((columns_ - first) / kernels_.width, count);
    kernels_.multiply_row({.left = left,
                           .rows = 1,
                           .segments = segments_,
                           .depth = segment_depth_,
                           .panel = weight.as<float>() + first * panel_depth_,
                           .columns = kernels_.width,
                           .out = out + first,
                           .epilogue = epilogue + first},
                          whole);
    return whole;
  }

  void multiply(Rows left, int64_t rows, const Array& weight, int64_t panel, int64_t next_panel, ElementRows out,
                const Epilogue& whole, int32_t zero = 0) const {
    const PanelColumns columns(kernels_, columns_, panel);
    const PanelColumns next(kernels_, columns_, next_panel);
    if (is_depthwise_) left.data += columns.first;
    const auto kernel = picks_ > 1       ? kernels_.multiply_by_fours
                        : is_depthwise_  ? kernels_.multiply_depthwise
                        : op_.is_integer ? kernels_.multiply_quads
                        : op_.is_paired  ? kernels_.multiply_pairs
                                         : kernels_.multiply;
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
              .out = is_last ? out + columns.first : partial,
              .epilogue = epilogue,
              .next = is_last ? weight.as<float>() + next.first * panel_depth_ : after,
              .next_size = depth * (is_last ? next.pitch : columns.pitch),
              .is_out_cached = !is_last || is_narrow_ || quantizes_,
              .zero = zero,
              .column_sums = weight.as<float>() + kernels_.pitch(columns_) * panel_depth_ + columns.first});
    }
  }

  Rows take_rows(int64_t rows) const {
    thread_local Scratch offset_scratch;
    thread_local Scratch sum_scratch;
    auto* offsets = offset_scratch.take<int64_t>(rows);
    for (int64_t i = 0; i < rows; ++i) offsets[i] = i * kernels_.width;
    return {sum_scratch.take<float>(rows * kernels_.width), offsets};
  }

  void run_narrow(Rows left, const Array& weight, const Patches::Block& block, ElementRows out,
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
      // A product with ones adds up the shifted sums, and has the epilogue.
      Epilogue own = epilogue;
      if (op_.has_addend) own.addend.offsets += pixel;
      kernels_.multiply_depthwise({.left = sums,
                                   .rows = block.columns.size,
                                   .segments = one_segment,
                                   .depth = across.kernel,
                                   .step = across.dilation * pitch + op_.channels,
                                   .panel = ones_.data(),
                                   .columns = op_.channels,
                                   .out = {out.start, out.offsets + pixel},
                                   .epilogue = own});
      pixel += block.columns.size;
    }
  }

  const PanelKernels& kernels_ = panel_kernels();
  const TiledConvolution& op_;
  Layers layers_;
  bool has_padding_ = !op_.is_integer && has_padding(op_.axes);
  /// The sums of a panel then wait for the activation in the cache.
  bool quantizes_ = op_.activation && op_.activation->quantizes();
  bool is_narrow_;
  int64_t picks_;
  bool is_depthwise_;
  bool is_one_row_;
  int64_t words_;
  int64_t columns_;
  int64_t panels_;
  int64_t panel_depth_;
  int64_t groups_;
  int64_t group_panels_;
  Patches patches_;
  std::vector<float> ones_ = std::vector<float>(is_narrow_ ? op_.axes[1].window.kernel * kernels_.lanes : 0, 1);
  std::vector<int64_t> segments_;
  int64_t segment_depth_;
  int64_t segment_step_ = 1;
  /// A deep panel is taken in parts, each of which fits the cache together with the next.
  int64_t slabs_ = 1;
};

}  // namespace

Kernel direct_convolution(const TiledConvolution& op, const Array& image, const Array& output) {
  return Convolution(op, image, output);
}

}  // namespace brim::detail::cpu
