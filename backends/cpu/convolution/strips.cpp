// Runs a depthwise or shallow convolution line by line, as machine code for each sort of strip in a line: mostly the
// first, the last and those between. The image is read where it lies.

#include "brim/backends/cpu/convolution/strip_code.h"
#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

/// Each strip reads all of a dense weight, which must so stay in the first-level cache.
constexpr int64_t max_dense_weights = 10 << 10;
/// Fewer sums would wait for each other.
constexpr int64_t min_width = 6;
/// A longer line is cut into parts for the threads.
constexpr int64_t max_part_pixels = 256;
// These bound the size of the code.
constexpr size_t max_sorts = 8;
constexpr int64_t max_span = 64;
constexpr int64_t max_stride = 4;

class Strips {
 public:
  Strips(const TiledConvolution& op, Arrays inputs, const Array& output, int64_t max_pixels)
      : op_(op), layers_(op.axes, inputs[0]), packed_(op, inputs[0]) {
    const int64_t pixels = divide_up(width_, divide_up(width_, max_pixels));
    const int64_t part_pixels = max_part_pixels / pixels * pixels;
    StripLayout layout = common_layout(inputs, output);
    choose_fetches(layout, inputs[0], pixels * layout.stride);
    std::vector<Ints> sorts;
    for (int64_t first = 0; first < width_; first += pixels) {
      layout.pixels = std::min(pixels, width_ - first);
      const int64_t origin = find_offsets(layout, first, inputs[0].strides[3]);
      const size_t sort = std::ranges::find(sorts, layout.offsets) - sorts.begin();
      if (sort == sorts.size()) {
        sorts.push_back(layout.offsets);
        codes_.push_back(sort < max_sorts ? StripCode::compile(layout) : nullptr);
        if (!has_code()) return;
      }
      if (first % part_pixels == 0) parts_.emplace_back();
      add_strip({codes_[sort].get(), first, 1, origin, 0});
    }
    output_offsets_.resize(std::min(width_, part_pixels));
    fill_evenly(output_offsets_.data(), std::ssize(output_offsets_), 0, output.strides[3]);
  }

  bool has_code() const { return codes_.back() != nullptr; }

  void operator()(Arrays inputs, Arrays outputs) const {
    const int64_t parts = std::ssize(parts_);
    const int64_t work = std::ssize(output_offsets_) * op_.channels * divide_up(packed_.depth, 16);
    parallel_for(samples_of(outputs[0]) * height_ * parts, work, [&](int64_t begin, int64_t end) {
      thread_local Scratch scratch;
      auto* rows = scratch.take<StripCall::Row>(layers_.count() * op_.axes[0].window.kernel);
      const Epilogue epilogue = epilogue_of(op_, inputs);
      StripCall call{
          .rows = rows, .weight = inputs[1].as<float>(), .bias = epilogue.bias, .operands = epilogue.operands};
      for (int64_t task = begin; task < end; ++task) {
        const int64_t sample = task / parts / height_;
        const int64_t row = task / parts % height_;
        const std::vector<Run>& runs = parts_[task % parts];
        const auto pixel_of = [&](const Array& x, int64_t i) { return Elements(x) + pixel_offset(x, sample, row, i); };
        call.rows_end = find_rows(inputs[0], sample, row, rows);
        if (call.rows_end != rows) call.ahead = call.rows_end[-1].pixels;
        for (const auto& [code, first, strips, origin, step] : runs) {
          call.strips = strips;
          call.origin = origin;
          call.origin_step = step;
          call.output = pixel_of(outputs[0], first).data;
          if (op_.has_addend) call.addend = pixel_of(inputs[inputs.size() - 1], first).data;
          code->run(call);
        }
        activate(op_, {pixel_of(outputs[0], runs[0].first), output_offsets_.data()},
                 std::min(std::ssize(output_offsets_), width_ - runs[0].first), op_.channels);
      }
    });
  }

 private:
  /// Strips of one sort, whose origins are evenly spaced.
  struct Run {
    const StripCode* code;
    int64_t first;  // pixel
    int64_t strips;
    int64_t origin, step;
  };

  StripLayout common_layout(Arrays inputs, const Array& output) const {
    const WindowAxis& across = op_.axes[1].window;
    return {.is_depthwise = op_.algorithm == Algorithm::depthwise,
            .is_half = output.dtype == bfloat16,
            .is_paired = op_.is_paired,
            .depth = packed_.words,
            .input_stride = op_.is_paired       ? 2
                            : packed_.words > 1 ? inputs[0].strides[1]
                                                : 0,
            .channels = op_.channels,
            .weight_rows = packed_.depth,
            .taps = across.kernel,
            .stride = across.stride,
            .dilation = across.dilation,
            .output_stride = output.strides[3],
            .has_bias = op_.has_bias,
            .steps = op_.steps,
            .operand_pitch = epilogue_of(op_, inputs).operand_pitch,
            .has_addend = op_.has_addend,
            .addend_stride = op_.has_addend ? inputs[inputs.size() - 1].strides[3] : 0,
            .has_relu = op_.has_relu,
            .fetches_output = output.count() > 8 * cache_elements()};
  }

