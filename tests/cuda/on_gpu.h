#pragma once

#include <brim/framework/cuda.h>

#include "ops/sample_calls.h"
#include "testing.h"

namespace brim::testing {

/// Tests that run on the GPU, and on `HostGpu` where there is none.
class OnGpuOrHost : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
  bool is_on_host() const { return is_on_host_; }

  // `actual` must be on cuda. It is read when the test ends, so that the host compiles all its kernels together.
  void expect_same(const Tensor& actual, const Tensor& expected, std::string label = "");
  /// The same dtype, and the same elements but for rounding in that dtype or in `precision`.
  void expect_agrees(const Tensor& actual, const Tensor& expected, std::string label = "", DType precision = float64);
  /// Drops the comparisons that are still to come.
  void forget_expectations() { expectations_.clear(); }

 private:
  struct Expectation {
    Tensor actual, expected;
    double tolerance;
    std::string label;
  };

  bool is_on_host_ = false;
  std::vector<Expectation> expectations_;
};

/// Tests that need a real GPU: for its libraries, its speed or its memory.
class OnGpu : public OnGpuOrHost {
 protected:
  void SetUp() override;
};

/// Tests that gather kernels on `HostGpu` and give them to NVRTC. With a GPU, the other tests do that by running.
class Compiles : public OnGpuOrHost {
 protected:
  void SetUp() override;
  /// For sm_80 and sm_90.
  static void expect_compiles(const std::vector<std::string>& sources);
};

}  // namespace brim::testing
