// Matrix products, convolutions and pools at sizes that reach cuBLASLt's, cuDNN's and Brim's own fast kernels.

#include <brim/framework/util/check.h>

#include "on_gpu.h"

namespace brim::testing {
namespace {

using detail::text;

class AgainstCpu : public OnGpu {
 protected:
  /// Inputs and incoming gradients are small whole numbers, so every sum is exact until it is rounded once.
  void compare(const TensorFunction& function, const std::vector<Shape>& shapes, const std::string& label) {
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back(randint(-2, 3, shape, float32));
    const Tensor incoming = randint(-2, 3, function(inputs)[0].shape(), float32);
    const auto results_on = [&](Device device, DType dtype) {
      Tensors leaves;
      for (const Tensor& input : inputs) leaves.push_back(input.astype(dtype).to(device).detach().requires_grad_());
      const Tensor y = function(leaves)[0];
      Tensors results = grad({y}, leaves, {incoming.astype(dtype).to(device)});
      results.push_back(y);
      return results;
    };
    const Tensors expected = results_on("cpu", float32);
    for (const DType dtype : {float32, float16, bfloat16}) {
      if (dtype == float16 && is_brief()) continue;
      const Tensors results = results_on("cuda", dtype);
      for (size_t i = 0; i < results.size(); ++i) {
        expect_agrees(results[i], expected[i].astype(dtype), text("{} in {}, result {}", label, dtype, i));
      }
    }
  }
};

using Libraries = AgainstCpu;

TEST_F(Libraries, MultiplyMatrices) {
  const TensorFunction product = [](const Tensors& x) { return Tensors{matmul(x[0], x[1])}; };
  compare(product, {{128, 256}, {256, 64}}, "aligned");
  compare(product, {{67, 1001}, {1001, 13}}, "odd sizes");
  compare(product, {{70'000, 2, 3}, {70'000, 3, 2}}, "a long batch");
  compare(product, {{2, 1, 16, 8}, {3, 8, 24}}, "broadcast batches");
  compare([](const Tensors& x) { return Tensors{matmul(slice(x[0], 1, 1, 33), transpose(x[1]))}; }, {{40, 40}, {9, 32}},
          "views");
}

TEST_F(Libraries, Convolve) {
  const auto convolve = [&](const Shape& image, const Shape& weight, const ConvOptions& options) {
    compare([&](const Tensors& x) { return Tensors{convolution(x[0], x[1], x[2], options)}; },
            {image, weight, {weight[0]}}, text("{} by {}", image, weight));
  };
  convolve({4, 32, 14, 14}, {64, 32, 3, 3}, {.padding = {1}});
  convolve({4, 3, 32, 32}, {16, 3, 7, 7}, {.stride = {2}, .padding = {3}});
  convolve({2, 16, 24, 24}, {3, 16, 9, 9}, {});
  convolve({8, 1, 30, 30}, {32, 1, 3, 3}, {});
  convolve({2, 64, 9, 9}, {32, 64, 1, 1}, {.stride = {2}});
  convolve({2, 16, 11, 12}, {16, 1, 3, 3}, {.padding = {1, 2, 0, 1}, .groups = 16});
  convolve({2, 12, 11, 12}, {6, 4, 2, 3}, {.dilation = {2}, .groups = 3});
  convolve({3, 8, 100}, {16, 8, 5}, {.stride = {3}, .padding = {2}});
  convolve({2, 8, 6, 7, 8}, {8, 8, 3, 3, 3}, {.padding = {1}});
}

TEST_F(Libraries, UseTf32OnlyWhenAllowed) {
  // TF32 keeps 10 bits of the fraction, and so loses this one.
  const Tensor x = full({8, 64, 32, 32}, 1 + 0x1p-12, float32, "cuda");
  const auto errors = [&] {
    const Tensor product = matmul(reshape(x, {-1, 512}), ones({512, 512}, float32, "cuda"));
    const Tensor convolved = convolution(x, ones({64, 64, 3, 3}, float32, "cuda"));
    return std::pair{max(abs(product - 512.125)).item<double>(), max(abs(convolved - 576.140625)).item<double>()};
  };
  EXPECT_EQ(errors(), std::pair(0.0, 0.0));
  cuda::set_allow_tf32(true);
  EXPECT_EQ(errors(), std::pair(0.125, 0.140625));
  cuda::set_allow_tf32(false);
}

TEST_F(Libraries, LeaveToBrimWhatTheyHaveNoKernelFor) {
  if (StandIn::get() == nullptr) GTEST_SKIP() << "this needs the stand-in, and the GPU is real";
  const StandInOption refusing("no_algorithms");
  compare([](const Tensors& x) { return Tensors{matmul(x[0], x[1])}; }, {{2, 11, 17}, {17, 19}}, "product");
  compare([](const Tensors& x) { return Tensors{convolution(x[0], x[1], x[2], {.stride = {2}, .padding = {1}})}; },
          {{2, 5, 11, 7}, {7, 5, 3, 2}, {7}}, "convolution");
}

using Windows = AgainstCpu;

TEST_F(Windows, PoolAndResizeChannelsLastImages) {
  const auto check = [&](const std::function<Tensor(const Tensor&)>& function, const std::string& label) {
    compare([&](const Tensors& x) { return Tensors{function(transpose(x[0], {0, 3, 1, 2}))}; }, {{9, 11, 10, 16}},
            label);
  };
  check([](const Tensor& x) { return max_pool(x, {.kernel_size = {2}}); }, "max pool");
  check([](const Tensor& x) { return max_pool(x, {.kernel_size = {3}, .stride = {2}, .padding = {1}}); }, "overlaps");
  check([](const Tensor& x) { return avg_pool(x, {.kernel_size = {2}}); }, "average pool");
  check([](const Tensor& x) { return rescale(x, {2}); }, "nearest");
}

}  // namespace
}  // namespace brim::testing
