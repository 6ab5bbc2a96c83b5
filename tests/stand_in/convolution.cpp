#include "convolution.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "calls.h"

namespace brim::stand_in {
namespace {

int64_t spatial_count(const Convolution::Part& part) {
  return std::accumulate(part.sizes.begin() + 2, part.sizes.end(), int64_t{1}, std::multiplies());
}

/// The offsets in the three parts at which one position of the result meets one tap. Empty in the padding.
std::optional<std::array<int64_t, 3>> meet(const Convolution& problem, int64_t position, int64_t tap) {
  const auto& [image, weight, result] = problem.parts;
  std::array<int64_t, 3> offsets{};
  for (size_t axis = image.sizes.size() - 1; axis >= 2; --axis) {
    const int64_t own = std::exchange(position, position / result.sizes[axis]) % result.sizes[axis];
    const int64_t step = std::exchange(tap, tap / weight.sizes[axis]) % weight.sizes[axis];
    const int64_t pixel =
        own * problem.stride[axis - 2] + step * problem.dilation[axis - 2] - problem.padding[axis - 2];
    if (pixel < 0 || pixel >= image.sizes[axis]) return {};
    offsets[0] += pixel * image.strides[axis];
    offsets[1] += step * weight.strides[axis];
    offsets[2] += own * result.strides[axis];
  }
  return offsets;
}

}  // namespace

void Convolution::run() const {
  const auto& [image, weight, result] = parts;
  std::array<std::vector<float>, 3> values;
  for (int i = 0; i < 3; ++i) {
    require(parts[i].strides[1] == 1, "a convolution is expected channels-last");
    values[i] = i == unknown ? std::vector<float>(parts[i].elements.count) : parts[i].elements.read(as_tf32);
  }
  const int64_t channels = weight.sizes[1];
  const int64_t filters_per_group = weight.sizes[0] / (image.sizes[1] / channels);
  for (int64_t position = 0; position < spatial_count(result); ++position) {
    for (int64_t tap = 0; tap < spatial_count(weight); ++tap) {
      const auto offsets = meet(*this, position, tap);
      for (int64_t sample = 0; offsets && sample < image.sizes[0]; ++sample) {
        for (int64_t filter = 0; filter < weight.sizes[0]; ++filter) {
          float* x = &values[0][(*offsets)[0] + sample * image.strides[0] + filter / filters_per_group * channels];
          float* w = &values[1][(*offsets)[1] + filter * weight.strides[0]];
          float& y = values[2][(*offsets)[2] + sample * result.strides[0] + filter];
          if (unknown == 2) {
            y += std::transform_reduce(x, x + channels, w, 0.0F);
          } else {
            std::transform(x, x + channels, w, unknown == 0 ? x : w, [y, this](float pixel, float factor) {
              return unknown == 0 ? pixel + y * factor : factor + y * pixel;
            });
          }
        }
      }
    }
  }
  for (int64_t i = 0; i < parts[unknown].elements.count; ++i) parts[unknown].elements.write(i, values[unknown][i]);
}

}  // namespace brim::stand_in
