// The kernel for eager code, and for what no pass has replaced.

#include "brim/backends/cpu/convolution/convolution.h"

#include "brim/backends/cpu/convolution/algorithms.h"
#include "brim/backends/cpu/onednn/library.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"

namespace brim::detail::cpu {
namespace {

void convolve_on_panels(const ConvolutionProblem& problem, Arrays inputs, const Array& result) {
  const TracerScope untraced(nullptr);
  Tensors given;
  for (const Array* input : inputs) given.push_back(share(*input, nullptr));
  const Tensor found = convolve(problem, given, result.sizes, Use::reference);
  found.defined() ? copy_array(array_of(found), result) : convolve_directly(problem, inputs, result);
}

Kernel prepare_any(std::string_view op, const ConvolutionProblem& problem, Arrays inputs, const Array& result) {
  const bool is_plain = needs_plain_loops(inputs, result);
  if (Kernel kernel = is_plain ? Kernel() : onednn::prepare_convolution(op, problem, inputs, result)) return kernel;
  return [=](Arrays in, Arrays out) { (is_plain ? convolve_directly : convolve_on_panels)(problem, in, out[0]); };
}

}  // namespace

Window reversed(Window window) {
  for (WindowAxis& axis : window) {
    axis.before = (axis.kernel - 1) * axis.dilation - axis.before;
    axis.after = (axis.kernel - 1) * axis.dilation - axis.after;
  }
  return window;
}

bool needs_plain_loops(Arrays inputs, const Array& result) {
  return result.dtype == float64 || result.count() == 0 || inputs[0].count() == 0 || inputs[1].count() == 0;
}

BRIM_AT_STARTUP { kernels::convolution.set(Device(), prepare_any); }

}  // namespace brim::detail::cpu
