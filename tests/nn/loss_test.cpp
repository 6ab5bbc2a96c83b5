#include <cmath>

#include "reference.h"

namespace brim::testing {
namespace {

using nn::Reduction;

class Losses : public BothModes {
 protected:
  template <class Options>
  static void expect_as_pytorch(const std::string& name, Tensor (*loss)(const Tensor&, const Tensor&, const Options&),
                                const Options& options = {}) {
    SCOPED_TRACE(name);
    const TensorDict expected = reference(name);
    const Parameter x(expected.at("x"));
    const auto call = in_this_mode([&](const Tensor& a, const Tensor& b) { return loss(a, b, options); });
    const Tensor y = call(x, expected.at("target"));
    ASSERT_TRUE(close(y, expected.at("y"), 1e-6));
    y.backward(expected.at("grad_y"));
    EXPECT_TRUE(close(x.grad(), expected.at("grad_x"), 1e-6));
  }
};
INSTANTIATE_TEST_SUITE_P(Nn, Losses, ::testing::Bool(), mode_name);

TEST_P(Losses, MatchPyTorch) {
  const Tensor weight = tensor({0.5, 1.0, 2.0});
  expect_as_pytorch("CrossEntropy", nn::cross_entropy);
  expect_as_pytorch("CrossEntropyOfOneSample", nn::cross_entropy);
  expect_as_pytorch("CrossEntropySmoothed", nn::cross_entropy, {.weight = weight, .label_smoothing = 0.2});
  expect_as_pytorch("CrossEntropyUnreduced", nn::cross_entropy, {.ignore_index = 2, .reduction = Reduction::none});
  expect_as_pytorch("CrossEntropyOfProbabilities", nn::cross_entropy, {.weight = weight, .label_smoothing = 0.2});
  expect_as_pytorch("Nll", nn::nll_loss, {.weight = weight, .reduction = Reduction::sum});
  expect_as_pytorch("Mse", nn::mse_loss);
  expect_as_pytorch("L1", nn::l1_loss, {.reduction = Reduction::sum});
}

TEST_P(Losses, CrossEntropyChecksEachCallsLabels) {
  const auto loss = in_this_mode([](const Tensor& x, const Tensor& y) { return nn::cross_entropy(x, y); });
  EXPECT_TRUE(close(loss(zeros({2, 4}), tensor({0, 3})), tensor(std::log(4)), 1e-6));
  EXPECT_TRUE(close(loss(zeros({3, 5}), tensor({0, 4, 1})), tensor(std::log(5)), 1e-6));
  EXPECT_THROW(loss(zeros({2, 4}), tensor({0, 4})), IndexError);
  EXPECT_THROW(loss(zeros({2, 4}), tensor({0, -1})), IndexError);
  EXPECT_THROW(loss(zeros({2, 4}), tensor({0})), ValueError);
}

TEST(HalfLosses, AddUpInFloat32) {
  EXPECT_TRUE(same(nn::nll_loss(full({70000, 1}, -2, float16), zeros({70000}, uint8)), tensor(2, float16)));
  EXPECT_TRUE(same(nn::mse_loss(tensor({300, 0, 0, 0}, float16), zeros({4}, float16)), tensor(22500, float16)));
}

TEST(LossErrors, NameTheCause) {
  const Tensor scores = zeros({2, 3});
  EXPECT_TRUE(fails_with("the target has shape (2, 1), but needs shape (2",
                         [&] { nn::cross_entropy(scores, zeros({2, 1}, int64)); }));
  EXPECT_TRUE(fails_with("labels must be integers", [&] { nn::cross_entropy(scores, zeros({2})); }));
  EXPECT_TRUE(fails_with("the input must be floating", [] { nn::nll_loss(zeros({3}, int32), tensor(0)); }));
  EXPECT_TRUE(
      fails_with("the weight has shape (2", [&] { nn::nll_loss(scores, tensor({0, 0}), {.weight = ones({2})}); }));
  EXPECT_TRUE(fails_with("mse_loss: the input has shape (2, 1)", [] { nn::mse_loss(ones({2, 1}), ones({2})); }));
}

}  // namespace
}  // namespace brim::testing
