// Stands for this folder in a build without oneDNN.

#include "brim/backends/cpu/onednn/library.h"
#include "brim/backends/cpu/passes/passes.h"

namespace brim::detail {

bool onednn::is_present() { return false; }
bool onednn::is_better_at(DType /*dtype*/) { return false; }
void onednn::limit_instructions(bool /*allows_avx2*/) {}

Kernel onednn::prepare_matmul(const Array& /*a*/, const Array& /*b*/, const Array& /*product*/) { return {}; }

Kernel onednn::prepare_convolution(std::string_view /*op*/, const ConvolutionProblem& /*problem*/, Arrays /*inputs*/,
                                   const Array& /*result*/) {
  return {};
}

void cpu::pack_library_weights(Draft& /*draft*/) {}

}  // namespace brim::detail
