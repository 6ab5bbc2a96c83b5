#include "brim/nn/layers/layer_norm.h"

#include <cfloat>

#include "brim/nn/support/layer_support.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/named_after.h"
#include "brim/ops/normalize.h"
#include "brim/ops/reduce.h"

namespace brim::nn {
namespace {

using detail::arguments_text;
using detail::size_hints;

Tensor scale_and_shift(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor scaled = weight.defined() ? x * weight : x;
  return (bias.defined() ? scaled + bias : scaled).astype(x.dtype());
}

/// The axes of `x` that have `shape`, as `weight` does.
Ints last_axes(std::string_view op, const Tensor& x, const Ints& shape, const Tensor& weight) {
  const Ints& sizes = size_hints(x);
  const int first = x.ndim() - static_cast<int>(shape.size());
  check(!shape.empty() && first >= 0 && detail::sizes_agree(Ints(sizes.begin() + first, sizes.end()), shape),
        "{}: the input's shape must end in {}, but is {}", op, shape, sizes);
  detail::require_shape(op, "the weight", weight, shape);
  return detail::axis_range(first, x.ndim());
}

void require_groups(std::string_view op, int64_t groups, int64_t channels) {
  check(groups > 0 && (channels == any_size || channels % groups == 0),
        "{}: {} channels cannot be split into {} groups", op, channels, groups);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Sizes& normalized_shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const detail::TracerScope scope(x);
  const Ints axes = last_axes("layer_norm", x, normalized_shape, weight);
  detail::require_shape("layer_norm", "the bias", bias, normalized_shape);
  return scale_and_shift(detail::named_after("layer_norm", [&] { return normalize(x, axes, eps).output; }), weight,
                         bias);
}

Tensor rms_norm(const Tensor& x, const Sizes& normalized_shape, const Tensor& weight, std::optional<double> eps) {
  const detail::TracerScope scope(x);
  const Ints axes = last_axes("rms_norm", x, normalized_shape, weight);
  check<TypeError>(is_floating(x.dtype()), "rms_norm: the input is {}, and must be floating", x.dtype());
  const double added = eps.value_or(x.dtype() == float64 ? DBL_EPSILON : FLT_EPSILON);
  check(added >= 0, "rms_norm: eps {} must not be negative", added);
  const Tensor wide = x.astype(compute_dtype(x.dtype()));
  return scale_and_shift(wide * rsqrt(mean(square(wide), axes, true) + added), weight, {}).astype(x.dtype());
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps) {
  const detail::TracerScope scope(x);
  check(x.ndim() >= 2, "group_norm: the input must be (batch, channels, ...), but has shape {}", size_hints(x));
  const int64_t channels = size_hints(x)[1];
  require_groups("group_norm", num_groups, channels);
  detail::require_shape("group_norm", "the weight", weight, {channels});
  detail::require_shape("group_norm", "the bias", bias, {channels});

  // Only the channel axis is split, which is a view in any layout.
  const Shape shape = x.shape();
  Shape grouped = shape;
  grouped[1] = shape[1] / num_groups;
  grouped.insert_at(1, num_groups);
  const Tensor normalized = detail::named_after(
      "group_norm", [&] { return normalize(reshape(x, grouped), detail::axis_range(2, x.ndim() + 1), eps).output; });
  return scale_and_shift(reshape(normalized, shape), detail::per_channel(weight, x.ndim() - 2),
                         detail::per_channel(bias, x.ndim() - 2));
}

LayerNorm::LayerNorm(const Sizes& normalized_shape, const LayerNormOptions& options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  check(!normalized_shape.empty(), "LayerNorm: normalized_shape needs at least one size");
  if (options.elementwise_affine) add_parameter("weight", ones(normalized_shape_));
  if (options.elementwise_affine && options.bias) add_parameter("bias", zeros(normalized_shape_));
}

std::string LayerNorm::extra_repr() const {
  return arguments_text(normalized_shape_, LayerNormOptions{eps_, weight().defined(), bias().defined()});
}

RMSNorm::RMSNorm(const Sizes& normalized_shape, const RMSNormOptions& options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  check(!normalized_shape.empty(), "RMSNorm: normalized_shape needs at least one size");
  if (options.elementwise_affine) add_parameter("weight", ones(normalized_shape_));
}

std::string RMSNorm::extra_repr() const {
  return arguments_text(normalized_shape_, RMSNormOptions{eps_, weight().defined()});
}

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options)
    : num_groups_(num_groups), num_channels_(num_channels), eps_(options.eps) {
  require_groups("GroupNorm", num_groups, num_channels);
  if (!options.affine) return;
  add_parameter("weight", ones({num_channels}));
  add_parameter("bias", zeros({num_channels}));
}

Tensor GroupNorm::forward(const Tensor& x) const {
  detail::require_size("GroupNorm", x, 1, num_channels_, "channels");
  return group_norm(x, num_groups_, weight(), bias(), eps_);
}

std::string GroupNorm::extra_repr() const {
  return arguments_text(num_groups_, num_channels_, GroupNormOptions{eps_, weight().defined()});
}

BRIM_AT_STARTUP {
  using namespace detail;
  constexpr auto by_layer = "Normalises over the last axes, which have `normalized_shape`.";
  publish(Section::functional, "layer_norm", "input, normalized_shape, weight=None, bias=None, eps=1e-5", layer_norm,
          by_layer);
  publish_layer<LayerNorm, Sizes, LayerNormOptions>("LayerNorm", "normalized_shape", by_layer).tuple_length = 1;
  constexpr auto by_rms = "Divides by the root mean square over the last axes, which have `normalized_shape`.";
  publish(Section::functional, "rms_norm", "input, normalized_shape, weight=None, eps=None", rms_norm, by_rms);
  publish_layer<RMSNorm, Sizes, RMSNormOptions>("RMSNorm", "normalized_shape", by_rms).tuple_length = 1;
  constexpr auto by_group = "Normalises each group of channels of each sample.";
  publish(Section::functional, "group_norm", "input, num_groups, weight=None, bias=None, eps=1e-5", group_norm,
          by_group);
  publish_layer<GroupNorm, int64_t, int64_t, GroupNormOptions>("GroupNorm", "num_groups, num_channels", by_group);
}

}  // namespace brim::nn
