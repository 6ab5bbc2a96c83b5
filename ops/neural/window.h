#pragma once

#include <algorithm>
#include <string_view>

#include "brim/framework/array.h"

namespace brim::detail {

/// How a kernel slides along one spatial axis.
struct WindowAxis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  /// From the first tap to the last, both included.
  int64_t span(std::string_view op) const;
  /// How many windows fit along `size` and its padding. `ceil_mode` also counts one that runs over the end.
  int64_t count(std::string_view op, int64_t size, bool ceil_mode = false) const;

  bool operator==(const WindowAxis&) const = default;

  /// Where a tap of a window lies in the unpadded input.
  int64_t position(int64_t window, int64_t tap) const { return window * stride - before + tap * dilation; }
  // The taps in [first_tap, end_tap) lie inside the input.
  int64_t first_tap(int64_t window) const { return std::max<int64_t>(0, divide_up(-position(window, 0), dilation)); }
  int64_t end_tap(int64_t window, int64_t size) const {
    return std::min(kernel, divide_up(size - position(window, 0), dilation));
  }
};

inline constexpr int max_spatial_axes = 3;
using Window = SmallVector<WindowAxis, max_spatial_axes>;

/// The number of spatial axes of a (batch, channels, spatial...) input, which must be 1 to 3.
int spatial_rank(std::string_view op, const Array& input);

/// The option `name`, given once or for each axis, as one value for each axis. None may be less than `least`.
Ints per_axis(std::string_view op, std::string_view name, const Ints& values, int axes, int64_t least);

/// `padding` may also hold a (before, after) pair for each axis. A kernel size may be `any_size`.
Window make_window(std::string_view op, int axes, const Ints& kernel, const Ints& stride, const Ints& padding,
                   const Ints& dilation);

/// The sizes of `input` with each spatial size replaced by its number of windows.
Ints windowed_sizes(std::string_view op, const Ints& input, const Window& window, bool ceil_mode = false);

// Leading spatial axes of size 1 let one kernel serve every rank.
Window as_volume(Window window);
Array as_volume(Array array);

}  // namespace brim::detail
