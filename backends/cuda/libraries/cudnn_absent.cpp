#include "brim/backends/cuda/libraries/libraries.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cuda {

bool convolve_with_cudnn(void* /*stream*/, const ConvolutionProblem& /*problem*/,
                         const std::array<Array, 3>& /*parts*/) {
  fail<Error>("convolution: on cuda this needs cuDNN 9, and Brim was built without its headers");
}

}  // namespace brim::detail::cuda
