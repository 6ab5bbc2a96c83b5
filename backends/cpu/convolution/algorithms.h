#pragma once

#include "brim/backends/cpu/convolution/operators.h"

// Writes any convolution in the operators of operators.h. In a pass they become nodes, and eagerly they run.
namespace brim::detail::cpu {

enum class Use : uint8_t {
  /// Eager code, which plans are held to, so it does without Winograd's rounding.
  reference,
  changing_weight,
  invariant_weight,
};

/// The unknown part, of these sizes, in float32 or bfloat16. Undefined for what is better left to oneDNN or plain
/// loops.
Tensor convolve(ConvolutionProblem problem, Tensors inputs, Ints sizes, Use use);

/// Of a convolution's own padding, which crops where it is negative.
TiledAxes tiled_axes(const Window& window, const Ints& image);
/// False if patches would waste too much on the positions between its taps.
bool suits_patches(const Window& window, const Ints& image, const Ints& output);

}  // namespace brim::detail::cpu
