// Resize and Upsample. What Brim's `resize` can do goes to it, and the rest is done axis by axis with `take`.

#include "brim/framework/invoke.h"
#include "brim/onnx/operators/support.h"

namespace brim::detail::onnx {
namespace {

/// How one axis is resized. The tensors are 0-d float64, so that they may come from `Dim`s.
struct ResizedAxis {
  int position;
  Dim size;
  Tensor scale;
  Tensor start = real_number(0);
  Tensor end = real_number(1);
  double scale_error = 1e-13;  // relative
};

Dim whole(const Tensor& x) { return Dim(floor(x).astype(int64)); }

class Resizing {
 public:
  explicit Resizing(const Call& call) : c_(call), x_(call[0]) {
    if (call.node.op == "Upsample" || call.node.opset < 11) {
      mode_ = c_.choice("mode", "nearest linear bilinear") == "nearest" ? "nearest" : "linear";
      return;
    }
    mode_ = c_.choice("mode", "nearest linear cubic");
    rounding_ = c_.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    transformation_ = c_.choice("coordinate_transformation_mode",
                                "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                                "tf_half_pixel_for_nn tf_crop_and_resize");
    axes_ = c_.axes(max_rank, x_.ndim()).value_or(axes_);
  }

  Tensor by_scales(const Value& scales) const {
    const Tensor given = flatten(scales.tensor().to(Device()));
    check(given.numel() == axes_.size(), "it needs a scale for each of {} axes", axes_.size());
    std::vector<Scalar> factors(x_.ndim(), 1.0);
    if (scales.is_readable()) {
      for (size_t i = 0; const Scalar& scale : scales.numbers()) factors[axes_[i++]] = scale.to<double>();
      check(std::ranges::all_of(factors, [](const Scalar& x) { return x.to<double>() > 0; }),
            "the scales {} must be above 0", comma_separated(factors));
      const bool are_whole =
          std::ranges::all_of(factors, [](const Scalar& x) { return std::fmod(x.to<double>(), 1) == 0; });
      if (auto options = native_options(false); options && are_whole && factors[0] == 1.0 && factors[1] == 1.0) {
        options->emplace_back("scale_factors", std::vector(factors.begin() + 2, factors.end()));
        return brim::invoke("resize", {x_}, *options)[0];
      }
    }
    std::vector<ResizedAxis> resized;
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (scales.is_readable() && factors[axes_[i]] == 1.0 && keeps_equal_sizes()) continue;
      // ONNX Runtime and PyTorch's exporter count on a product in float32.
      const Tensor scale = scales.is_readable() ? scalar_tensor(factors[axes_[i]], given.dtype()) : given[i];
      resized.push_back(axis_at(i, whole(scale * x_.size(axes_[i])), scale.astype(float64)));
      resized.back().scale_error = 0x1p-24;
    }
    return resize(resized);
  }

  Tensor by_sizes(Shape sizes) const {
    check(sizes.size() == axes_.size(), "it needs a size for each of {} axes", axes_.size());
    const std::string policy = c_.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    Tensors scales;
    for (size_t i = 0; i < sizes.size(); ++i) scales.push_back(real_number(sizes[i]) / x_.size(axes_[i]));
    if (policy != "stretch")
      std::ranges::fill(scales, policy == "not_larger" ? min(stack(scales)) : max(stack(scales)));
    const bool may_skip = policy == "stretch" && keeps_equal_sizes();
    std::vector<ResizedAxis> resized;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Dim old = x_.size(axes_[i]);
      // Under a trace, this guards that the batch and the channels stay as they are.
      if (may_skip && axes_[i] < 2 && x_.ndim() >= 3 && stays(sizes[i], old)) continue;
      resized.push_back(axis_at(i, policy == "stretch" ? sizes[i] : whole(scales[i] * old + 0.5), scales[i]));
    }
    auto options = native_options(
        std::ranges::any_of(resized, [](const ResizedAxis& x) { return x.size.is_symbolic() || x.size == 1; }));
    if (!may_skip || !options || std::ranges::any_of(resized, [](const ResizedAxis& x) { return x.position < 2; }))
      return resize(resized);
    Shape all = x_.shape();
    for (const ResizedAxis& axis : resized) all[axis.position] = axis.size;
    options->emplace_back("sizes", Shape(all.begin() + 2, all.end()));
    return brim::invoke("resize", {x_}, *options)[0];
  }

