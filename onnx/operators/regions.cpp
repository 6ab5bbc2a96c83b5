// Reading an image at real positions, and choosing among boxes.

#include "brim/framework/invoke.h"
#include "brim/nn/layers/grid_sample.h"
#include "brim/onnx/operators/support.h"
#include "brim/ops/index.h"
#include "brim/ops/sort.h"

namespace brim::detail::onnx {
namespace {

Tensor sample_grid(const Call& c) {
  const std::string mode = c.choice("mode", "linear bilinear nearest cubic bicubic");
  const std::string padding = c.choice("padding_mode", "zeros border reflection");
  return nn::grid_sample(c[0], c[1],
                         {mode == "nearest"         ? ResizeMode::nearest
                          : mode.ends_with("cubic") ? ResizeMode::cubic
                                                    : ResizeMode::linear,
                          padding == "zeros"    ? nn::GridPadding::zeros
                          : padding == "border" ? nn::GridPadding::border
                                                : nn::GridPadding::reflection,
                          c.flag("align_corners")});
}

/// The samples along one axis of each region, as (regions, bins, samples of a bin).
struct Samples {
  Samples(const Call& c, int axis) {
    const bool is_aligned =
        c.choice("coordinate_transformation_mode",
                 c.node.opset < 16 ? "output_half_pixel" : "half_pixel output_half_pixel") == "half_pixel";
    const auto corner = [&](int i) {
      return expand_dims(at(widened(c[1]), 1, i + 3 - axis), {1, 2}) * c.number("spatial_scale", 1) -
             (is_aligned ? 0.5 : 0);
    };
    const int64_t bins = c.integer(axis == 2 ? "output_height" : "output_width", 1);
    const Tensor length = (is_aligned ? corner(2) - corner(0) : maximum(corner(2) - corner(0), 1)) / bins;
    const int64_t given = c.integer("sampling_ratio", 0);
    count = given > 0 ? full_like(length, given) : maximum(ceil(length), 0);
    const Dim most =
        given > 0 ? Dim(given) : Dim(max(pad(flatten(count), {0, 1}, {.constant_values = 1})).astype(int64));
    const Tensor sample = arange(most, length.dtype(), c.device());
    const Tensor place = corner(0) + expand_dims(arange(bins, length.dtype(), c.device()), 1) * length +
                         (sample + 0.5) * length / maximum(count, 1);
    const Dim size = c[0].size(axis);
    is_taken = broadcast_to(sample < count, place.shape());
    const Tensor is_inside = is_taken & (place >= -1) & (place <= size);
    const Tensor within = where(is_inside, clip(place, 0, size - 1), 0);
    pixels = {floor(within).astype(int64), minimum(floor(within).astype(int64) + 1, size - 1)};
    weights = {where(is_inside, 1 - (within - floor(within)), 0), within - floor(within)};
  }

  Tensor count, is_taken;
  /// The two neighbours of each.
  Tensors pixels, weights;
};

Tensor align_regions(const Call& c) {
  require_rank(c[0], 4, 4);
  require_rank(c[1], 2, 2);
  const Samples down(c, 2);
  const Samples across(c, 3);
  const bool is_mean = c.choice("mode", "avg max") == "avg";
  // As (regions, rows, columns, their samples down and across, channels).
  const auto rows = [](const Tensor& x) { return expand_dims(x, {2, 4}); };
  const auto columns = [](const Tensor& x) { return expand_dims(x, {1, 3}); };
  const Tensor pixels = flatten(moveaxis(widened(c[0]), 1, -1), 0, 2);
  const Tensor top = on_axis(c[2].astype(int64), 0, 5) * c[0].size(2);
  Tensor total;
  for (int i = 0; i < 4; ++i) {
    const Tensor places = (top + rows(down.pixels[i / 2])) * c[0].size(3) + columns(across.pixels[i % 2]);
    const Tensor term =
        take(pixels, places) * expand_dims(rows(down.weights[i / 2]) * columns(across.weights[i % 2]), -1);
    total = i == 0 ? term : is_mean ? total + term : maximum(total, term);
  }
  const Tensor count = expand_dims(down.count * across.count, -1);
  const Tensor is_taken = expand_dims(rows(down.is_taken) & columns(across.is_taken), -1);
  const Tensor y = is_mean ? sum(total, {3, 4}) / maximum(count, 1)
                           : where(count > 0, max(where(is_taken, total, -HUGE_VAL), {3, 4}), 0);
  return moveaxis(y, -1, 1).astype(c[0].dtype());
}

Tensor suppress(const Call& c) {
  require_rank(c[0], 3, 3);
  require_rank(c[1], 3, 3);
  const Tensor first = slice(c[0], 2, 0, 2);
  const Tensor second = slice(c[0], 2, 2);
  const Tensor boxes = concatenate(c.flag("center_point_box") ? Tensors{first - second / 2, first + second / 2}
                                                              : Tensors{minimum(first, second), maximum(first, second)},
                                   2);
  const Dim limit = c.has(2) ? maximum(c.size(2), 0) : Dim(0);
  const Tensor overlap = real_number(c.has(3) ? Operand(reshape(c[3], {})) : Operand(0)).to(Device());
  const Dim classes = c[1].size(1);
  const Dim count = c[1].size(2);
  const Tensor scores = flatten(c[1]);
  // Positions among all scores: line by line, where a line is a class of a sample, and in each the best first.
  Tensor order = c.has(4) ? flatnonzero(scores > reshape(c[4], {})) : arange(scores.size(0), int64, c.device());
  const auto lines = [&] { return floor_divide(order, count); };
  order = take(order, argsort(take(scores, order), 0, true));
  order = take(order, argsort(lines(), 0));
  const Tensor own = take(flatten(widened(boxes), 0, 1), floor_divide(lines(), classes) * count + order % count);
  const Tensor grouped = concatenate({own, expand_dims(lines().astype(own.dtype()), 1)}, 1);
  order = take(order, flatnonzero(brim::invoke("suppress_boxes", {grouped, overlap})[0]));
  order = take(order, flatnonzero(arange(order.size(0), int64, c.device()) - searchsorted(lines(), lines()) < limit));
  return stack({floor_divide(lines(), classes), lines() % classes, order % count}, 1);
}

}  // namespace

BRIM_AT_STARTUP {
  imports("GridSample", "ts", "align_corners mode padding_mode", sample_grid);
  imports("AffineGrid", "ts", "align_corners",
          [](const Call& c) { return nn::affine_grid(c[0], *c.list(1), c.flag("align_corners")); });
  imports("RoiAlign", "tss",
          "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale", align_regions);
  imports("NonMaxSuppression", "ttSSS", "center_point_box", suppress);
}

}  // namespace brim::detail::onnx
