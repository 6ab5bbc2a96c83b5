#pragma once

#include "brim/ops/kernels.h"

namespace brim::detail::onednn {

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

}  // namespace brim::detail::onednn
