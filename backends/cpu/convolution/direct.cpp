// Convolutions as products of an image's windows, read where they lie in a patch, with panels of the weight.

#include <atomic>

#include "brim/backends/cpu/convolution/patches.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

/// A block of fewer pixels does not repay reading the weight for it.
constexpr int64_t min_block_pixels = 96;
/// With fewer, the products wait for the weight anyway.
constexpr int64_t min_balanced_pixels = 24;

uint64_t new_call() {
  static std::atomic<uint64_t> threads = 0;
  thread_local uint64_t latest = ++threads << 40U;
  return ++latest;
}

class Convolution {
 public:
  Convolution(const TiledConvolution& op, const Array& image, const Array& output)
      : op_(op),
        is_one_row_(!op.is_integer && !is_narrow_ && output.count() == op.channels && output.dtype == float32),
        inner_(op.is_balanced && output.count() >= min_balanced_pixels * op.channels ? inner_product_kernels()
                                                                                     : nullptr),
        packed_(op, image),
        groups_(shares_weight(image, output) ? get_num_threads() : 1),
        patches_(op.axes, image, block_pixels(output), get_num_threads() / groups_, op.is_paired) {
    const WindowAxis& down = op.axes[0].window;
    const WindowAxis& across = op.axes[1].window;
    const int64_t taps = is_narrow_ ? 1 : across.kernel;
    const int64_t max_depth = cache_elements() / 16 / kernels_.pitch(std::min(packed_.columns, kernels_.width));
    const int64_t channels = packed_.words * layers_of(op.axes);
    const bool row_is_one_run = across.dilation == 1 && taps * channels <= max_depth;
    const int64_t run = channels * (row_is_one_run ? taps : 1);
    const int64_t runs = row_is_one_run ? 1 : taps;  // of a row
    for (segment_depth_ = run; segment_depth_ > max_depth && segment_depth_ % 2 == 0;) segment_depth_ /= 2;
    for (int64_t i = 0; i < down.kernel * runs; ++i) {
      const int64_t start =
          i / runs * down.dilation * patches_.row_pitch() + i % runs * across.dilation * patches_.column_pitch();
      for (int64_t done = 0; done < run; done += segment_depth_) segments_.push_back(start + done);
    }
    const int64_t slabs = divide_up(std::ssize(segments_), std::max<int64_t>(1, max_depth / segment_depth_));
    skips_padding_ = slabs >= down.kernel && slabs > 1 && !is_narrow_ && inner_ == nullptr && has_padding(op.axes) &&
                     std::min(output.sizes[2], output.sizes[3]) <= 8 * (down.kernel - 1);
    for (int64_t i = 0; i < slabs; ++i) {
      // The last slab has the epilogue, and so must take every pixel. The middle tap does that anyway.
      const Part part(std::ssize(segments_), slabs, skips_padding_ ? (i + slabs / 2 + 1) % slabs : i);
      const int64_t first = part.first * segment_depth_ / run;
      const int64_t last = (part.first + part.size - 1) * segment_depth_ / run;
      slabs_.push_back({part, first / runs == last / runs ? first / runs : -1,
                        first == last && !row_is_one_run ? first % runs : -1});
    }
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    // A narrow block needs all its panels before it can finish.
    const int64_t steps = is_narrow_ ? 1 : group_panels_;
    const int64_t tasks = groups_ * patches_.count() * steps;
    const int64_t work = outputs[0].count() * divide_up(packed_.depth, 16) + inputs[1].count();
    // A loop multiplies by one weight again and again. Every other time it starts with what is still in the cache.
    thread_local bool goes_back = false;
    const bool is_reversed = !is_narrow_ && outputs[0].count() <= 12 * op_.channels && (goes_back = !goes_back);
    const uint64_t call = new_call();
    parallel_for(tasks, divide_up(work, tasks), [&](int64_t begin, int64_t end) {
      // A thread's work comes in pieces, which often share a block.
      thread_local std::pair<uint64_t, int64_t> loaded;
      thread_local Block block;
      for (int64_t task = begin; task < end;) {
        const int64_t count = std::min(end - task, steps - task % steps);
        const std::pair wanted{call, task / steps % patches_.count()};
        const int64_t first = task / steps / patches_.count() * steps;
        if (loaded != wanted) block = load(inputs, outputs[0], patches_[wanted.second], first + task % steps);
        loaded = wanted;
        run_block(inputs, outputs[0], block, first, is_reversed ? steps - task % steps - count : task % steps, count,
                  is_reversed);
        task += count;
      }
    });
  }

