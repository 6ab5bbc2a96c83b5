#include "stand_in.h"

#include <brim/backends/cuda/api.h>
#include <brim/backends/cuda/engine/prelude.h>
#include <brim/backends/cuda/runtime/gpu.h>

#include <array>
#include <future>

#include "stand_in/kernels.h"

namespace brim::testing {

const StandIn* StandIn::get() {
  static const StandIn* const found = cuda::device_name().starts_with("stand-in") ? new StandIn : nullptr;
  return found;
}

size_t StandIn::compile_new_kernels() const {
  static size_t next = 0;
  std::vector<std::string> sources;
  for (; stand_in_kernel(next) != nullptr; ++next) sources.emplace_back(stand_in_kernel(next));
  if (sources.empty()) return 0;

  const std::string unit = detail::cuda::prelude() + stand_in::joined_kernels(sources);
  const StandInOption real_compiler("nvrtc");
  const auto start = [&](int architecture) {
    return std::async(std::launch::async, detail::cuda::compile, unit, architecture);
  };
  for (auto&& code : std::array{start(80), start(90)}) {
    detail::check<Error>(code.get().find("\177ELF") != std::string::npos, "NVRTC gave no machine code");
  }
  return sources.size();
}

}  // namespace brim::testing

/// While it weighs its engines, cuDNN makes handles of cuBLASLt that it never frees.
// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): the sanitizer's name
extern "C" const char* __lsan_default_suppressions() { return "leak:libcudnn_engines_precompiled"; }
