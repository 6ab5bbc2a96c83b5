#pragma once

#include "brim/backends/cpu/convolution/operators.h"
#include "brim/backends/cpu/matmul/inner_product.h"
#include "brim/ops/staging.h"

// An output and an addend have adjacent channels, and any other strides. A volume's planes are on its last axis.
namespace brim::detail::cpu {

/// After the panels comes what each column gives for an image of zeros: NaN if one of its weights is not finite.
/// For integers it is the sum of the column. A balanced weight's `ColumnNotes` come last.
Kernel direct_packing(const PackWeight& op);
Kernel direct_convolution(const TiledConvolution& op, const Array& image, const Array& output);
Kernel direct_weight_gradient(const TiledAxes& axes, const Array& image, const Array& output);

Kernel depthwise_convolution(const TiledConvolution& op, const Array& image);
Kernel depthwise_weight_gradient(const TiledWeightGradient& op, const Array& image);

/// For depthwise and shallow layers. It leaves out all zeros of padding, a pad's too. Null if it does not suit.
Kernel strip_convolution(const TiledConvolution& op, Arrays inputs, const Array& output);

/// Makes a direct or depthwise kernel right where the convolution's own padding meets a number that is not finite.
Kernel leaving_out_padding(const TiledConvolution& op, const Array& image, Kernel kernel);
Kernel leaving_out_padding(const TiledWeightGradient& op, Kernel kernel);

/// The last element is 1 for a weight that the direct kernel must take, and the rest is then not set.
Kernel winograd_packing(int tile_side, int64_t layers);
Kernel winograd_convolution(const TiledConvolution& op, const Array& image, const Array& output);
Kernel winograd_weight_gradient(const TiledAxes& axes, const Array& image, const Array& output);

/// By the operator's algorithm, which must outlive the kernel.
Kernel tiled_convolution(const TiledConvolution& op, Arrays inputs, const Array& output);
Kernel tiled_weight_gradient(const TiledWeightGradient& op, const Array& image, const Array& output);

/// Applies the operator's activation, if it has one, in place.
void activate(const TiledConvolution& op, ElementRows out, int64_t rows, int64_t columns);
/// All of it but the addend.
Epilogue epilogue_of(const TiledConvolution& op, Arrays inputs);

/// How many elements of a patch or a panel hold so many channels.
inline int64_t words_for(int64_t channels, bool is_paired) { return is_paired ? divide_up(channels, 2) : channels; }

bool has_nan(const float* values, int64_t count);

/// Of the weight that `direct_packing` lays out.
struct PackedSizes {
  PackedSizes(const TiledConvolution& op, const Array& image);

  const float* last_row(const Array& weight) const { return weight.as<float>() + last_row_start; }
  bool is_finite(const Array& weight) const { return !has_nan(last_row(weight), columns); }
  ColumnNotes notes(const Array& weight) const { return {weight.as<float>() + last_row_start + pitch, pitch}; }

  int64_t words;  // for each tap and layer
  int64_t columns;
  int64_t depth;
  int64_t pitch;  // of the rows after the panels
  int64_t last_row_start;
};

/// The part of the second-level cache that a kernel plans to fill, in elements.
int64_t cache_elements();

/// One of `count` even parts of [0, size).
struct Part {
  Part(int64_t size, int64_t count, int64_t index)
      : first(size * index / count), size(size * (index + 1) / count - first) {}

  int64_t first;
  int64_t size;
};

/// Writes first, first + step and so on, and returns their end.
template <class T>
T* fill_evenly(T* to, int64_t count, std::type_identity_t<T> first, int64_t step) {
  for (int64_t i = 0; i < count; ++i, first += step) to[i] = first;
  return to + count;
}

/// The output channels that one panel holds.
struct PanelColumns {
  PanelColumns(const PanelKernels& kernels, int64_t channels, int64_t index)
      : first(index * kernels.width), size(std::min(kernels.width, channels - first)), pitch(kernels.pitch(size)) {}

  int64_t first;
  int64_t size;
  int64_t pitch;
};

inline int64_t planes_of(const Array& image) { return image.rank() == 4 ? 1 : image.sizes[4]; }
/// Each plane of a volume counts as one.
inline int64_t samples_of(const Array& image) { return image.sizes[0] * planes_of(image); }

inline int64_t pixel_offset(const Array& image, int64_t sample, int64_t row, int64_t column) {
  const int64_t within = row * image.strides[2] + column * image.strides[3];
  if (image.rank() == 4) return sample * image.strides[0] + within;
  return sample / image.sizes[4] * image.strides[0] + sample % image.sizes[4] * image.strides[4] + within;
}

/// Finds the image's sample for each layer of an output's sample.
class Layers {
 public:
  Layers(const TiledAxes& axes, const Array& image)
      : axis_(axes[2]), output_planes_(axis_.size()), image_planes_(planes_of(image)), is_flat_(image.rank() == 4) {}

  int64_t count() const { return axis_.window.kernel; }
  int64_t output_planes() const { return output_planes_; }
  /// Negative as a `TiledAxis` has it.
  int64_t source(int64_t sample, int64_t layer) const {
    if (is_flat_) return sample;
    const int64_t plane = axis_.source(sample % output_planes_, layer);
    return plane < 0 ? plane : sample / output_planes_ * image_planes_ + plane;
  }

 private:
  const TiledAxis& axis_;
  int64_t output_planes_;
  int64_t image_planes_;
  bool is_flat_;
};

/// An input whose channels are adjacent: a copy, if they were not.
class ChannelsLast {
 public:
  explicit ChannelsLast(const Array& input) : input_(input) {
    if (input.strides[1] != 1 && input.sizes[1] > 1)
      copy_.emplace(input, input.dtype, input.rank() == 4 ? Ints{0, 2, 3, 1} : Ints{0, 4, 2, 3, 1});
  }

  const Array& operator*() const { return copy_ ? **copy_ : input_; }

 private:
  const Array& input_;
  std::optional<StagedInput> copy_;
};

/// For each position, how many from it on lie next to each other in the input. It is 1 for padding.
std::vector<int64_t> stretch_lengths(const TiledAxis& axis);
bool has_padding(const TiledAxes& axes);

/// Writes to[channel * channel_stride + tap * tap_stride + column] for some input channels and a panel's columns.
void gather_weights(const PanelKernels& kernels, const Array& weight, const PanelColumns& columns,
                    int64_t first_channel, int64_t channels, float* to, int64_t channel_stride, int64_t tap_stride);

/// Into how many parts to cut a weight gradient's sum over `terms`, given `tasks` for each part. It depends on the
/// sizes alone, so that the result does not depend on the thread count.
int64_t count_splits(int64_t tasks, int64_t terms, int64_t min_terms);

/// Calls `add_part(task, split, data)` in parallel, which writes to `data` as if it were `result`, and adds up the
/// splits.
void sum_over_splits(const Array& result, int64_t tasks, int64_t splits, int64_t task_elements,
                     const std::function<void(int64_t, int64_t, float*)>& add_part);

}  // namespace brim::detail::cpu
