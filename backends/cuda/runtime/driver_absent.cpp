// Takes the place of driver.cpp and compiler.cpp in a build without the CUDA toolkit.

#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cuda {

const std::string& why_no_compiler() {
  static const std::string reason = "this build of Brim runs on the CPU only";
  return reason;
}

const Gpu* open_driver(std::string& failure) {
  failure = why_no_compiler();
  return nullptr;
}

std::string compile(const std::string& /*source*/, int /*architecture*/) { return compiler_identity(); }
std::string compiler_identity() { fail<Error>("cuda: cannot compile: {}", why_no_compiler()); }

}  // namespace brim::detail::cuda