 private:
  static bool stays(const Dim& size, const Dim& old) {
    return size.hint() != any_size && old.hint() != any_size && size == old;
  }
  bool keeps_equal_sizes() const { return !transformation_.starts_with("tf_"); }
  bool crops() const { return transformation_ == "tf_crop_and_resize"; }

  ResizedAxis axis_at(size_t i, const Dim& size, const Tensor& scale) const {
    ResizedAxis axis{static_cast<int>(axes_[i]), size, scale};
    if (!crops() || !c_.has(1)) return axis;
    const Tensor region = reshape(c_[1].to(Device()).astype(float64), {2, axes_.size()});
    axis.start = region[0][i];
    axis.end = region[1][i];
    return axis;
  }

  /// For Brim's `resize`, if that computes the same.
  std::optional<AttributeValues> native_options(bool may_become_single) const {
    if (x_.ndim() < 3 || x_.ndim() > 5 || c_.flag("antialias")) return {};
    if (mode_ == "cubic" &&
        (x_.ndim() != 4 || c_.number("cubic_coeff_a", -0.75) != -0.75 || c_.flag("exclude_outside")))
      return {};
    if (mode_ == "nearest") {
      // It comes here without a rounding only for whole factors.
      if (transformation_ != "asymmetric" || (rounding_ != "floor" && !rounding_.empty())) return {};
      return AttributeValues{{"exact", true}};
    }
    const bool is_alike = is_among(transformation_, "half_pixel align_corners") ||
                          (transformation_ == "pytorch_half_pixel" && !may_become_single);
    if (!is_alike || !is_floating(x_.dtype())) return {};
    return AttributeValues{{"mode", mode_}, {"align_corners", transformation_ == "align_corners"}};
  }

  /// Where each element of the result lies in the input.
  Tensor sources(const ResizedAxis& axis) const {
    const Dim old = x_.size(axis.position);
    const Tensor place = arange(axis.size, float64);
    const Tensor is_single = real_number(axis.size) == 1;
    if (transformation_ == "asymmetric") return place / axis.scale;
    if (transformation_ == "align_corners" || crops()) {
      const Tensor spread =
          place * (axis.end - axis.start) * (old - 1) / maximum(axis.size - 1, 1) + axis.start * (old - 1);
      return crops() ? where(is_single, (axis.start + axis.end) / 2 * (old - 1), spread) : spread;
    }
    const Tensor centres = (place + 0.5) / axis.scale;
    if (transformation_ == "half_pixel_symmetric") return centres - 0.5 + (old - axis.size / axis.scale) / 2;
    if (transformation_ == "pytorch_half_pixel") return where(is_single, 0, centres - 0.5);
    return transformation_ == "tf_half_pixel_for_nn" ? centres : centres - 0.5;
  }

  Tensor nearest(const ResizedAxis& axis, const Tensor& exact) const {
    // Neither a division's error nor that of a float32 scale, such as 0.6, must decide a tie.
    const Tensor ties = round(2 * exact) / 2;
    const Tensor place = where(abs(exact - ties) <= axis.scale_error * (abs(ties) + 0.5) + 1e-9, ties, exact);
    // The old versions take the earlier neighbour on an axis that they enlarge, and the later one on one that they
    // shrink.
    if (rounding_.empty()) return where(axis.scale < 1, ceil(place), floor(place));
    if (rounding_.starts_with("round"))
      return rounding_ == "round_prefer_floor" ? ceil(place - 0.5) : floor(place + 0.5);
    return rounding_ == "floor" ? floor(place) : ceil(place);
  }

