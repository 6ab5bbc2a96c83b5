// One call into each of NVIDIA's libraries, to tell at once which of them does not work.

#include <iostream>

#include "on_gpu.h"

namespace brim::testing {
namespace {

using Smoke = OnGpu;

TEST_F(Smoke, Driver) {
  std::cout << "device: " << cuda::device_name() << '\n';
  for (const int64_t count : {3, 100'000}) EXPECT_TRUE(same(arange(count).to("cuda").to("cpu"), arange(count)));
}

TEST_F(Smoke, Nvrtc) { expect_same(tensor({1.0, 2.0}).to("cuda") * 3, tensor({3.0, 6.0})); }

TEST_F(Smoke, CublasLt) {
  expect_same(matmul(ones({16, 24}).to("cuda"), ones({24, 8}).to("cuda")), full({16, 8}, 24, float32));
}

TEST_F(Smoke, Cudnn) {
  expect_same(convolution(ones({2, 8, 6, 6}).to("cuda"), ones({16, 8, 3, 3}).to("cuda")),
              full({2, 16, 4, 4}, 72, float32));
}

}  // namespace
}  // namespace brim::testing
