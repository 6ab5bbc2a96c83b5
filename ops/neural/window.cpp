#include "brim/ops/neural/window.h"

#include "brim/framework/util/check.h"

namespace brim::detail {

int64_t WindowAxis::span(std::string_view op) const {
  return add_sizes(op, multiply_sizes(op, add_sizes(op, kernel, -1), dilation), 1);
}

int64_t WindowAxis::count(std::string_view op, int64_t size, bool ceil_mode) const {
  const int64_t padded = add_sizes(op, add_sizes(op, size, before), after);
  const int64_t covered = span(op);
  if (padded == any_size || covered == any_size) return any_size;
  const int64_t room = padded - covered;
  check(room >= 0 || (ceil_mode && -room < stride),
        "{}: the kernel spans {}, which must not exceed the padded input size {}", op, covered, padded);
  if (!ceil_mode) return room / stride + 1;
  // A last window that would start beyond the input is dropped.
  return std::min(divide_up(room, stride) + 1, divide_up(size + before, stride));
}

int spatial_rank(std::string_view op, const Array& input) {
  const int axes = input.rank() - 2;
  check(axes >= 1 && axes <= max_spatial_axes,
        "{}: the input has shape {}, and must be (batch, channels) and 1 to 3 spatial axes", op, input.sizes);
  return axes;
}

Ints per_axis(std::string_view op, std::string_view name, const Ints& values, int axes, int64_t least) {
  check(values.size() == 1 || std::ssize(values) == axes,
        "{}: {} {} must have one entry, or one for each of the {} spatial axes", op, name, values, axes);
  for (const int64_t value : values) {
    check(value >= least || value == any_size, "{}: {} {} must be at least {}", op, name, values, least);
  }
  return values.size() == 1 ? Ints(axes, values[0]) : values;
}

Window make_window(std::string_view op, int axes, const Ints& kernel, const Ints& stride, const Ints& padding,
                   const Ints& dilation) {
  const int sides = std::ssize(padding) == int64_t{2} * axes ? 2 : 1;
  const Ints kernels = per_axis(op, "kernel size", kernel, axes, 1);
  const Ints strides = per_axis(op, "stride", stride, axes, 1);
  const Ints paddings = per_axis(op, "padding", padding, sides * axes, 0);
  const Ints dilations = per_axis(op, "dilation", dilation, axes, 1);
  for (const Ints* fixed : {&stride, &padding, &dilation}) {
    check(std::count(fixed->begin(), fixed->end(), any_size) == 0,
          "{}: stride {}, padding {} and dilation {} must be fixed numbers", op, stride, padding, dilation);
  }
  Window window;
  for (int64_t i = 0; i < axes; ++i) {
    window.push_back({kernels[i], strides[i], dilations[i], paddings[sides * i], paddings[sides * (i + 1) - 1]});
  }
  return window;
}

Ints windowed_sizes(std::string_view op, const Ints& input, const Window& window, bool ceil_mode) {
  Ints sizes = input;
  for (size_t i = 0; i < window.size(); ++i) {
    check(input[2 + i] != 0, "{}: the input has shape {}, and its spatial sizes must be at least 1", op, input);
    sizes[2 + i] = window[i].count(op, input[2 + i], ceil_mode);
  }
  return sizes;
}

Window as_volume(Window window) {
  while (window.size() < max_spatial_axes) window.insert_at(0, {});
  return window;
}

Array as_volume(Array array) {
  while (array.rank() < 2 + max_spatial_axes) {
    array.sizes.insert_at(2, 1);
    array.strides.insert_at(2, 0);
  }
  return array;
}

}  // namespace brim::detail
