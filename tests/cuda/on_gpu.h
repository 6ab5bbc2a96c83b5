#pragma once

#include <brim/backends/cuda/api.h>

#include "ops/sample_calls.h"
#include "stand_in.h"
#include "testing.h"

namespace brim::testing {

/// BRIM_BRIEF_TESTS asks for smaller sizes and fewer trials and dtypes, since the stand-in is slow.
bool is_brief();

/// Tests that run on a GPU or its stand-in, and fail if there is neither. On the stand-in, each also checks that its
/// kernels compile with NVRTC, and that cuDNN has a plan for each of its convolutions.
class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // `actual` must be on cuda. It is read when the test ends, so that the stand-in compiles all its kernels together.
  void expect_same(const Tensor& actual, const Tensor& expected, std::string label = "");
  /// The same dtype, and the same elements but for rounding in that dtype or in `precision`.
  void expect_agrees(const Tensor& actual, const Tensor& expected, std::string label = "", DType precision = float64);

 private:
  struct Expectation {
    Tensor actual, expected;
    double tolerance;
    std::string label;
  };

  std::vector<Expectation> expectations_;
  int64_t unplanned_before_ = 0;
};

/// Tests that count the driver's calls, or make them fail.
class OnStandIn : public OnGpu {
 protected:
  void SetUp() override;
  /// How often `action` calls that function of NVIDIA's.
  static int64_t calls_of(const char* function, const std::function<void()>& action);
};

}  // namespace brim::testing