  /// A triangle for linear. For cubic it is Keys's filter, whose derivative at 1 is the attribute.
  Tensor filter(const Tensor& distance) const {
    if (mode_ == "linear") return maximum(1 - distance, 0);
    const double slope = c_.number("cubic_coeff_a", -0.75);
    const Tensor near = ((slope + 2) * distance - (slope + 3)) * square(distance) + 1;
    return where(distance <= 1, near, where(distance < 2, slope * (distance - 1) * square(distance - 2), 0));
  }

  Tensor interpolate(const Tensor& y, const ResizedAxis& axis, const Tensor& exact) const {
    const Dim old = x_.size(axis.position);
    const int64_t usual = mode_ == "linear" ? 1 : 2;
    const Tensor stretch = c_.flag("antialias") ? minimum(axis.scale, 1) : real_number(1);
    const Dim radius = c_.flag("antialias") ? -whole(-usual / stretch) : Dim(usual);
    const Tensor place = expand_dims(exact, 1);
    const Tensor taps = floor(place) + arange(1 - radius, radius + 1);
    Tensor weights = filter(abs(taps - place) * stretch);
    if (c_.flag("exclude_outside")) weights = where((taps >= 0) & (taps < old), weights, 0);
    weights = (weights / sum(weights, 1, true)).astype(y.dtype()).to(y.device());
    const Tensor neighbours = take(y, clip(taps.astype(int64), 0, old - 1), axis.position);
    return sum(neighbours * on_axis(weights, axis.position, y.ndim() + 1), axis.position + 1);
  }

  Tensor resize(const std::vector<ResizedAxis>& axes) const {
    const bool blends = mode_ != "nearest";
    Tensor y = !blends ? x_ : is_floating(x_.dtype()) ? widened(x_) : x_.astype(float64);
    Tensor is_outside = scalar_tensor(false, bool_);
    for (const ResizedAxis& axis : axes) {
      const Dim last = x_.size(axis.position) - 1;
      const Tensor exact = sources(axis);
      y = blends ? interpolate(y, axis, exact)
                 : take(y, clip(nearest(axis, exact).astype(int64), 0, last), axis.position);
      if (crops()) is_outside = is_outside | on_axis((exact < 0) | (exact > last), axis.position, x_.ndim());
    }
    if (crops()) y = where(is_outside.to(x_.device()), c_.number("extrapolation_value", 0), y);
    if (blends && !is_floating(x_.dtype())) y = clip(round(y), extreme(x_.dtype(), false), extreme(x_.dtype(), true));
    return y.astype(x_.dtype());
  }

  const Call& c_;
  Tensor x_;
  Ints axes_ = axis_range(0, x_.ndim());
  std::string mode_;
  std::string transformation_ = "asymmetric";
  std::string rounding_;
};

Tensor resize_by_either(const Call& c) {
  if (const Shape sizes = c.list(3).value_or(Shape()); !sizes.empty()) return Resizing(c).by_sizes(sizes);
  check(c.has(2), "it needs scales or sizes");
  return Resizing(c).by_scales(c.value(2));
}

Tensor upsample(const Call& c) {
  if (c.has(1)) return Resizing(c).by_scales(c.value(1));
  const std::vector<double> listed = c.node.opset < 7
                                         ? std::vector{1.0, 1.0, c.number("height_scale"), c.number("width_scale")}
                                         : c.attribute("scales", Attribute::numbers).floats;
  const std::vector<float> scales(listed.begin(), listed.end());
  return Resizing(c).by_scales(Value::fixed(tensor(scales)));
}

}  // namespace

BRIM_AT_STARTUP {
  imports("Resize Upsample", "tS", "mode scales height_scale width_scale", upsample);
  imports("Resize", "tSSS",
          "mode coordinate_transformation_mode nearest_mode cubic_coeff_a exclude_outside extrapolation_value "
          "antialias axes keep_aspect_ratio_policy",
          resize_by_either, 11);
}

}  // namespace brim::detail::onnx
