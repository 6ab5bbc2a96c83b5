#pragma once

#include "brim/backends/cpu/convolution/tiled.h"

namespace brim::detail::cpu {

/// Cuts an output into blocks, and gets the patch of the padded image that a block reads. A patch is copied into the
/// cache, unless the image can be read as it lies. A line is a row of the output, counted on through the batch.
class Patches {
 public:
  struct Block {
    Part lines;
    Part columns;

    int64_t pixels() const { return lines.size * columns.size; }
  };

  /// A block has about `pixels`, and the count of blocks is a multiple of `parts` where there are enough lines.
  Patches(const TiledAxes& axes, const Array& image, int64_t pixels, int64_t parts, bool is_paired = false);

  int64_t count() const { return line_parts_ * column_parts_; }
  Block operator[](int64_t index) const {
    return {{lines_, line_parts_, index / column_parts_}, {width_, column_parts_, index % column_parts_}};
  }

  /// Returns this thread's patch, with the offset of the first window of each line. Padding is `padding`'s bits.
  Rows load(const Array& image, const Block& block, uint32_t padding = 0) const;
  /// The offset of each pixel of a block in an array that is shaped like the output.
  void find_pixels(const Array& output, const Block& block, int64_t* offsets) const;

  // Within a patch, where channels are adjacent, layer after layer. It holds float32, or pairs of bfloat16.
  int64_t row_pitch() const { return row_pitch_; }
  int64_t column_pitch() const { return column_pitch_; }

 private:
  void copy_row(const Array& image, int64_t sample, int64_t row, int64_t first, int64_t count, float* to,
                uint32_t padding) const;

  const PanelKernels& kernels_ = panel_kernels();
  const TiledAxes& axes_;
  Layers layers_;
  bool is_paired_;
  int64_t words_;  // of one layer of a pixel
  int64_t height_;
  int64_t width_;
  int64_t lines_;
  int64_t line_parts_;
  int64_t column_parts_;
  bool is_copied_;
  int64_t row_pitch_;
  int64_t column_pitch_;
  std::vector<int64_t> stretches_;  // of the columns
};

}  // namespace brim::detail::cpu
