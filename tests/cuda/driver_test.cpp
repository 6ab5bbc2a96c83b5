// Copies, launches and waits.

#include "on_gpu.h"

namespace brim::testing {
namespace {

using Uploads = OnGpu;

TEST_F(Uploads, KeepTheirValuesWhileTheirStagingMemoryIsReused) {
  for (int i = 0; i < 400; ++i) {
    const Tensor x = arange(4096 - i % 3, int32) + i;
    expect_same(x.to("cuda"), x);
  }
}

TEST_F(Uploads, OfLargeBatchesOvertakeTheWorkBeforeThemAndKeepTheirValues) {
  // In all they are more than the memory that they pass through.
  const Tensor batch = arange(10'000'001, int32);
  const Tensor factor = ones({is_brief() ? 4 : 4096, is_brief() ? 4 : 4096}, float32, "cuda");
  for (int i = 0; i < 8; ++i) {
    matmul(factor, factor);
    const Tensor x = batch + i;
    expect_same(slice(x.to("cuda"), 0, 0, std::nullopt, 100'000) * 1, slice(x, 0, 0, std::nullopt, 100'000));
  }
  empty_cache();
}

using Driver = OnStandIn;

TEST_F(Driver, DoesNotWaitForALargeUploadEither) {
  const auto upload = [] {
    ones({4}, float32, "cuda") + 1;
    zeros({1 << 20}).to("cuda");
  };
  EXPECT_EQ(calls_of("cuMemcpyHtoD", upload), 0);
  EXPECT_EQ(calls_of("cuMemcpyDtoDAsync", upload), 1);
}

TEST_F(Driver, DoesNotWaitForASmallUpload) {
  const auto upload = [] { zeros({4096}).to("cuda"); };
  EXPECT_EQ(calls_of("cuMemcpyHtoDAsync", upload), 1);
  EXPECT_EQ(calls_of("cuMemcpyHtoD", upload), 0);
  EXPECT_EQ(calls_of("cuStreamSynchronize", upload), 0);
}

TEST_F(Driver, LaunchesOneKernelForAPadAndOneForItsGradient) {
  const Tensor x = Parameter(zeros({2, 3, 8, 8}).to("cuda"));
  const Tensor incoming = zeros({2, 3, 11, 11}).to("cuda");
  for (const PadMode mode : {PadMode::edge, PadMode::reflect, PadMode::symmetric, PadMode::wrap}) {
    Tensor y;
    EXPECT_EQ(calls_of("cuLaunchKernel", [&] { y = pad(x, {{0, 0}, {0, 0}, {1, 2}, {2, 1}}, {mode}); }), 1);
    EXPECT_EQ(calls_of("cuLaunchKernel", [&] { grad({y}, {x}, {incoming}); }), 1);
  }
}

TEST_F(Driver, LaunchesOneKernelForFusedArithmetic) {
  const auto function = [](const Tensor& x) { return exp(x * x + 1) - x; };
  const auto fused = hybridize(function);
  const Tensor x = zeros({100}).to("cuda");
  EXPECT_EQ(calls_of("cuLaunchKernel", [&] { function(x); }), 4);
  EXPECT_EQ(calls_of("cuLaunchKernel", [&] { fused(x); }), 1);
}

TEST_F(Driver, ReportsAFailedCallAndGoesOn) {
  const Tensor x = ones({4, 4}).to("cuda");
  const Tensor image = ones({1, 4, 5, 5}).to("cuda");
  StandIn::get()->stand_in_fail("cuLaunchKernel");
  EXPECT_TRUE(fails_with("launching a kernel failed", [&] { x + x; }));
  StandIn::get()->stand_in_fail("cublasLtMatmul");
  EXPECT_TRUE(fails_with("cuBLASLt failed", [&] { matmul(x, x); }));
  StandIn::get()->stand_in_fail("cudnnBackendExecute");
  EXPECT_TRUE(fails_with("cuDNN failed", [&] { convolution(image, image); }));
  expect_same(matmul(x, x + x), full({4, 4}, 8, float32));
  expect_same(convolution(image, image), full({1, 1, 1, 1}, 100, float32));
}

}  // namespace
}  // namespace brim::testing
