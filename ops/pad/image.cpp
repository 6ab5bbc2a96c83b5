// Caffe2's PadImage, as a function and as an operator that lowers to `pad`.

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/pad/operator.h"

namespace brim {
namespace {

using namespace detail;

struct PadImage {
  static constexpr std::string_view name = "PadImage";
  static constexpr Traits traits{};
  PadImageOptions options;

  Attributes attributes() {
    return {{"pad_t", &options.pad_t},
            {"pad_l", &options.pad_l},
            {"pad_b", &options.pad_b},
            {"pad_r", &options.pad_r},
            {"mode", Choice(&options.mode, std::span(pad_mode_names).first(3))},
            {"value", &options.value},
            {"order", &options.order}};
  }

  Pad lowered(std::string_view op, const Array& x) const {
    check(x.rank() == 4, "{}: the input must have 4 axes, but is {}", op, x);
    check(options.order == "NCHW" || options.order == "NHWC", "{}: order '{}' is not one of NCHW, NHWC", op,
          options.order);
    check(options.mode <= PadMode::reflect, "{}: mode {} is not one of constant, edge, reflect", op, options.mode);
    Pad pad{.widths = {0, 0}, .mode = options.mode, .crop = true};
    if (options.order == "NCHW") pad.widths.resize(4);
    for (const Dim& width : {options.pad_t, options.pad_b, options.pad_l, options.pad_r}) pad.widths.push_back(width);
    pad.widths.resize(8);
    if (options.mode == PadMode::constant) pad.constant_values = {options.value};
    return pad;
  }

  Outputs infer(Arrays inputs) const { return lowered(name, inputs[0]).infer(inputs); }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    return call_all(lowered(name, array_of(inputs[0])), inputs);
  }
  Tensors gradient(const Backward& b) const { return lowered(name, array_of(b.grad())).gradient(b); }
};

BRIM_AT_STARTUP { register_ops<PadImage>(); }

}  // namespace

Tensor pad_image(const Tensor& x, const PadImageOptions& options) {
  return call(PadImage{options}.lowered("pad_image", array_of(x)), {x});
}

}  // namespace brim
