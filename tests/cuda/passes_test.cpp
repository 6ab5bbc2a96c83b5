// The GPU's own passes. Each function is compared with eager code on the CPU, in small whole numbers.

#include <brim/framework/util/check.h>

#include "on_gpu.h"

namespace brim::testing {
namespace {

class Passes : public OnGpu {
 protected:
  /// The function and its gradients, in one graph. Returns that graph's plan.
  std::string compare(const std::function<Tensor(const Tensors&)>& function, const std::vector<Shape>& shapes,
                      DType dtype = float32) {
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back(randint(-1, 2, shape, float32));
    inputs.push_back(randint(-1, 2, function(inputs).shape(), float32));
    const TensorFunction both = [&](const Tensors& x) {
      const Tensor y = function(x);
      Tensors results = grad({y}, Tensors(x.begin(), x.end() - 1), {x.back().astype(y.dtype())});
      results.push_back(y.detach());
      return results;
    };
    const auto leaves = [&](Device device) {
      Tensors moved;
      for (const Tensor& x : inputs) moved.push_back(x.astype(dtype).to(device).detach().requires_grad_());
      return moved;
    };
    const Tensors expected = both(leaves("cpu"));
    const Profile profile;
    const Tensors results = hybridize(both)(leaves("cuda"));
    for (size_t i = 0; i < results.size(); ++i)
      expect_agrees(results[i], expected[i], detail::text("{}, result {}", shapes[0], i));
    return profile.plans().back().text;
  }

  static int count(const std::string& plan, const std::string& op) {
    int found = 0;
    for (size_t at = 0; (at = plan.find("= " + op + "(", at)) != std::string::npos; ++at) ++found;
    return found;
  }
};

TEST_F(Passes, WidenThinConvolutions) {
  const auto spreads = [&](const Shape& image, const Shape& weight, const ConvOptions& options) {
    return count(
        compare([&](const Tensors& x) { return convolution(x[0], x[1], x[2], options); }, {image, weight, {weight[0]}}),
        "column_taps");
  };
  // The result and the weight's gradient share one copy, and the image's gradient has its own.
  EXPECT_EQ(spreads({2, 3, 50, 51}, {8, 3, 3, 5}, {.padding = {1, 0, 3, 1}, .dilation = {1, 2}}), 2);
  EXPECT_EQ(spreads({2, 8, 100, 50}, {3, 8, 2, 4}, {.stride = {2, 1}, .padding = {0, 0, 1, 2}, .dilation = {1, 2}}), 2);
  EXPECT_EQ(spreads({2, 3, 96, 97}, {8, 3, 7, 7}, {.stride = {2}, .padding = {3}}), 1);
  EXPECT_EQ(spreads({2, 1, 2100}, {8, 1, 9}, {}), 2);
  EXPECT_EQ(spreads({1, 8, 17, 16, 18}, {1, 8, 3, 1, 3}, {.padding = {1}}), 2);
}

TEST_F(Passes, KeepAnInfinityToTheWindowsOfAThinConvolutionThatHoldIt) {
  const Tensor x = where(reshape(arange(3 * 80 * 80), {1, 3, 80, 80}) == 3240, HUGE_VAL, 1.0);
  const Tensor weight = ones({8, 3, 3, 3});
  const auto function = [](const Tensor& image, const Tensor& w) { return convolution(image, w); };
  expect_same(hybridize(function)(x.to("cuda"), weight.to("cuda")), function(x, weight));
}

TEST_F(Passes, AddABiasInTheProduct) {
  const auto linear = [](const Tensors& x) { return nn::linear(x[0], x[1], x[2]); };
  for (const DType dtype : {float32, bfloat16}) {
    EXPECT_EQ(count(compare(linear, {{3, 5, 16}, {24, 16}, {24}}, dtype), "matmul_with_bias"), 1);
    EXPECT_EQ(count(compare(linear, {{7, 5}, {3, 5}, {3}}, dtype), "matmul_with_bias"), 1);
  }
  const auto across = [](const Tensors& x) { return transpose(matmul(x[0], x[1])) + x[2]; };
  EXPECT_EQ(count(compare(across, {{8, 4}, {4, 8}, {8}}), "matmul_with_bias"), 0);
}

TEST_F(Passes, JoinTheGradientsOfSlicesThatCoverAnAxis) {
  const auto joins = [&](int64_t start) {
    const auto function = [&](const Tensors& x) {
      return slice(x[0], 1, 4, 6) * slice(x[0], 1, 0, 2) - slice(x[0], 1, start, start + 2);
    };
    return count(compare(function, {{3, 6, 5}}), "concatenate");
  };
  EXPECT_EQ(joins(2), 1);
  EXPECT_EQ(joins(1), 0);
}

TEST_F(Passes, TakeOneLaunchForASoftmaxOrALayerNorm) {
  const std::array<TensorFunction, 3> functions{
      [](const Tensors& x) { return Tensors{softmax(x[0] * x[1])}; },
      [](const Tensors& x) { return Tensors{log_softmax(x[0])}; },
      [](const Tensors& x) { return Tensors{nn::layer_norm(x[0], {x[0].size(-1)}, x[1], x[1])}; }};
  for (const Shape& shape : {Shape{3, 5, 770}, Shape{2048, 40}, Shape{1, 7}}) {
    const Tensors inputs{randn(shape), randn({shape.back()})};
    for (const TensorFunction& function : functions) {
      const Profile profile;
      expect_agrees(hybridize(function)({inputs[0].to("cuda"), inputs[1].to("cuda")})[0], function(inputs)[0]);
      EXPECT_EQ(profile.plans().back().kernel_count, 1) << profile.plans().back().text;
    }
  }
}

TEST_F(Passes, TakeRowsThatStartAnywhere) {
  const Tensor x = randn({4, 1030});
  const auto planned = hybridize([](const Tensor& t) { return softmax(t); });
  for (const int start : {0, 1}) {
    const auto part = [&](const Tensor& t) { return slice(t, 1, start, start + 1024); };
    expect_agrees(planned(part(x.to("cuda"))), softmax(part(x)));
  }
}

TEST_F(Passes, StoreNoWidenedScoresForALoss) {
  const Tensor labels = randint(0, 1024, {256});
  const std::array<Tensor, 2> moved{labels, labels.to("cuda")};
  const auto loss = [&](const Tensors& x) { return nn::cross_entropy(x[0], moved[x[0].device().is_cpu() ? 0 : 1]); };
  const std::string plan = compare(loss, {{256, 1024}}, bfloat16);
  EXPECT_EQ(plan.find("float32 (256, 1024)"), std::string::npos) << plan;
}

}  // namespace
}  // namespace brim::testing