 private:
  /// A deep panel is taken in slabs, each of which fits the cache together with the next.
  struct Slab {
    Part segments;
    /// Of the kernel, or -1 if it has several.
    int64_t row, column;
  };

  /// Some pixels, in this thread's memory. Each is a row of the products.
  struct Block {
    Patches::Block pixels{{0, 1, 0}, {0, 1, 0}};
    int64_t rows = 0;
    Rows left;
    ElementRows out;
    Epilogue epilogue;
    int32_t zero = 0;
    /// The first rows of `left`.
    BalancedRows balanced;
  };

  const float* start_of(const Array& weight, int64_t panel, size_t slab = 0) const {
    const PanelColumns columns(kernels_, packed_.columns, panel);
    return weight.as<float>() + columns.first * packed_.depth +
           slabs_[slab].segments.first * segment_depth_ * columns.pitch;
  }

  void activate_columns(ElementRows out, int64_t rows, int64_t first, int64_t end) const {
    activate(op_, out + first, rows, std::min(end, op_.channels) - first);
  }

  /// `offsets` are those of the output's rows, and then of the addend's.
  void quantize(Rows sums, const Array& addend, const Array& output, const int64_t* offsets, int64_t rows,
                int64_t first) const {
    op_.activation->apply({Elements(sums.data).data, sums.offsets},
                          {op_.has_addend ? addend.data + first * item_size(addend.dtype) : nullptr, offsets + rows},
                          {output.data + first, offsets}, rows, std::min(kernels_.width, packed_.columns - first));
  }

  /// True if each thread should read its own part of the weight, and all of the image. With enough pixels it is better
  /// that each keeps its own from layer to layer, and sooner so if it has to balance what it reads.
  bool shares_weight(const Array& image, const Array& output) const {
    const int64_t threads = get_num_threads();
    const bool is_even = 8 * divide_up(panels_, threads) * threads <= 9 * panels_;
    return !is_narrow_ && is_even && packed_.columns * packed_.depth * 4 > image.bytes() &&
           output.count() / op_.channels < (inner_ != nullptr ? 64 : min_block_pixels) * threads;
  }

  int64_t block_pixels(const Array& output) const {
    const int64_t pixels = output.count() / op_.channels;
    const int64_t read_by_pixel =
        packed_.words * layers_of(op_.axes) * op_.axes[0].window.stride * op_.axes[1].window.stride;
    if (groups_ > 1 && pixels * read_by_pixel <= cache_elements() / 2) return pixels;
    return std::clamp<int64_t>(cache_elements() / 4 / read_by_pixel, min_block_pixels, is_narrow_ ? 2048 : 512);
  }

  /// `panel` is the one that it is multiplied by first.
  Block load(Arrays inputs, const Array& output, const Patches::Block& pixels, int64_t panel) const {
    thread_local Scratch scratch;
    const int64_t width = pixels.columns.size + (is_narrow_ ? op_.axes[1].span() - 1 : 0);
    const int64_t rows = pixels.lines.size * width;
    auto* windows = scratch.take<int64_t>(3 * rows);
    const int32_t zero = op_.is_integer ? *inputs[2].as<uint8_t>() : 0;
    const Rows patch = patches_.load(inputs[0], pixels, zero * 0x01010101U);
    const int64_t window_step = op_.axes[1].window.stride * patches_.column_pitch();
    for (int64_t line = 0; line < pixels.lines.size; ++line) {
      fill_evenly(windows + line * width, width, patch.offsets[line], window_step);
    }
    Block block{pixels, rows, {patch.data, windows}, {output, windows + rows}, epilogue_of(op_, inputs), zero};
    patches_.find_pixels(output, pixels, windows + rows);
    if (op_.has_addend) {
      const Array& addend = inputs[inputs.size() - 1];
      patches_.find_pixels(addend, pixels, windows + 2 * rows);
      if (!op_.activation || !op_.activation->has_second) block.epilogue.addend = {addend, windows + 2 * rows};
    }
    if (inner_ != nullptr) {
      block.balanced =
          inner_->balance_rows({.left = block.left,
                                .rows = rows,
                                .segments = segments_,
                                .depth = segment_depth_,
                                .columns = op_.channels,
                                .next = start_of(inputs[1], std::min(panel, panels_ - 1)),
                                .next_size = std::min(inner_slab_depth, packed_.depth) * kernels_.width},
                               packed_.notes(inputs[1]), {windows, windows + (op_.has_addend ? 3 : 2) * rows});
    }
    return block;
  }

