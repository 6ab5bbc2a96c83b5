#pragma once

#include <brim/framework/cuda.h>
#include <brim/framework/cuda_driver.h>

#include "testing.h"

namespace brim::testing {

/// Tests that are skipped where there is no GPU.
class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!cuda::is_available()) GTEST_SKIP() << "no GPU: " << detail::cuda::why_unavailable();
  }
};

/// As in the generic tests on the CPU: for results that may differ by the order of their sums.
inline double rounding_tolerance(DType dtype) {
  if (dtype == bfloat16) return 2e-2;
  if (dtype == float16) return 3e-3;
  if (!is_inexact(dtype)) return 0;
  return real_dtype(dtype) == float32 ? 3e-5 : 1e-12;
}

/// The same dtype, and the same elements but for rounding.
inline ::testing::AssertionResult agrees(const Tensor& actual, const Tensor& expected, double least_tolerance = 0) {
  if (actual.dtype() != expected.dtype() || !is_inexact(actual.dtype())) return same(actual, expected);
  return close(actual, expected, std::max(least_tolerance, rounding_tolerance(actual.dtype())));
}

}  // namespace brim::testing
