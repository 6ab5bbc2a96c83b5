// The kernels take a convolution's own padding for zeros, which is wrong where it meets a number that is not finite.
// That is rare, and the results that it touches are then summed again without the padding.

#include <bit>
#include <cmath>

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// The rest of the epilogue, for one sum that has its bias. `addend` points at its pixel, or is null.
float finish_sum(float sum, const Epilogue& epilogue, Elements addend, int64_t channel) {
  int64_t at = channel;
  for (const Opcode step : epilogue.steps) {
    const float x = epilogue.operands[std::exchange(at, at + epilogue.operand_pitch)];
    sum = step == Opcode::cast       ? float{BFloat16(sum)}
          : step == Opcode::add      ? sum + x
          : step == Opcode::multiply ? sum * x
                                     : sum / x;
  }
  if (addend.data != nullptr) sum = (addend.is_half ? float{BFloat16(sum)} : sum) + addend[channel];
  return epilogue.has_relu && sum <= 0 ? 0 : sum;
}

class BorderSums {
 public:
  BorderSums(const TiledConvolution& op, Arrays inputs)
      : op_(op), inputs_(inputs), layers_(op.axes, inputs[0]), packed_(op, inputs[0]) {}

  /// Each result whose window meets the padding, after its offset.
  std::vector<std::pair<int64_t, float>> of(const Array& output) const {
    const Epilogue epilogue = epilogue_of(op_, inputs_);
    const Array& last = inputs_[inputs_.size() - 1];
    std::vector<std::pair<int64_t, float>> results;
    for (int64_t line = 0; line < samples_of(output) * output.sizes[2]; ++line) {
      const int64_t sample = line / output.sizes[2];
      const int64_t row = line % output.sizes[2];
      for (int64_t column = 0; column < output.sizes[3]; ++column) {
        if (!op_.axes[0].meets_padding(row) && !op_.axes[1].meets_padding(column) &&
            !op_.axes[2].meets_padding(sample % planes_of(output)))
          continue;
        const Elements addend = op_.has_addend ? Elements(last) + pixel_offset(last, sample, row, column) : Elements();
        for (int64_t channel = 0; channel < op_.channels; ++channel) {
          const float sum = sum_window(sample, row, column, channel) + (op_.has_bias ? epilogue.bias[channel] : 0);
          results.emplace_back(pixel_offset(output, sample, row, column) + channel,
                               finish_sum(sum, epilogue, addend, channel));
        }
      }
    }
    return results;
  }

 private:
  float sum_window(int64_t sample, int64_t row, int64_t column, int64_t channel) const {
    const Array& image = inputs_[0];
    const bool is_narrow = op_.algorithm == Algorithm::narrow;
    const bool is_depthwise = op_.algorithm == Algorithm::depthwise;
    const int64_t members = op_.group_channels;
    const int64_t depth = is_depthwise ? 1 : image.sizes[1];
    const int64_t width = op_.axes[1].window.kernel;
    const int64_t taps = op_.axes[0].window.kernel * width;
    float sum = 0;
    for (int64_t index = 0; index < members * layers_.count() * taps; ++index) {
      const int64_t layer = index / taps % layers_.count();
      const int64_t input = channel / members * members + index / taps / layers_.count();
      const int64_t tap = index % taps;
      const int64_t z = layers_.source(sample, layer);
      const int64_t y = op_.axes[0].source(row, tap / width);
      const int64_t x = op_.axes[1].source(column, tap % width);
      if (std::min({z, y, x}) == TiledAxis::padding) continue;
      const int64_t filter = channel + (is_narrow ? tap % width * op_.channels : 0);
      const PanelColumns panel(kernels_, packed_.columns, filter / kernels_.width);
      const int64_t first_row =
          is_depthwise ? index : ((is_narrow ? tap / width : tap) * layers_.count() + layer) * packed_.words;
      const float* weights =
          inputs_[1].as<float>() + panel.first * packed_.depth + (filter - panel.first) + first_row * panel.pitch;
      const int64_t pixel = pixel_offset(image, z, y, x) + (is_depthwise ? input * image.strides[1] : 0);
      // Stopping at a NaN keeps a model that has diverged from crawling.
      for (int64_t i = 0; i < depth && !std::isnan(sum); ++i) {
        const float weight = op_.is_paired ? std::bit_cast<std::array<BFloat16, 2>>(weights[i / 2 * panel.pitch])[i % 2]
                                           : weights[i * panel.pitch];
        sum += weight * (std::min({z, y, x}) < 0 ? 0 : Elements(image)[pixel + i * image.strides[1]]);
      }
    }
    return op_.is_balanced ? sum * packed_.notes(inputs_[1]).scales()[channel] : sum;
  }

