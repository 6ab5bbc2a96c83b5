#include "brim/nn/layers/grid_sample.h"

#include "brim/nn/support/layer_support.h"
#include "brim/ops/arrange.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/index.h"
#include "brim/ops/indexing.h"
#include "brim/ops/reduce.h"

namespace brim::nn {
namespace {

/// One of the pixels that each point reads. The last two are undefined where they would be 1 and true.
struct Tap {
  Tensor index, weight, is_inside;
};

Tensor within_axis(Tensor position, const Dim& size, const GridSampleOptions& options) {
  if (options.padding_mode == GridPadding::reflection) {
    const double low = options.align_corners ? 0 : -0.5;
    const Dim span = options.align_corners ? size - 1 : size;
    position = subtract(span, abs((position - low) % maximum(2 * span, 1) - span)) + low;
  }
  return where(position <= 0, 0, where(position >= size - 1, size - 1, position));
}

/// Of the pixels from 1 before a point to 2 after it, by Keys's cubic.
Tensors cubic_weights(const Tensor& t) {
  static constexpr double a = -0.75;
  const auto near = [](const Tensor& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto far = [](const Tensor& d) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; };
  return {far(1 + t), near(t), near(1 - t), far(2 - t)};
}

std::vector<Tap> taps_along(const Tensor& coordinate, const Dim& size, const GridSampleOptions& options) {
  const bool has_zeros = options.padding_mode == GridPadding::zeros;
  Tensor position = options.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (!has_zeros && options.mode != ResizeMode::cubic) position = within_axis(position, size, options);
  const Tensor first = (options.mode == ResizeMode::nearest ? round(position) : floor(position)).detach();
  const Tensor t = position - first;
  const Tensors weights = options.mode == ResizeMode::nearest  ? Tensors(1)
                          : options.mode == ResizeMode::linear ? Tensors{1 - t, t}
                                                               : cubic_weights(t);
  std::vector<Tap> taps;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const Tensor place = first + (i - (std::ssize(weights) - 1) / 2);
    // A point that is NaN counts as inside, so that it gives NaN.
    taps.push_back({nan_to_num(within_axis(place, size, options)).astype(int64), weights[i],
                    has_zeros ? ~((place < 0) | (place >= size)) : Tensor()});
  }
  return taps;
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  const Ints& sizes = detail::size_hints(x);
  const int axes = x.ndim() - 2;
  check(axes > 0 && grid.ndim() == x.ndim() && detail::sizes_agree(detail::size_hints(grid).back(), axes) &&
            detail::sizes_agree(detail::size_hints(grid)[0], sizes[0]),
        "grid_sample: an input of shape {} needs a grid of its rank and batch that ends in a size of {}, and not {}",
        sizes, axes, detail::size_hints(grid));
  check<TypeError>(is_floating(grid.dtype()), "grid_sample: the grid must be floating, but is {}", grid.dtype());
  const detail::TracerScope scope(detail::is_symbolic(x) ? x : grid);
  const Tensor points = expand_dims(flatten(grid.astype(compute_dtype(grid.dtype())), 1, -2), 1);
  std::vector<Tap> corners{{}};
  for (int axis = 0; axis < axes; ++axis) {
    const Dim size = x.size(2 + axis);
    const std::vector<Tap> taps = taps_along(index(points, {ellipsis, axes - 1 - axis}), size, options);
    for (const Tap& corner : std::exchange(corners, {})) {
      for (const auto& [index, weight, is_inside] : taps) {
        corners.push_back({axis == 0 ? index : corner.index * size + index,
                           corner.weight.defined() ? corner.weight * weight : weight,
                           corner.is_inside.defined() ? corner.is_inside & is_inside : is_inside});
      }
    }
  }
  const Tensor pixels = flatten(x, 2);
  Tensor total;
  for (const Tap& corner : corners) {
    Tensor term = take_along_axis(pixels, corner.index, 2);
    if (corner.weight.defined()) term = term * corner.weight;
    if (corner.is_inside.defined()) term = where(corner.is_inside, term, false);
    total = total.defined() ? total + term : term;
  }
  const Shape shape = grid.shape();
  return unflatten(total.astype(x.dtype()), 2, Shape(shape.begin() + 1, shape.end() - 1));
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
  const int axes = static_cast<int>(size.size()) - 2;
  check(axes > 0, "affine_grid: size must be (batch, channels, spatial...), but is {}", size);
  detail::require_shape("affine_grid", "theta", theta, {size[0].hint(), axes, axes + 1});
  const detail::TracerScope scope(theta);
  return detail::in_full_precision(theta, [&](const Tensor& maps) {
    const auto column = [&](int i) { return expand_dims(index(maps, {ellipsis, i}), detail::axis_range(1, 1 + axes)); };
    Tensor grid = column(axes);
    for (int i = 0; i < axes; ++i) {
      const Dim& count = size[size.size() - 1 - i];
      const Tensor steps = arange(count, maps.dtype(), maps.device()) * 2 - (count - 1);
      grid = grid + column(i) * expand_dims(steps / (align_corners ? maximum(count - 1, 1) : count),
                                            detail::axis_range(1, 2 + i));
    }
    return grid;
  });
}

BRIM_AT_STARTUP {
  using namespace detail;
  publish_spellings(
      "padding_mode",
      {{"zeros", GridPadding::zeros}, {"border", GridPadding::border}, {"reflection", GridPadding::reflection}});
  publish(Section::functional, "grid_sample", "input, grid, mode='bilinear', align_corners=None", grid_sample,
          "Reads an image at the points of a grid, whose coordinates run from -1 to 1.");
  publish(Section::functional, "affine_grid", "theta, size, align_corners=None", affine_grid,
          "The grid of an image under affine maps.");
}

}  // namespace brim::nn
