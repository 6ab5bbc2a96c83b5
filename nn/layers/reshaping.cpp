#include "brim/nn/layers/reshaping.h"

#include "brim/nn/layers/layer_support.h"
#include "brim/ops/named_after.h"

namespace brim::nn {
namespace {

void require_one_target(const InterpolateOptions& options) {
  check(options.size.empty() != options.scale_factor.empty(), "interpolate: give either size or scale_factor, not {}",
        options.size.empty() ? "neither" : "both");
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  return detail::named_after("interpolate", [&] {
    require_one_target(options);
    const ResizeOptions method{options.mode, options.align_corners, options.antialias};
    if (options.size.empty()) return rescale(x, {options.scale_factor.begin(), options.scale_factor.end()}, method);
    return resize(x, Shape(options.size.begin(), options.size.end()), method);
  });
}

Upsample::Upsample(InterpolateOptions options) : options_(std::move(options)) { require_one_target(options_); }

std::string Upsample::extra_repr() const { return detail::arguments_text(options_); }

std::string Flatten::extra_repr() const { return text("start_dim={}, end_dim={}", start_dim_, end_dim_); }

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
}

}  // namespace brim::nn