  const PanelKernels& kernels_ = panel_kernels();
  const TiledConvolution& op_;
  Arrays inputs_;
  Layers layers_;
  PackedSizes packed_;
};

/// As the gradient of a kernel of one tap, over the windows in which that tap lies in the image.
void sum_tap(const TiledWeightGradient& op, Arrays inputs, Array weight, int64_t layer, int64_t tap) {
  const int64_t taps = weight.sizes[2] * weight.sizes[3];
  const std::array place{tap / weight.sizes[3], tap % weight.sizes[3], layer};
  const int64_t layers = layers_of(op.axes);
  weight.sizes = {weight.sizes[0], weight.sizes[1] / layers, 1, 1};
  const bool is_depthwise = op.algorithm == Algorithm::depthwise;
  weight.data += (layer * (is_depthwise ? 1 : weight.sizes[1]) * taps + tap) * int64_t{sizeof(float)};
  if (is_depthwise) weight.strides[1] *= layers;
  TiledWeightGradient inside{op.algorithm, {}, op.group_channels};
  Array output = inputs[1];
  for (int axis = 0; axis < output.rank() - 2; ++axis) {
    std::vector<int64_t>& sources = inside.axes[axis].sources;
    sources.clear();
    for (int64_t i = 0; i < op.axes[axis].size(); ++i) {
      const int64_t source = op.axes[axis].source(i, place[axis]);
      if (source == TiledAxis::padding) continue;
      if (sources.empty()) output.data += i * output.strides[2 + axis] * item_size(output.dtype);
      sources.push_back(source);
    }
    output.sizes[2 + axis] = std::ssize(sources);
  }
  if (output.count() == 0) return fill_array(weight, 0);
  const StagedOutput result(weight, float32, axis_range(0, 4));
  tiled_weight_gradient(inside, inputs[0], output)(Arrays::List{&inputs[0], &output}, Arrays::List{&*result});
  result.commit();
}

}  // namespace

Kernel leaving_out_padding(const TiledConvolution& op, const Array& image, Kernel kernel) {
  if (op.is_integer || !has_padding(op.axes)) return kernel;
  return [&op, packed = PackedSizes(op, image), kernel = std::move(kernel)](Arrays inputs, Arrays outputs) {
    if (packed.is_finite(inputs[1])) return kernel(inputs, outputs);
    // First, since the output may take the addend's place.
    const auto border = BorderSums(op, inputs).of(outputs[0]);
    kernel(inputs, outputs);
    for (const auto& [offset, value] : border) {
      Elements(outputs[0]).set(offset, value);
      activate(op, {outputs[0], &offset}, 1, 1);
    }
  };
}

Kernel leaving_out_padding(const TiledWeightGradient& op, Kernel kernel) {
  if (!has_padding(op.axes)) return kernel;
  return [&op, kernel = std::move(kernel)](Arrays inputs, Arrays outputs) {
    kernel(inputs, outputs);
    // A gradient that met the padding has made that tap NaN for every input channel, so the first of them tells.
    const Array& weight = outputs[0];
    const int64_t taps = weight.sizes[2] * weight.sizes[3];
    const int64_t layers = layers_of(op.axes);
    const int64_t layer_size = op.algorithm == Algorithm::depthwise ? taps : weight.sizes[1] / layers * taps;
    for (int64_t i = 0; i < weight.sizes[0] * layers; ++i) {
      if (!has_nan(weight.as<float>() + i / layers * weight.sizes[1] * taps + i % layers * layer_size, taps)) continue;
      for (int64_t tap = 0; tap < layers * taps; ++tap) sum_tap(op, inputs, weight, tap / taps, tap % taps);
      break;
    }
  };
}

}  // namespace brim::detail::cpu
