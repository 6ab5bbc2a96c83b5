#pragma once

#include <brim/brim.h>

#include <array>

namespace tutorial {

using namespace brim;

/// Pictures of coloured patches, as (count, 3, height, width), and the same with noise.
inline std::array<Tensor, 2> pictures(int count, int height, int width) {
  const Tensor coarse =
      resize(randn({count, 3, height / 16 + 1, width / 16 + 1}), {height, width}, {.mode = ResizeMode::cubic});
  const Tensor clean = where(coarse > 0, 0.8, 0.2);
  return {clean, clean + 0.3 * randn(clean.shape())};
}

struct Denoiser : nn::Module {
  nn::Sequential body = add_module("body", nn::Sequential{nn::ReflectionPad2d(3), nn::Conv2d(3, 32, 3), nn::SiLU(),
                                                          nn::Conv2d(32, 32, 3), nn::SiLU(), nn::Conv2d(32, 3, 3)});

  Tensor forward(const Tensor& noisy) const override { return sigmoid(body(noisy - 0.5)); }
};

}  // namespace tutorial
