#include "brim/nn/layers/reshaping.h"

#include "brim/nn/support/layer_support.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/indexing.h"
#include "brim/ops/named_after.h"
#include "brim/ops/neural/window.h"
#include "brim/ops/pad.h"

namespace brim::nn {
namespace {

void require_one_target(const InterpolateOptions& options) {
  check(options.size.empty() != options.scale_factor.empty(), "interpolate: give either size or scale_factor, not {}",
        options.size.empty() ? "neither" : "both");
}

void require_image(std::string_view op, const Tensor& x, int64_t factor) {
  check(x.ndim() >= 3 && factor > 0,
        "{}: takes (..., channels, height, width) and a factor of at least 1, not {} and {}", op, detail::size_hints(x),
        factor);
}

/// Where the windows of an image lie, once it is padded and flattened.
struct Columns {
  Columns(std::string_view op, const Shape& image, const Sizes& kernel_size, const UnfoldOptions& options,
          Device device) {
    const detail::Window window =
        detail::make_window(op, 2, kernel_size, options.stride, options.padding, options.dilation);
    Tensors lines;
    for (int i = 0; i < 2; ++i) {
      const detail::WindowAxis& axis = window[i];
      axis.count(op, image[i].hint());  // refuses an image that is too small
      widths.emplace_back(i + 2, PerSide<Dim>{axis.before, axis.after});
      padded.push_back(image[i] + axis.before + axis.after);
      const Dim count = maximum((padded[i] - axis.span(op)) / axis.stride + 1, 1);
      lines.push_back(expand_dims(arange(axis.kernel, int64, device) * axis.dilation, 1) +
                      arange(count, int64, device) * axis.stride);
    }
    positions = flatten(flatten(expand_dims(lines[0], {1, 3}) * padded[1] + expand_dims(lines[1], {0, 2}), 2), 0, 1);
    taps = window[0].kernel * window[1].kernel;
  }

  std::vector<std::pair<int64_t, PerSide<Dim>>> widths;
  Shape padded;
  Tensor positions;  // (taps, windows)
  int64_t taps;
};

}  // namespace

Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor) {
  require_image("pixel_shuffle", x, upscale_factor);
  const Tensor parts =
      detail::named_after("pixel_shuffle", [&] { return unflatten(x, -3, {-1, upscale_factor, upscale_factor}); });
  return flatten(flatten(moveaxis(parts, {-4, -3}, {-3, -1}), -2), -3, -2);
}

Tensor pixel_unshuffle(const Tensor& x, int64_t downscale_factor) {
  require_image("pixel_unshuffle", x, downscale_factor);
  const Shape split{-1, downscale_factor};
  const Tensor parts =
      detail::named_after("pixel_unshuffle", [&] { return unflatten(unflatten(x, -2, split), -1, split); });
  return flatten(moveaxis(parts, {-3, -1}, {-4, -3}), -5, -3);
}

Tensor unfold(const Tensor& x, const Sizes& kernel_size, const UnfoldOptions& options) {
  return detail::on_batch("unfold", x, 2, [&](const Tensor& images) {
    const Columns columns("unfold", {images.size(2), images.size(3)}, kernel_size, options, x.device());
    return flatten(take(flatten(brim::pad(images, PadWidths::by_axis(columns.widths)), 2), columns.positions, 2), 1, 2);
  });
}

