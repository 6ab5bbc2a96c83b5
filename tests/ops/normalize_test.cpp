#include <cmath>

#include "samples.h"
#include "variations.h"

namespace brim::testing {
namespace {

TEST(Normalize, ComputesByHand) {
  const Tensor x = tensor({{1.0, 10.0}, {3.0, 16.0}});
  const Normalized result = normalize(x, 0, 0, tensor({2.0, 3.0}), tensor({0.0, 1.0}));
  EXPECT_TRUE(same(result.output, tensor({{-2.0, -2.0}, {2.0, 4.0}})));
  EXPECT_TRUE(same(result.mean, tensor({{2.0, 13.0}})));
  EXPECT_TRUE(same(result.variance, tensor({{1.0, 9.0}})));
  EXPECT_TRUE(same(normalize_with(x, tensor({1.0, 2.0}), tensor({3.0, 15.0}), 1), tensor({{0.0, 2.0}, {1.0, 3.5}})));
  EXPECT_TRUE(fails_with("normalize_with: the variance has shape (3,)", [&] { normalize_with(x, x, ones({3}), 1); }));
}

TEST(Normalize, KeepsItsAccuracyFarFromZero) {
  Tensor x = randn({4000, 3}) + 1000;
  x[0] = 5000;
  const Normalized result = normalize(x, 0, 0);
  EXPECT_TRUE(close(result.mean, mean(x.astype(float64), 0, true), 2e-7));
  EXPECT_TRUE(close(result.variance, var(x.astype(float64), 0, true), 1e-5));
  EXPECT_TRUE(same(normalize(full({100}, 1234.567), 0, 1e-5).output, zeros({100})));
}

TEST(Normalize, GivesFloat32StatisticsForHalves) {
  const Tensor x = tensor({-1000, 1000}, float16).requires_grad_();
  const Normalized result = normalize(x, 0, 0, tensor({2.0}));
  EXPECT_TRUE(same(result.output, tensor({-2, 2}, float16)));
  EXPECT_TRUE(same(result.variance, tensor({1e6})));
  EXPECT_TRUE(same(grad({result.variance}, {x})[0], x));
}

TEST(Normalize, KeepsChannelsLastBothWays) {
  const Tensor x = moveaxis(randn({2, 4, 5, 3}), -1, 1).requires_grad_();
  const Tensor y = normalize(x, {0, 2, 3}, 1e-5, randn({3, 1, 1})).output;
  EXPECT_TRUE(is_channels_last(y));
  EXPECT_TRUE(is_channels_last(grad({y}, {x}, {y})[0]));
}

TEST(Normalize, HasThirdGradients) {
  const auto with_own = [](const Tensors& in) { return Tensors{normalize(in[0], 0, 0.1, in[1], in[2]).output}; };
  gradcheck(with_own, {values({3, 2}), values({2}), values({2})}, {.order = 3});
  const auto with_given = [](const Tensors& in) { return Tensors{normalize_with(in[0], in[1], in[2], 0.1, in[3])}; };
  gradcheck(with_given, {values({3, 2}), values({2}), positive({2}), values({2})}, {.order = 3});
}

TEST(Softmax, SurvivesLargeAndMaskedInputs) {
  const Tensor x = tensor({{1000.0, 1000.0, -INFINITY}, {-1000.0, 0.0, std::log(3.0)}});
  EXPECT_TRUE(close(softmax(x), tensor({{0.5, 0.5, 0.0}, {0.0, 0.25, 0.75}}), 1e-6));
  EXPECT_TRUE(close(log_softmax(x[1], 0), tensor({-1000 - std::log(4.0), std::log(0.25), std::log(0.75)}), 1e-6));
}

TEST(Softmax, TheLogarithmOfAProbabilityNearOneKeepsItsDigits) {
  const Tensor logs = log_softmax(tensor({{0.0, -20.0, -20.0}, {3.0, 3.0, -200.0}}));
  EXPECT_NEAR(logs[0][0].item<double>() / (-2 * std::exp(-20.0)), 1, 1e-6);
  EXPECT_NEAR(logs[1][0].item<double>(), std::log(0.5), 1e-6);
}

}  // namespace
}  // namespace brim::testing