  /// The panels first_panel + step, and on, of a group that starts at `first_panel`.
  void run_block(Arrays inputs, const Array& output, const Block& block, int64_t first_panel, int64_t step,
                 int64_t count, bool is_reversed) const {
    const auto& [pixels, rows, left, out, epilogue, zero, balanced] = block;
    if (is_narrow_) {
      run_narrow(left, inputs[1], pixels, out, epilogue);
      return activate(op_, out, pixels.pixels(), op_.channels);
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
        const int64_t turn = (panel - first_panel + (is_reversed ? group_panels_ - 1 : 1)) % group_panels_;
        const float* next = start_of(inputs[1], std::min(panels_ - 1, first_panel + turn));
        const int64_t column = panel * kernels_.width;
        const int64_t ready = multiply_balanced(block, inputs[1], panel, next);
        if (ready == rows) continue;
        Epilogue rest = epilogue;
        if (rest.addend.exists()) rest.addend.offsets += ready;
        multiply(pixels, {left.data, left.offsets + ready}, rows - ready, inputs[1], panel, next,
                 quantizes_ ? ElementRows(sums) + -column : ElementRows(out.start, out.offsets + ready), rest, zero);
        if (quantizes_) quantize(sums, inputs[inputs.size() - 1], output, out.offsets, rows, column);
      }
      if (quantizes_) continue;
      if (!activates_last) activate_columns(out, rows, first * kernels_.width, stop * kernels_.width);
    }
    if (activates_last && begin < end) activate_columns(out, rows, begin * kernels_.width, end * kernels_.width);
  }

  /// Returns the number of rows that it took.
  int64_t multiply_balanced(const Block& block, const Array& weight, int64_t panel, const float* next) const {
    const BalancedRows& left = block.balanced;
    const PanelColumns columns(kernels_, packed_.columns, panel);
    if (left.count == 0 || columns.pitch == kernels_.lanes) return 0;
    inner_->multiply({.segments = segments_,
                      .depth = segment_depth_,
                      .panel = start_of(weight, panel),
                      .columns = columns.size,
                      .out = block.out + columns.first,
                      .epilogue = block.epilogue + columns.first,
                      .next = next},
                     left, packed_.notes(weight) + columns.first);
    return left.count;
  }

  const float* scales_from(const Array& weight, int64_t column) const {
    return op_.is_balanced ? packed_.notes(weight).scales() + column : nullptr;
  }

  /// Takes the whole ones of so many panels, and returns their number.
  int64_t multiply_row(Rows left, const Array& weight, int64_t panel, int64_t count, ElementRows out,
                       const Epilogue& epilogue) const {
    const int64_t first = panel * kernels_.width;
    const int64_t whole = std::min((packed_.columns - first) / kernels_.width, count);
    kernels_.multiply_row({.left = left,
                           .rows = 1,
                           .segments = segments_,
                           .depth = segment_depth_,
                           .panel = weight.as<float>() + first * packed_.depth,
                           .columns = kernels_.width,
                           .out = out + first,
                           .epilogue = epilogue + first,
                           .scales = scales_from(weight, first)},
                          whole);
    return whole;
  }

  void multiply(const Patches::Block& block, Rows left, int64_t rows, const Array& weight, int64_t panel,
                const float* next, ElementRows out, const Epilogue& whole, int32_t zero = 0) const {
    const PanelColumns columns(kernels_, packed_.columns, panel);
    // Not in the output, which may still hold the addend.
    const Rows partial = slabs_.size() > 1 ? take_rows(rows) : Rows();
    if (skips_padding_) std::fill_n(partial.data, rows * kernels_.width, 0.0F);
    for (size_t index = 0; index < slabs_.size(); ++index) {
      const Slab& slab = slabs_[index];
      const bool is_last = index + 1 == slabs_.size();
      const Slab& after = slabs_[is_last ? 0 : index + 1];
      PanelProduct product{.left = left,
                           .rows = rows,
                           .segments = std::span(segments_).subspan(slab.segments.first, slab.segments.size),
                           .depth = segment_depth_,
                           .panel = start_of(weight, panel, index),
                           .columns = columns.size,
                           .out = is_last ? out + columns.first : partial,
                           .epilogue = is_last ? whole + columns.first : Epilogue(),
                           .next = is_last ? next : start_of(weight, panel, index + 1),
                           .next_size = after.segments.size * segment_depth_ * columns.pitch,
                           .is_out_cached = !is_last || is_narrow_ || quantizes_,
                           .zero = is_last ? zero : 0,
                           .column_sums = packed_.last_row(weight) + columns.first,
                           .earlier = index > 0 ? partial : Rows(),
                           .is_partial = !is_last,
                           .scales = is_last ? scales_from(weight, columns.first) : nullptr};
      // Padding holds the zero point, whose share is taken from every sum.
      if (skips_padding_ && !is_last && zero == 0) leave_out_padding(block, slab, product);
      kernels_.multiply_words(op_.is_paired, op_.is_integer)(product);
    }
  }

  /// Keeps the pixels for which the slab's taps lie in the image. On 7x7 pixels, a fifth of a 3x3 kernel's do not.
  void leave_out_padding(const Patches::Block& block, const Slab& slab, PanelProduct& product) const {
    thread_local Scratch scratch;
    auto* windows = scratch.take<int64_t>(2 * product.rows);
    int64_t* sums = windows + product.rows;
    const auto is_padding = [&](int axis, int64_t index, int64_t tap) {
      return tap >= 0 && op_.axes[axis].source(index, tap) == TiledAxis::padding;
    };
    const int64_t height = op_.axes[0].size();
    int64_t kept = 0;
    for (int64_t line = 0; line < block.lines.size; ++line) {
      if (is_padding(0, (block.lines.first + line) % height, slab.row)) continue;
      for (int64_t i = 0, pixel = line * block.columns.size; i < block.columns.size; ++i, ++pixel) {
        windows[kept] = product.left.offsets[pixel];
        sums[kept] = product.out.offsets[pixel];
        kept += is_padding(1, block.columns.first + i, slab.column) ? 0 : 1;
      }
    }
    product.rows = kept;
    product.left.offsets = windows;
    product.out.offsets = product.earlier.offsets = sums;
  }

  Rows take_rows(int64_t rows) const {
    thread_local Scratch offset_scratch;
    thread_local Scratch sum_scratch;
    auto* offsets = offset_scratch.take<int64_t>(rows);
    fill_evenly(offsets, rows, 0, kernels_.width);
    return {sum_scratch.take<float>(rows * kernels_.width), offsets};
  }

  void run_narrow(Rows left, const Array& weight, const Patches::Block& block, ElementRows out,
                  const Epilogue& epilogue) const {
    thread_local Scratch offset_scratch;
    thread_local Scratch sum_scratch;
    const WindowAxis& across = op_.axes[1].window;
    const int64_t width = block.columns.size + op_.axes[1].span() - 1;
    const int64_t pitch = kernels_.pitch(packed_.columns);
    auto* offsets = offset_scratch.take<int64_t>(width);
    fill_evenly(offsets, width, 0, pitch);
    const Rows sums{sum_scratch.take<float>(width * pitch), offsets};
    for (int64_t line = 0, pixel = 0; line < block.lines.size; ++line, left.offsets += width) {
      for (int64_t panel = 0; panel < panels_; ++panel) multiply(block, left, width, weight, panel, nullptr, sums, {});
      // A product with ones adds up the shifted sums, and has the epilogue.
      Epilogue own = epilogue;
      if (op_.has_addend) own.addend.offsets += pixel;
      kernels_.multiply_lanes({.left = sums,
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
  /// The sums of a panel then wait for the activation in the cache.
  bool quantizes_ = op_.activation && op_.activation->quantizes();
  bool is_narrow_ = op_.algorithm == Algorithm::narrow;
  bool is_one_row_;
  /// Null unless it uses them.
  const InnerProductKernels* inner_;
  PackedSizes packed_;
  int64_t panels_ = divide_up(packed_.columns, kernels_.width);
  int64_t groups_;
  int64_t group_panels_ = divide_up(panels_, groups_);
  Patches patches_;
  std::vector<float> ones_ = std::vector<float>(is_narrow_ ? op_.axes[1].window.kernel * kernels_.lanes : 0, 1);
  std::vector<int64_t> segments_;
  int64_t segment_depth_;
  std::vector<Slab> slabs_;
  bool skips_padding_;
};

}  // namespace

Kernel direct_convolution(const TiledConvolution& op, const Array& image, const Array& output) {
  return Convolution(op, image, output);
}

}  // namespace brim::detail::cpu