  /// The processor does not foresee what the next line adds to the windows, or in a long line, a later strip.
  void choose_fetches(StripLayout& layout, const Array& image, int64_t pixels) const {
    const int64_t planes = image.strides[1] == 1 ? 1 : image.sizes[1];
    // Planes are a model's input, which is not in the cache even if a band sees little of it.
    if (planes == 1 && image.count() <= cache_elements()) return;
    layout.fetched_size = pixels * std::clamp<int64_t>(image.strides[3], 0, image.sizes[1]);
    const WindowAxis& down = op_.axes[0].window;
    const int64_t later = height_ == 1 || width_ > max_part_pixels
                              ? (2 * pixels + op_.axes[1].span()) * image.strides[3]
                              : down.stride * image.strides[2];
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t row = 0; row < std::min({down.stride, down.kernel, max_stride}); ++row)
        layout.fetched.push_back(plane * image.strides[1] + later - row * image.strides[2]);
    }
  }

  /// Returns the origin of the strip that starts at pixel `first`.
  int64_t find_offsets(StripLayout& layout, int64_t first, int64_t pixel_stride) const {
    const auto sources = std::span(op_.axes[1].sources)
                             .subspan(first * layout.stride, (layout.pixels - 1) * layout.stride + op_.axes[1].span());
    const auto found = std::ranges::find_if(sources, [](int64_t source) { return source >= 0; });
    const int64_t origin = found == sources.end() ? 0 : *found;
    layout.offsets.clear();
    for (const int64_t source : sources)
      layout.offsets.push_back(source < 0 ? StripLayout::no_pixel : (source - origin) * pixel_stride);
    return origin * pixel_stride;
  }

  void add_strip(Run strip) {
    std::vector<Run>& runs = parts_.back();
    if (runs.empty() || runs.back().code != strip.code) return runs.push_back(strip);
    Run& last = runs.back();
    if (last.strips == 1) last.step = strip.origin - last.origin;
    if (strip.origin != last.origin + last.strips * last.step) return runs.push_back(strip);
    ++last.strips;
  }

  /// Returns their end.
  StripCall::Row* find_rows(const Array& image, int64_t sample, int64_t row, StripCall::Row* rows) const {
    const int64_t weight_rows = op_.axes[1].window.kernel * packed_.words;
    for (int64_t layer = 0, weight_row = 0; layer < layers_.count(); ++layer) {
      const int64_t z = layers_.source(sample, layer);
      for (int64_t down = 0; down < op_.axes[0].window.kernel; ++down, weight_row += weight_rows) {
        const int64_t y = op_.axes[0].source(row, down);
        if (z >= 0 && y >= 0) *rows++ = {(Elements(image) + pixel_offset(image, z, y, 0)).data, weight_row};
      }
    }
    return rows;
  }

  const TiledConvolution& op_;
  Layers layers_;
  PackedSizes packed_;
  int64_t height_ = op_.axes[0].size();
  int64_t width_ = op_.axes[1].size();
  /// The last is null if some strip has none.
  std::vector<std::shared_ptr<const StripCode>> codes_;
  std::vector<std::vector<Run>> parts_;
  /// Of a whole part's pixels.
  std::vector<int64_t> output_offsets_;
};

/// The height plays no part, so that a band has the bits of the whole image.
bool suits_strips(const TiledConvolution& op, const Array& image) {
  const TiledAxis& across = op.axes[1];
  if (across.size() < min_width || across.window.stride > max_stride || across.span() > max_span) return false;
  const bool is_channels_last = image.strides[1] == 1;
  if (op.algorithm == Algorithm::depthwise) return op.group_channels == 1 && is_channels_last;
  if (op.is_paired && (!is_channels_last || image.sizes[1] % 2 != 0)) return false;
  return op.algorithm == Algorithm::direct && !op.is_balanced && layers_of(op.axes) == 1 &&
         PackedSizes(op, image).last_row_start <= max_dense_weights && (is_channels_last || image.sizes[1] <= 4);
}

}  // namespace

Kernel strip_convolution(const TiledConvolution& op, Arrays inputs, const Array& output) {
  const int64_t max_pixels = StripCode::max_pixels(op.algorithm == Algorithm::depthwise, op.channels);
  if (max_pixels == 0 || !suits_strips(op, inputs[0])) return nullptr;
  Strips strips(op, inputs, output, max_pixels);
  return strips.has_code() ? Kernel(std::move(strips)) : nullptr;
}

}  // namespace brim::detail::cpu
