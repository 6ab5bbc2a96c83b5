#pragma once

// For kernels that keep vectors in arrays, which scalable ones do not allow, and which must all be equally wide.
// Include it before any of Highway's headers. Processors that stop at SSE are too rare to repay the build time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
