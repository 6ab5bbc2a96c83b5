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

std::string Upsample::extra_repr() const {
  const std::string target = options_.size.empty() ? text("scale_factor=({})", comma_separated(options_.scale_factor))
                                                   : text("size={}", Shape(options_.size.begin(), options_.size.end()));
  return target + std::array{"", ", mode=linear", ", mode=cubic"}[static_cast<int>(options_.mode)] +
         detail::option_text("align_corners", options_.align_corners, false) +
         detail::option_text("antialias", options_.antialias, false);
}

std::string Flatten::extra_repr() const { return text("start_dim={}, end_dim={}", start_dim_, end_dim_); }

}  // namespace brim::nn
