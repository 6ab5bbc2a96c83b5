// BRIM_MAX_ISA keeps Brim's kernels and oneDNN's to narrower vectors than the processor has.

#include <hwy/targets.h>

#include <cstdio>
#include <cstdlib>

#include "brim/backends/cpu/onednn/library.h"
#include "brim/framework/runtime/startup.h"

namespace brim::detail::cpu {

BRIM_AT_STARTUP {
  const char* given = std::getenv("BRIM_MAX_ISA");
  const std::string_view name = given == nullptr ? "" : given;
  if (name.empty() || !HWY_ARCH_X86) return;
  if (name != "avx2" && name != "sse") {
    std::fprintf(stderr, "Brim ignores BRIM_MAX_ISA=%s: it takes avx2 or sse\n", given);
    return;
  }
  // Highway gives a better instruction set a lower bit.
  hwy::DisableTargets((name == "avx2" ? HWY_AVX2 : HWY_SSE4) - 1);
  onednn::limit_instructions(name == "avx2");
}

}  // namespace brim::detail::cpu
