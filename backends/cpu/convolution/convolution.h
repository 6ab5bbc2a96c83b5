#pragma once

#include "brim/framework/op.h"
#include "brim/ops/neural/window.h"

namespace brim::detail::cpu {

/// A convolution ties an image and a weight to an output, and any two of them give the third. An operator with this
/// role has an attribute "padding" that takes a (before, after) pair for each axis.
struct ConvolutionProblem {
  enum Part : uint8_t { image, weight, output };

  /// The two known parts are the inputs, in the order image, output, weight. A bias may follow image and weight.
  Part unknown;
  Window window;
  int64_t groups;

  /// The image, the weight and the output.
  std::array<const Array*, 3> parts(Arrays inputs, const Array& result) const {
    if (unknown == image) return {&result, &inputs[1], &inputs[0]};
    if (unknown == weight) return {&inputs[0], &result, &inputs[1]};
    return {&inputs[0], &inputs[1], &result};
  }
};

Kernel prepare_convolution(std::string_view op, const ConvolutionProblem& problem, Arrays inputs, const Array& result);

/// A convolution in two steps: its weight is copied into the layout that oneDNN wants, and then takes input 1's place.
struct PackedConvolution {
  std::string layout;  // equal for equal layouts
  int64_t bytes;
  Kernel pack;
  Kernel convolve;
};

/// Empty unless oneDNN computes it as it stands. The weight must be known.
std::optional<PackedConvolution> prepare_packed_convolution(std::string_view op, const ConvolutionProblem& problem,
                                                            Arrays inputs, const Array& result);

/// True if oneDNN computes in this half type, and not on float32 copies.
bool has_library_kernels(DType half);

/// By direct loops in float64, for any sizes.
void convolve_directly(const ConvolutionProblem& problem, Arrays inputs, const Array& result);

}  // namespace brim::detail::cpu
