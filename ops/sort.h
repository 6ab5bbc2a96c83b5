#pragma once

#include "brim/framework/tensor.h"

// NaN counts as the largest number. With no axis, a function takes the flattened tensor.
namespace brim {

Tensor sort(const Tensor& x, std::optional<int64_t> axis = -1, bool descending = false);
/// Equal elements keep their order.
Tensor argsort(const Tensor& x, std::optional<int64_t> axis = -1, bool descending = false);

enum class Side : uint8_t { left, right };

/// Where each of `values` would go in the last axis of `sorted`: before or after its equals. A `sorted` with more axes
/// has a line for each line of `values`. `sorter`, if given, is the `argsort` that puts `sorted` in order.
Tensor searchsorted(const Tensor& sorted, const Operand& values, Side side = Side::left, const Tensor& sorter = {});

struct Unique {
  Tensor values;
  /// Where each value first stands.
  Tensor indices;
  /// For each element, or with an axis each slice, its place among the values.
  Tensor inverse_indices;
  Tensor counts;
};

/// The distinct elements, or the distinct slices along `axis`, in ascending order.
Unique unique_all(const Tensor& x, std::optional<int64_t> axis = {}, bool equal_nan = true);
Tensor unique(const Tensor& x, std::optional<int64_t> axis = {});
/// Whether each of `elements` is among `tests`.
Tensor isin(const Tensor& elements, const Tensor& tests, bool invert = false);

/// How often each of 0, 1, ... stands in a vector of integers, or the sum of its `weights`.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, const Dim& minlength = 0);

/// The mean of the two middle elements where there are two. NaN wins.
Tensor median(const Tensor& x, const Axes& axes = {}, bool keepdims = false);

/// Non-maximum suppression of boxes (count, 4), given as x1, y1, x2, y2: the positions of those that stay, best first.
/// One goes if its intersection over union with a better one that stays is above `iou_threshold`.
Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold);

}  // namespace brim
