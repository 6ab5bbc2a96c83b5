#include "brim/backends/cpu/convolution/operators.h"

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/convolution/winograd_transforms.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cpu {
namespace {

constexpr std::array<std::string_view, 4> algorithm_names{"direct", "narrow", "winograd", "depthwise"};

}  // namespace

Outputs PackWeight::infer(Arrays inputs) const {
  const Ints& sizes = inputs[0].sizes;
  const int64_t taps = tile_side > 0 ? points_for(static_cast<int>(tile_side)) : sizes[2] * sizes[3];
  // One more row holds what the packing found out about the weight.
  return {dense_array(name, float32, {}, {panel_kernels().pitch(sizes[0]) * (sizes[1] * taps + 1)})};
}

Kernel PackWeight::prepare(Arrays /*inputs*/, Arrays /*outputs*/) const {
  return tile_side > 0 ? winograd_packing(static_cast<int>(tile_side)) : direct_packing();
}

Attributes TiledConvolution::attributes() {
  return {{"algorithm", Choice(&algorithm, algorithm_names)}, {"adds", &has_addend}, {"relu", &has_relu}};
}

Outputs TiledConvolution::infer(Arrays inputs) const {
  const Ints sizes{inputs[0].sizes[0], channels, axes[0].size(), axes[1].size()};
  return {dense_array(name, float32, {}, sizes, channels_last_order(4))};
}

Kernel TiledConvolution::prepare(Arrays inputs, Arrays outputs) const {
  for (const Array* array : {&outputs[0], has_addend ? &inputs[inputs.size() - 1] : &outputs[0]}) {
    check<Error>(channels == 1 || array->strides[1] == 1, "{}: the channels must be adjacent", name);
  }
  if (algorithm == Algorithm::winograd) return winograd_convolution(*this, inputs[0], outputs[0]);
  return direct_convolution(*this, inputs[0], outputs[0]);
}

Attributes TiledWeightGradient::attributes() { return {{"algorithm", Choice(&algorithm, algorithm_names)}}; }

Outputs TiledWeightGradient::infer(Arrays inputs) const {
  return {dense_array(name, float32, {},
                      {inputs[1].sizes[1], inputs[0].sizes[1], axes[0].window.kernel, axes[1].window.kernel})};
}

Kernel TiledWeightGradient::prepare(Arrays inputs, Arrays /*outputs*/) const {
  if (algorithm == Algorithm::winograd) return winograd_weight_gradient(axes, inputs[0], inputs[1]);
  return direct_weight_gradient(axes, inputs[0], inputs[1]);
}

}  // namespace brim::detail::cpu
