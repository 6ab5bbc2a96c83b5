#include <cmath>

#include "reference.h"

namespace brim::testing {
namespace {

using namespace nn;

class Layers : public BothModes {
 protected:
  static void expect_as_pytorch(const std::string& name, const Module& layer) {
    SCOPED_TRACE(name);
    constexpr double tolerance = 2e-5;
    const TensorDict expected = reference(name);
    layer.load_state_dict(reference(name + "/before"));
    layer.hybridize(hybridized());
    const Parameter x(expected.at("x"));
    layer(x + 1);
    const Tensor y = layer(x);
    ASSERT_TRUE(close(y, expected.at("y"), tolerance));
    y.backward(expected.at("grad_y"));
    EXPECT_TRUE(close(x.grad(), expected.at("grad_x"), tolerance));
    for (const auto& [key, cell] : layer.named_parameters()) {
      EXPECT_TRUE(close(cell.grad(), expected.at("grad/" + key), tolerance)) << key;
    }

    const TemporaryFolder folder;
    layer.export_to(folder / "layer.brim", x);
    EXPECT_TRUE(close(load(folder / "layer.brim")(x), expected.at("eval_y"), tolerance));
    layer.eval();
    EXPECT_TRUE(close(layer(x), expected.at("eval_y"), tolerance));
    for (const auto& [key, cell] : layer.named_buffers()) {
      EXPECT_TRUE(close(cell, expected.at("after/" + key), tolerance)) << key;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Nn, Layers, ::testing::Bool(), mode_name);

TEST_P(Layers, LinearAndConvolutions) {
  expect_as_pytorch("Linear", Linear(3, 2));
  expect_as_pytorch("LinearOnAVector", Linear(3, 2, {.bias = false}));
  expect_as_pytorch("Conv1d", Conv1d(2, 4, 3, {.stride = 2, .padding = 1, .groups = 2}));
  expect_as_pytorch("Conv2dSame", Conv2d(2, 2, {2, 3}, {.padding = "same", .dilation = {1, 2}}));
  expect_as_pytorch("Conv2dSameReflect", Conv2d(1, 2, {4, 2}, {.padding = "same", .padding_mode = PadMode::reflect}));
  expect_as_pytorch("Conv3dCircular",
                    Conv3d(1, 1, 2, {.padding = {1, 0, 2}, .bias = false, .padding_mode = PadMode::circular}));
  expect_as_pytorch("ConvTranspose1d", ConvTranspose1d(2, 4, 3, {.groups = 2, .dilation = 2}));
  expect_as_pytorch("ConvTranspose2d", ConvTranspose2d(2, 1, 3, {.stride = 2, .padding = 1, .output_padding = {1, 0}}));
  expect_as_pytorch("ConvTranspose3d", ConvTranspose3d(1, 2, 2));
}

TEST_P(Layers, Pools) {
  expect_as_pytorch("MaxPool1d", MaxPool1d(2, {.stride = 1, .dilation = 2}));
  expect_as_pytorch("MaxPool2d", MaxPool2d(3, {.stride = 2, .padding = 1, .ceil_mode = true}));
  expect_as_pytorch("MaxPool3d", MaxPool3d(2));
  expect_as_pytorch("AvgPool1d", AvgPool1d(2));
  expect_as_pytorch("AvgPool2d", AvgPool2d({3, 2}, {.stride = 2, .padding = 1, .count_include_pad = false}));
  expect_as_pytorch("AvgPool3d", AvgPool3d(2, {.ceil_mode = true}));
  expect_as_pytorch("AdaptiveAvgPool1d", AdaptiveAvgPool1d(3));
  expect_as_pytorch("AdaptiveAvgPool2d", AdaptiveAvgPool2d({2, 3}));
  expect_as_pytorch("AdaptiveAvgPool3d", AdaptiveAvgPool3d(1));
}

TEST_P(Layers, Normalisation) {
  expect_as_pytorch("BatchNorm1d", BatchNorm1d(3, {.momentum = std::nullopt}));
  expect_as_pytorch("BatchNorm2d", BatchNorm2d(2));
  expect_as_pytorch("BatchNorm3d", BatchNorm3d(2, {.eps = 0.1, .affine = false, .track_running_stats = false}));
  expect_as_pytorch("InstanceNorm1d", InstanceNorm1d(2));
  expect_as_pytorch("InstanceNorm2d",
                    InstanceNorm2d(2, {.momentum = 0.3, .affine = true, .track_running_stats = true}));
  expect_as_pytorch("InstanceNorm3d", InstanceNorm3d(1, {.affine = true}));
  expect_as_pytorch("GroupNorm", GroupNorm(2, 4));
  expect_as_pytorch("LayerNorm", LayerNorm({2, 3}));
}

TEST_P(Layers, Activations) {
  expect_as_pytorch("ReLU", ReLU());
  expect_as_pytorch("LeakyReLU", LeakyReLU(0.2));
  expect_as_pytorch("ELU", ELU(0.5));
  expect_as_pytorch("Tanh", Tanh());
  expect_as_pytorch("Sigmoid", Sigmoid());
  expect_as_pytorch("Softplus", Softplus({.beta = 2, .threshold = 1}));
  expect_as_pytorch("Softmax", Softmax(0));
  expect_as_pytorch("LogSoftmax", LogSoftmax(-1));
}

TEST_P(Layers, PadsAndReshaping) {
  expect_as_pytorch("ConstantPad1d", ConstantPad1d({2, -1}, 1.5));
  expect_as_pytorch("ZeroPad2d", ZeroPad2d(1));
  expect_as_pytorch("ReflectionPad2d", ReflectionPad2d({2, 1, 0, 1}));
  expect_as_pytorch("ReflectionPad2d", Pad2d(tensor({2, 1, 0, 1}), {.mode = PadMode::reflect}));
  expect_as_pytorch("ReplicationPad3d", ReplicationPad3d({1, 0, 0, 2, 1, 0}));
  expect_as_pytorch("CircularPad1d", CircularPad1d({1, 2}));
  expect_as_pytorch("UpsampleNearest", Upsample({.scale_factor = 2}));
  expect_as_pytorch("UpsampleLinear", Upsample({.size = {3, 5}, .mode = ResizeMode::linear, .align_corners = true}));
  expect_as_pytorch("Flatten", Flatten());
}

TEST_P(Layers, PadWidthsInABufferMayChange) {
  const Buffer widths(tensor({1, 0}));
  const Pad1d layer(widths, {.value = 9, .data_format = "NLC"});
  layer.hybridize(hybridized());
  EXPECT_TRUE(same(layer(tensor({{1, 2}})), tensor({{9, 9}, {1, 2}})));
  widths.assign(tensor({0, 2}));
  EXPECT_TRUE(same(layer(tensor({{1, 2}})), tensor({{1, 2}, {9, 9}, {9, 9}})));
}

TEST_P(Layers, DropoutDrawsTheMasksOfItsSeed) {
  const Tensor x = ones({4000});
  const Tensors expected{dropout(x, 0.75), dropout(x, 0.75)};
  EXPECT_FALSE(array_equal(expected[0], expected[1]));
  EXPECT_EQ(max(expected[0]).item<float>(), 4);
  EXPECT_NEAR(mean(expected[0] == 0).item<double>(), 0.75, 0.03);

  manual_seed(0);
  const Dropout layer(0.75);
  layer.hybridize(hybridized());
  for (const Tensor& wanted : expected) EXPECT_TRUE(same(layer(x), wanted));
  layer.p().set(1);
  EXPECT_TRUE(same(layer(x), zeros_like(x)));
  layer.eval();
  EXPECT_TRUE(same(layer(x), x));
}

TEST_P(Layers, BatchNormCountsTheBatchThatItIsGiven) {
  const BatchNorm1d layer(1, {.momentum = 1});
  layer.hybridize(hybridized());
  layer(tensor({{0.0}, {2.0}}));
  EXPECT_TRUE(close(layer.running_var(), tensor({2}), 1e-6));
  layer(tensor({{0.0}, {3.0}, {6.0}}));
  EXPECT_TRUE(close(layer.running_var(), tensor({9}), 1e-6));
  layer(zeros({0, 1}));
  EXPECT_TRUE(close(layer.running_mean(), tensor({3}), 1e-6));
}

TEST(Activations, HaveFiniteGradientsFarOut) {
  const Parameter x(tensor({-200.0, 200.0}));
  (elu(x) + softplus(x)).sum().backward();
  EXPECT_TRUE(close(x.grad(), tensor({0, 2}), 1e-6));
}

TEST(Initialisation, HasPyTorchsSpread) {
  const auto deviation = [](const Tensor& x) { return std::sqrt(var(x).item<double>()); };
  const Parameter weight = Conv2d(25, 200, 2).weight();
  EXPECT_NEAR(max(abs(weight)).item<double>(), 0.1, 1e-3);
  EXPECT_NEAR(max(abs(ConvTranspose1d(200, 25, 4).weight())).item<double>(), 0.1, 1e-3);
  init::kaiming_normal_(weight, {.mode = init::FanMode::fan_out, .nonlinearity = init::Nonlinearity::relu});
  EXPECT_NEAR(deviation(weight), std::sqrt(2.0 / 800), 1e-3);
  init::xavier_uniform_(weight, 3);
  EXPECT_NEAR(deviation(weight), 3 * std::sqrt(2.0 / 900), 2e-3);
  init::constant_(weight, 7);
  EXPECT_TRUE(same(weight, full({200, 25, 2, 2}, 7.0)));
}

TEST(LayerErrors, NameTheBadOption) {
  EXPECT_TRUE(
      fails_with("Conv2d: 3 channels is not a positive multiple of groups", [] { Conv2d(3, 4, 1, {.groups = 2}); }));
  EXPECT_TRUE(fails_with("kernel_size needs one value, or one for each of 2 axes", [] { Conv2d(1, 1, {3, 3, 3}); }));
  EXPECT_TRUE(fails_with("\"same\" needs stride 1", [] { Conv1d(1, 1, 3, {.stride = 2, .padding = "same"}); }));
  EXPECT_TRUE(fails_with("Conv1d: the mode is constant, reflect, replicate or circular, not mean",
                         [] { Conv1d(1, 1, 3, {.padding_mode = PadMode::mean}); }));
  EXPECT_TRUE(fails_with("not \"full\"", [] { Conv1d(1, 1, 3, {.padding = "full"}); }));
  EXPECT_TRUE(fails_with("ZeroPad2d: padding must be one integer or a list of 4", [] { ZeroPad2d({1, 1}); }));
  EXPECT_TRUE(fails_with("must be NCHW or NHWC, but is NCL", [] { Pad2d(1, {.data_format = "NCL"}); }));
  EXPECT_TRUE(fails_with("4 channels cannot be split into 3 groups", [] { GroupNorm(3, 4); }));
  EXPECT_TRUE(fails_with("p must be between 0 and 1", [] { Dropout(1.5); }));
  EXPECT_TRUE(fails_with("not both", [] { Upsample({.size = 2, .scale_factor = 2}); }));
}

TEST(LayerErrors, NameTheBadInput) {
  EXPECT_TRUE(fails_with("expected 3 features on the last axis, but the input has shape (2, 4)",
                         [] { Linear(3, 1)(ones({2, 4})); }));
  EXPECT_TRUE(fails_with("the input is int64, but the weight is float32", [] { Linear(3, 1)(ones({3}, int64)); }));
  EXPECT_TRUE(fails_with("conv2d: the input needs 4 axes, or 3", [] { Conv2d(1, 1, 1)(ones({2, 2})); }));
  EXPECT_TRUE(fails_with("ReflectionPad1d: the input needs 3 axes", [] { ReflectionPad1d(1)(ones({1, 1, 2, 2})); }));
  EXPECT_TRUE(fails_with("BatchNorm2d: expected 1 channels", [] { BatchNorm2d(1)(ones({2, 3, 2, 2})); }));
  EXPECT_TRUE(fails_with("more than 1 value per channel", [] { BatchNorm1d(3)(ones({1, 3})); }));
  EXPECT_TRUE(fails_with("must end in (2, 3)", [] { LayerNorm({2, 3})(ones({3, 2})); }));
}

TEST(Constructors, TakeOneSizeInBraces) {
  const Tensor x = randn({2, 4});
  EXPECT_TRUE(same(LayerNorm({4})(x), LayerNorm(4)(x)));
  EXPECT_TRUE(same(LayerNorm({4}, {.eps = 1})(x), LayerNorm(4, {.eps = 1})(x)));
  EXPECT_TRUE(same(RMSNorm({4})(x), RMSNorm(4)(x)));
  EXPECT_TRUE(same(MaxPool1d({2})(x), MaxPool1d(2)(x)));
  EXPECT_TRUE(same(AvgPool1d({2})(x), AvgPool1d(2)(x)));
  EXPECT_TRUE(same(AdaptiveAvgPool1d({1})(x), AdaptiveAvgPool1d(1)(x)));
}

}  // namespace
}  // namespace brim::testing