Tensor fold(const Tensor& x, const PerAxis<Dim>& output_size, const Sizes& kernel_size, const UnfoldOptions& options) {
  check(output_size.size() == 1 || output_size.size() == 2, "fold: output_size needs one value or two");
  return detail::on_batch("fold", x, 1, [&](const Tensor& given) {
    const Shape image{output_size[0], output_size.back()};
    const Columns columns("fold", image, kernel_size, options, x.device());
    detail::require_size("fold", given, 2, columns.positions.size(1).hint(), "windows");
    const Tensor terms =
        detail::named_after("fold", [&] { return flatten(unflatten(given, 1, {-1, columns.taps}), 2); });
    const Tensor nothing =
        zeros({terms.size(0), terms.size(1), columns.padded[0] * columns.padded[1]}, x.dtype(), x.device());
    Tensor sums = unflatten(scatter_add(nothing, reshape(columns.positions, {1, 1, -1}), terms, 2), 2, columns.padded);
    for (const auto& [axis, pair] : columns.widths)
      sums = slice(sums, axis, pair.values()[0], pair.values()[0] + image[axis - 2]);
    return sums;
  });
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  return detail::named_after("interpolate", [&] {
    require_one_target(options);
    const ResizeOptions method{options.mode, options.align_corners, options.antialias};
    if (options.size.empty()) return rescale(x, {options.scale_factor.begin(), options.scale_factor.end()}, method);
    return resize(x, Shape(options.size.begin(), options.size.end()), method);
  });
}

Upsample::Upsample(const InterpolateOptions& options)
    : FunctionLayer(interpolate, detail::arguments_text(options), options) {
  require_one_target(options);
}

Flatten::Flatten(int64_t start_dim, int64_t end_dim)
    : FunctionLayer(flatten, text("start_dim={}, end_dim={}", start_dim, end_dim), start_dim, end_dim) {}

Unflatten::Unflatten(int64_t dim, const Ints& unflattened_size)
    : FunctionLayer(unflatten, detail::arguments_text(dim, unflattened_size), dim, Shape(unflattened_size)) {}

PixelShuffle::PixelShuffle(int64_t upscale_factor)
    : FunctionLayer(pixel_shuffle, std::to_string(upscale_factor), upscale_factor) {}

PixelUnshuffle::PixelUnshuffle(int64_t downscale_factor)
    : FunctionLayer(pixel_unshuffle, std::to_string(downscale_factor), downscale_factor) {}

Unfold::Unfold(const Sizes& kernel_size, const UnfoldOptions& options)
    : FunctionLayer(unfold, detail::arguments_text(kernel_size, options), kernel_size, options) {}

Fold::Fold(const Sizes& output_size, const Sizes& kernel_size, const UnfoldOptions& options)
    : FunctionLayer(fold, detail::arguments_text(output_size, kernel_size, options), PerAxis<Dim>(Shape(output_size)),
                    kernel_size, options) {}

BRIM_AT_STARTUP {
  using namespace detail;
  // PyTorch's modes name the rank too: "bilinear" is `linear` on two spatial axes.
  constexpr auto lines = ResizeMode::linear;
  publish_spellings("mode", {{"nearest", ResizeMode::nearest},
                             {"linear", lines},
                             {"bilinear", lines},
                             {"trilinear", lines},
                             {"bicubic", ResizeMode::cubic}});
  publish_both<Upsample>(
      "Upsample", "interpolate", "align_corners=None, *", interpolate,
      "Resizes the spatial axes to `size` or by `scale_factor`: nearest, linear, bilinear, trilinear or bicubic.");
  publish_layer<Flatten, int64_t, int64_t>("Flatten", "start_dim=1, end_dim=-1",
                                           "Merges the axes from `start_dim` to `end_dim`.");
  publish_layer<Unflatten, int64_t, Ints>("Unflatten", "dim, unflattened_size", "Splits an axis into several.");
  publish_both<PixelShuffle>("PixelShuffle", "pixel_shuffle", "upscale_factor", pixel_shuffle,
                             "Spreads each group of channels over a square of pixels.");
  publish_both<PixelUnshuffle>("PixelUnshuffle", "pixel_unshuffle", "downscale_factor", pixel_unshuffle,
                               "Gathers each square of pixels into channels.");
  publish_both<Unfold>("Unfold", "unfold", "kernel_size", unfold, "The windows of an image, as columns.");
  constexpr auto folds = "Adds columns up at the places of their windows.";
  publish(Section::functional, "fold", "input, output_size, kernel_size", fold, folds);
  publish_layer<Fold, Sizes, Sizes, UnfoldOptions>("Fold", "output_size, kernel_size", folds);
}

}  // namespace brim::nn
