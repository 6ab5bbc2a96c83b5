// Pools. What Brim's own cannot do, such as wide padding, is done by a pad before them.

#include "brim/onnx/operators/support.h"
#include "brim/ops/average_pool.h"
#include "brim/ops/index.h"
#include "brim/ops/max_pool.h"

namespace brim::detail::onnx {
namespace {

Sliding window_of(const Call& c) { return Sliding::auto_padded(c, c[0], c.integers("kernel_shape")); }
bool rounds_up(const Call& c, const Sliding& window) { return c.flag("ceil_mode") && window.auto_pad == "NOTSET"; }

bool is_native(const Sliding& window) {
  return window.is_symmetric() && std::ranges::max(window.dilations) == 1 &&
         std::ranges::equal(window.before, window.kernel,
                            [](const Dim& width, int64_t size) { return width <= size / 2; });
}

/// `ceil_mode` as more padding: enough for a last window that runs over the end, if it starts within the input.
Sliding with_ceil_mode(const Call& c, Sliding window) {
  for (size_t i = 0; i < window.count() && rounds_up(c, window); ++i) {
    const Dim end = c[0].size(2 + i) + window.before[i];
    const Dim last =
        -maximum((window.span(i) - end - window.after[i]) / window.strides[i], -((end - 1) / window.strides[i]));
    window.after[i] = last * window.strides[i] + window.span(i) - end;
  }
  return window;
}

Tensor window_sums(Tensor padded, const Sliding& window) {
  for (size_t i = 0; i < window.count(); ++i) {
    const Tensor starts = arange(0, padded.size(2 + i) - window.span(i) + 1, window.strides[i]);
    padded = sum(take(padded, expand_dims(arange(window.kernel[i]) * window.dilations[i], 1) + starts, 2 + i), 2 + i);
  }
  return padded;
}

/// From positions in a padded channel to those in the whole input.
Tensor flat_indices(const Call& c, const Shape& padded, const Sliding& window, const Tensor& positions) {
  const Shape sizes = c[0].shape();
  const Tensor channels = reshape(arange(sizes[0] * sizes[1], int64, c.device()), {sizes[0], sizes[1]});
  Tensor indices = on_axis(channels, 0, c[0].ndim()) * product(sizes, 2);
  for (size_t axis = 2; axis < sizes.size(); ++axis) {
    const Tensor coordinate = floor_divide(positions, product(padded, axis + 1)) % padded[axis];
    // The padding wins a tie with the dtype's lowest value.
    const Tensor inside = clip(coordinate - window.before[axis - 2], 0, sizes[axis] - 1);
    indices = indices + inside * (c.flag("storage_order") ? product(sizes, 2, axis) : product(sizes, axis + 1));
  }
  return indices;
}

Tensors maxima_of(const Call& c, const Tensor& x) {
  const Sliding given = window_of(c);
  if (is_native(given) && !c.wants(1))
    return {max_pool(x, {given.kernel, given.strides, given.before.hints(), {1}, rounds_up(c, given)})};
  const Sliding window = with_ceil_mode(c, given);
  const Tensor padded = window.pad(x, extreme(x.dtype(), false));
  const auto [y, positions] = max_pool_with_indices(padded, {window.kernel, window.strides, {0}, window.dilations});
  return {y, c.wants(1) ? flat_indices(c, padded.shape(), window, positions) : Tensor()};
}

Values maximum_pool(const Call& c) {
  const auto& given = c.value(0).quantized;
  if (!given || !given->keeps_order || c.wants(1) || !is_native(window_of(c))) return maxima_of(c, c[0]);
  Quantized pooled = *given;
  pooled.codes = maxima_of(c, given->codes.to(c.device()))[0];
  return dequantized(pooled);
}

Tensor average_pool(const Call& c) {
  const Sliding window = window_of(c);
  const bool counts_padding = c.flag("count_include_pad");
  check<UnsupportedError>(
      !rounds_up(c, window) || !counts_padding || std::ranges::max(window.dilations) == 1,
      "Brim lacks dilations with both ceil_mode and count_include_pad, where ONNX's tests and ONNX Runtime differ");
  if (is_native(window))
    return avg_pool(c[0], {window.kernel, window.strides, window.before.hints(), rounds_up(c, window), counts_padding});
  const Sliding whole = with_ceil_mode(c, window);
  const Tensor x = widened(c[0]);
  Shape plane = x.shape();
  plane[0] = plane[1] = 1;
  // What `ceil_mode` adds never counts.
  Sliding added = whole;
  for (size_t i = 0; i < window.count(); ++i) {
    added.before[i] = 0;
    added.after[i] -= window.after[i];
  }
  const Tensor counted = added.pad(window.pad(ones(plane, x.dtype(), x.device()), counts_padding));
  return (window_sums(whole.pad(x), window) / window_sums(counted, window)).astype(c[0].dtype());
}

double power_of(const Call& c) { return c.node.opset < 2 ? c.number("p", 2) : static_cast<double>(c.integer("p", 2)); }

Tensor lp_pool(const Call& c) {
  const Sliding window = with_ceil_mode(c, window_of(c));
  return root(window_sums(window.pad(power(abs(widened(c[0])), power_of(c))), window), power_of(c))
      .astype(c[0].dtype());
}

Ints spatial_axes(const Call& c) {
  require_rank(c[0], 2, max_rank);
  return axis_range(2, c[0].ndim());
}

/// The indices count through the result that the attributes give, and a larger one is padded.
Tensor unpool(const Call& c) {
  const Ints kernel = c.integers("kernel_shape");
  const size_t count = kernel.size();
  const Ints strides = c.integers("strides", Ints(count, 1));
  const Ints pads = c.integers("pads", Ints(2 * count, 0));
  Shape sizes = c[0].shape();
  check(sizes.size() == count + 2 && strides.size() == count && pads.size() == 2 * count,
        "its attributes need an entry for each spatial axis");
  for (size_t i = 0; i < count; ++i)
    sizes[2 + i] = (sizes[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[count + i];
  sizes = c.list(2).value_or(sizes);
  return reshape(index_put(zeros({product(sizes, 0)}, c[0].dtype(), c.device()), {flatten(c[1])}, flatten(c[0])),
                 sizes);
}

}  // namespace

BRIM_AT_STARTUP {
  imports("MaxPool", "t", "auto_pad kernel_shape pads strides dilations ceil_mode storage_order", maximum_pool);
  imports("AveragePool", "t", "auto_pad kernel_shape pads strides dilations ceil_mode count_include_pad", average_pool);
  imports("LpPool", "t", "auto_pad kernel_shape pads strides dilations ceil_mode p", lp_pool);
  imports("MaxUnpool", "ttS", "kernel_shape pads strides", unpool);
  imports("GlobalAveragePool", "t", "", [](const Call& c) { return mean(c[0], spatial_axes(c), true); });
  imports("GlobalMaxPool", "t", "", [](const Call& c) { return max(c[0], spatial_axes(c), true); });
  imports("GlobalLpPool", "t", "p", [](const Call& c) {
    return root(sum(power(abs(widened(c[0])), power_of(c)), spatial_axes(c), true), power_of(c)).astype(c[0].dtype());
  });
}

}  // namespace brim::detail::onnx
