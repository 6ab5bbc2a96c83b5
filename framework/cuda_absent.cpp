// Takes the place of cuda_driver.cpp and cuda_compiler.cpp in a build without the CUDA toolkit.

#include "brim/framework/check.h"
#include "brim/framework/cuda_driver.h"

namespace brim::detail::cuda {
namespace {

[[noreturn]] void refuse() { fail("device cuda is not available: {}", why_unavailable()); }

}  // namespace

const std::string& why_unavailable() {
  static const std::string reason = "this build of Brim runs on the CPU only";
  return reason;
}

const std::string& why_no_compiler() { return why_unavailable(); }

std::byte* allocate(size_t /*bytes*/) { refuse(); }
void release(std::byte* /*data*/) noexcept {}
void trim_pool() {}
void wait() {}
void copy_to_device(std::byte* /*destination*/, const std::byte* /*source*/, size_t /*bytes*/) { refuse(); }
void copy_to_host(std::byte* /*destination*/, const std::byte* /*source*/, size_t /*bytes*/) { refuse(); }
std::string compile(const std::string& /*source*/, int /*architecture*/) { refuse(); }
Function load(const std::string& /*source*/) { refuse(); }
void launch(Function /*function*/, int64_t /*blocks*/, int64_t /*threads*/, const void* /*argument*/) { refuse(); }

}  // namespace brim::detail::cuda
