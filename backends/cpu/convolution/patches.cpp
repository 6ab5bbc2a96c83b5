#include "brim/backends/cpu/convolution/patches.h"

#include <bit>

#include "brim/backends/cpu/util/scratch.h"

namespace brim::detail::cpu {
namespace {

bool is_one_stretch(const TiledAxis& axis) {
  const auto breaks = [](int64_t source, int64_t next) { return next != source + 1; };
  return axis.sources[0] >= 0 && std::ranges::adjacent_find(axis.sources, breaks) == axis.sources.end();
}

int64_t reach(const TiledAxis& axis, int64_t windows) { return (windows - 1) * axis.window.stride + axis.span(); }

}  // namespace

Patches::Patches(const TiledAxes& axes, const Array& image, int64_t pixels, int64_t parts, bool is_paired)
    : axes_(axes),
      layers_(axes, image),
      is_paired_(is_paired),
      words_(words_for(image.sizes[1], is_paired)),
      height_(axes[0].size()),
      width_(axes[1].size()),
      lines_(image.sizes[0] * layers_.output_planes() * height_) {
  const int64_t channels = image.sizes[1] * layers_.count();
  column_parts_ = divide_up(width_, pixels);
  line_parts_ = divide_up(lines_, std::max<int64_t>(1, pixels / width_));
  line_parts_ = std::min(lines_, divide_up(line_parts_, parts) * parts);
  is_copied_ = !std::ranges::all_of(axes, is_one_stretch) || layers_.count() > 1 ||
               (channels > 1 && image.strides[1] != 1) || (axes[1].window.kernel > 1 && image.strides[3] != channels);
  bool has_whole_pairs = is_paired && channels % 2 == 0;
  for (int axis = 0; axis < image.rank(); ++axis)
    has_whole_pairs &= axis == 1 || image.sizes[axis] == 1 || image.strides[axis] % 2 == 0;
  is_copied_ |= image.dtype == bfloat16 && !has_whole_pairs;
  column_pitch_ = is_copied_ ? words_ * layers_.count() : image.strides[3] / (is_paired ? 2 : 1);
  row_pitch_ = is_copied_ ? reach(axes[1], divide_up(width_, column_parts_)) * column_pitch_
                          : image.strides[2] / (is_paired ? 2 : 1);
  if (is_copied_) stretches_ = stretch_lengths(axes[1]);
}

void Patches::copy_row(const Array& image, int64_t sample, int64_t row, int64_t first, int64_t count, float* to,
                       uint32_t padding) const {
  const int64_t channels = image.sizes[1];
  const int64_t* sources = axes_[1].sources.data() + first;
  for (int64_t column = 0, length = 0; column < count; column += length) {
    length = std::min(count - column, stretches_[first + column]);
    if (const int64_t least = std::min({sample, row, sources[column]}); least < 0) {
      const auto fill = std::bit_cast<float>(least == TiledAxis::padding ? padding : 0);
      for (int64_t i = column; i < column + length; ++i) std::fill_n(to + i * column_pitch_, words_, fill);
      continue;
    }
    const Elements from = Elements(image) + pixel_offset(image, sample, row, sources[column]);
    float* target = to + column * column_pitch_;
    if (is_paired_) {
      kernels_.pair_rows({target, 1, column_pitch_}, {from, image.strides[1], image.strides[3]}, channels, length);
    } else {
      kernels_.copy({target, column_pitch_}, {from, image.strides[3], image.strides[1]}, length, channels);
    }
  }
}

Rows Patches::load(const Array& image, const Block& block, uint32_t padding) const {
  thread_local Scratch origin_scratch;
  thread_local Scratch patch_scratch;
  auto* origins = origin_scratch.take<int64_t>(block.lines.size);
  const int64_t stride = axes_[0].window.stride;
  const int64_t first_column = block.columns.first * axes_[1].window.stride;
  if (!is_copied_) {
    for (int64_t i = 0, line = block.lines.first; i < block.lines.size; ++i, ++line) {
      origins[i] = pixel_offset(image, layers_.source(line / height_, 0), axes_[0].sources[line % height_ * stride],
                                axes_[1].sources[first_column]);
      if (is_paired_) origins[i] /= 2;
    }
    return {image.as<float>(), origins};
  }

  const int64_t span = axes_[0].span();
  const int64_t max_samples = block.lines.size / height_ + 2;
  auto* patch =
      patch_scratch.take<float>((block.lines.size * std::min(stride, span) + max_samples * span) * row_pitch_);
  int64_t rows = 0;
  for (int64_t i = 0, line = block.lines.first; i < block.lines.size; ++i, ++line) {
    // A line shares the top of its windows with the line before.
    const int64_t shared = i == 0 || line % height_ == 0 ? 0 : std::max<int64_t>(0, span - stride);
    origins[i] = (rows - shared) * row_pitch_;
    for (int64_t tap = shared; tap < span; ++tap, ++rows) {
      for (int64_t layer = 0; layer < layers_.count(); ++layer) {
        copy_row(image, layers_.source(line / height_, layer), axes_[0].sources[line % height_ * stride + tap],
                 first_column, reach(axes_[1], block.columns.size), patch + rows * row_pitch_ + layer * words_,
                 padding);
      }
    }
  }
  return {patch, origins};
}

void Patches::find_pixels(const Array& output, const Block& block, int64_t* offsets) const {
  const int64_t step = output.strides[3];
  for (int64_t line = block.lines.first; line < block.lines.first + block.lines.size; ++line) {
    offsets = fill_evenly(offsets, block.columns.size,
                          pixel_offset(output, line / height_, line % height_, block.columns.first), step);
  }
}

}  // namespace brim::detail::cpu
