// Brim's own convolutions of every sort, against plain loops in float64.

#include <brim/backends/cpu/matmul/panel.h>

#include "chooser.h"
#include "ops/instruction_sets.h"
#include "testing.h"

namespace brim::testing {
namespace {

Tensor channels_last(const Tensor& x) {
  const Tensor moved = moveaxis(x, 1, -1);
  return moveaxis(reshape(flatten(moved), moved.shape()), -1, 1);
}

class RandomConvolution : Chooser {
 public:
  explicit RandomConvolution(uint32_t seed) : Chooser(seed) {
    manual_seed(seed);
    const int axes = one_of({1, 2, 3, 3});
    const bool is_depthwise = one_of({false, false, true});
    const bool suits_winograd = !is_depthwise && one_of({false, true});
    // Its panels are taken tap by tap.
    const bool is_deep = !is_depthwise && !suits_winograd && axes < 3 && one_of({false, true});
    const int64_t groups = is_depthwise ? one_of({3, 20, 70}) : is_deep ? 1 : one_of({1, 1, 2, 9});
    const int group_channels = groups == 3 ? one_of({1, 2, 4, 8, 16}) : groups == 20 ? one_of({1, 1, 4}) : 1;
    const auto channels = [&] {
      if (is_depthwise) return group_channels;
      return suits_winograd ? 16 : is_deep ? one_of({70, 130, 260}) : one_of({groups == 1 ? 1 : 4, 5, 18});
    };
    is_transposed_ = one_of({false, false, true});
    options_ = {{}, {}, {}, groups};
    Ints weight{groups * channels(), channels()};
    Ints image{one_of({1, 2}), is_transposed_ ? weight[0] : groups * weight[1]};
    for (int axis = 0; axis < axes; ++axis) {
      const bool is_plain = suits_winograd && axis >= axes - 2;
      const bool slides = is_depthwise && axis == axes - 1;
      weight.push_back(is_plain ? 3 : slides ? one_of({2, 3, 3, 3, 4, 5, 5, 7, 8, 11}) : one_of({1, 2, 3, 4}));
      options_.stride.push_back(is_plain ? 1 : one_of({1, 1, 2, 3}));
      options_.dilation.push_back(is_plain ? 1 : one_of({1, 1, 1, 2}));
      options_.padding.push_back(one_of({0, 1, 1}));
      image.push_back((weight.back() - 1) * options_.dilation.back() + (is_plain ? one_of({5, 6}) : one_of({3, 4})));
      if (slides) image.back() += axes == 1 ? one_of({0, 300, 600}) : one_of({0, 4, 13});
    }
    mode_ = one_of<std::optional<PadMode>>({{}, {}, PadMode::constant, PadMode::edge, PadMode::wrap});
    operands = {randn(image), randn(weight) / 4, randn({is_transposed_ ? groups * weight[1] : weight[0]})};
    if (one_of({false, true})) operands[0] = channels_last(operands[0]);
    operands.push_back(randn(output(operands).shape()));
    operands.push_back(randn(operands.back().shape()));
  }

  /// The image, the weight, the bias, an addend, and the gradient of the result.
  Tensors operands;

  void spoil(size_t which, double value) {
    const Tensor& x = operands[which];
    operands[which] =
        where(reshape(arange(x.numel()), x.shape()) == one_of<int64_t>({0, x.numel() / 2, x.numel() - 1}), value, x);
  }

  void spoil_in_turn(uint32_t turn) {
    spoil(std::array{0, 1, 4}[turn % 3], std::array<double, 3>{NAN, INFINITY, 1e25}[turn / 3 % 3]);
  }

  Tensors in(DType dtype) const {
    Tensors converted;
    for (const Tensor& x : operands) converted.push_back(x.astype(dtype));
    return converted;
  }

  /// With all that an epilogue can take.
  Tensor inferred(const Tensor& image, const Tensors& constants) const {
    Tensors given = constants;
    given[0] = image;
    const Tensor y = output(given);
    Ints sizes(y.ndim() - 1, 1);
    sizes[0] = y.sizes()[1];
    const Tensor per_channel = reshape(given[2], sizes);
    return relu(y * per_channel - per_channel + given[3]);
  }

  /// A pad's gradient adds values that were rounded, and may cancel them.
  bool has_pad() const { return mode_.has_value(); }
  /// Its bias is added to a sum that was rounded.
  bool is_transposed() const { return is_transposed_; }

  Tensors results(Tensors given) const {
    for (const int i : {0, 1}) given[i] = given[i].detach().requires_grad_();
    const Tensor y = output(given) + given[3];
    const Tensors grads = grad({y}, {given[0], given[1]}, {given[4]});
    return {y.detach(), grads[0], grads[1]};
  }

 private:
  Tensor output(const Tensors& given) const {
    Tensor x = given[0];
    if (mode_) x = pad(pad(x, PadWidths::by_axis({{2, {1, 2}}}), {*mode_}), PadWidths::by_axis({{-1, 1}}), {*mode_});
    return (is_transposed_ ? conv_transpose : convolution)(x, given[1], given[2], options_);
  }

  bool is_transposed_;
  ConvOptions options_;
  std::optional<PadMode> mode_;
};

TEST(TiledConvolutions, MatchPlainLoopsWithWildValuesOnEachInstructionSet) {
  std::string kernels;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomConvolution layer(seed);
    if (seed % 2 == 1) layer.spoil_in_turn(seed / 2);
    const Tensors expected = layer.results(layer.in(float64));
    for_each_instruction_set([&] {
      const Profile profile;
      const Tensors found = hybridize([&](const Tensors& given) { return layer.results(given); })(layer.operands);
      const std::string plan = profile.plans().back().text;
      kernels += plan;
      // oneDNN may multiply its padding by what is not finite.
      const bool uses_library = plan.find("= conv") != std::string::npos;
      for (size_t i = 0; i < found.size() && !(uses_library && seed % 2 == 1); ++i) {
        EXPECT_TRUE(allclose(found[i].astype(float64), expected[i], 2e-4, 3e-4, true)) << "result " << i << '\n'
                                                                                       << plan;
      }
    });
  }
  if (!detail::cpu::panel_kernels().is_fast) return;
  for (const char* kernel : {"phased_convolution", "algorithm=depthwise, group_channels=1)", "tile_side=0, layers=3",
                             "groups=9, paired", "group_channels=4)"}) {
    EXPECT_NE(kernels.find(kernel), std::string::npos) << kernel;
  }
}

TEST(TiledConvolutions, RoundOnceInBfloat16) {
  std::string kernels;
  for (uint32_t seed = 200; seed < 320; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomConvolution layer(seed);
    if (seed % 2 == 1) layer.spoil_in_turn(seed / 2);
    layer.operands[3] = zeros_like(layer.operands[3]);
    if (layer.is_transposed()) layer.operands[2] = zeros_like(layer.operands[2]);
    layer.operands = layer.in(bfloat16);
    const Tensors expected = layer.results(layer.in(float64));
    for_each_instruction_set([&] {
      const Profile profile;
      const Tensors found = hybridize([&](const Tensors& given) { return layer.results(given); })(layer.operands);
      const std::string plan = profile.plans().back().text;
      kernels += plan;
      if (plan.find("= conv") != std::string::npos) return;
      for (size_t i = 0; i < found.size(); i += layer.has_pad() ? 2 : 1) {
        EXPECT_TRUE(allclose(found[i].astype(float64), expected[i], 0x1p-8 + 2e-4, 3e-4, true)) << i << '\n' << plan;
      }
    });
  }
  if (detail::cpu::panel_kernels().multiply_pairs == nullptr || kernels.find("= tiled") == std::string::npos) return;
  EXPECT_NE(kernels.find("paired=true"), std::string::npos);
}

TEST(TiledConvolutions, RoundEachStepOfAnEpilogueAsEagerCodeDoes) {
  const auto untaped = no_grad();
  for (uint32_t seed = 400; seed < 460; ++seed) {
    RandomConvolution layer(seed);
    // Sums of these are exact in any order, and have more digits than bfloat16.
    for (Tensor& x : layer.operands) x = round(x * 16) / 16;
    if (seed % 3 == 0) layer.spoil(3, NAN);
    const Tensors constants = layer.in(bfloat16);
    const auto function = [&](const Tensor& image) { return layer.inferred(image, constants); };
    const Tensor expected = function(constants[0]);
    for_each_instruction_set(
        [&] { EXPECT_TRUE(allclose(hybridize(function)(constants[0]), expected, 0, 0, true)) << "seed " << seed; });
  }
}

TEST(TiledConvolutions, ApplyAnyActivationAsEagerCodeDoes) {
  const auto untaped = no_grad();
  const std::array<std::function<Tensor(const Tensor&)>, 3> activations{
      [](const Tensor& y) { return nn::gelu(y); }, [](const Tensor& y) { return y * sigmoid(y); },
      [](const Tensor& y) { return where(isnan(y), 7, clip(y, 0, 6)); }};
  int fused = 0;
  for (uint32_t seed = 500; seed < 590; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomConvolution layer(seed);
    if (seed % 4 == 0) layer.spoil(seed / 4 % 2, std::array<double, 3>{NAN, INFINITY, 1e25}[seed / 8 % 3]);
    layer.operands[3] = channels_last(layer.operands[3]);
    const Tensors constants = layer.in(seed % 5 == 0 ? bfloat16 : float32);
    const auto plain = [&](const Tensor& image) { return layer.inferred(image, constants); };
    for_each_instruction_set([&] {
      const Tensor expected = activations[seed % 3](hybridize(plain)(constants[0]));
      const Profile profile;
      const Tensor found =
          hybridize([&](const Tensor& image) { return activations[seed % 3](plain(image)); })(constants[0]);
      EXPECT_TRUE(allclose(found, expected, 0, 0, true));
      const std::string plan = profile.plans().back().text;
      fused += plan.find("activation=") != plan.find("activation=none") ? 1 : 0;
    });
  }
  // An activation is machine code, which only x86-64 has.
  EXPECT_TRUE(fused >= 20 || !HWY_ARCH_X86_64 || !detail::cpu::panel_kernels().is_fast) << fused;
}

TEST(TiledConvolutions, ApplyAnActivationToOnePixel) {
  if (!HWY_ARCH_X86_64 || !detail::cpu::panel_kernels().is_fast) GTEST_SKIP() << "machine code needs AVX2";
  const auto untaped = no_grad();
  const Tensor weight = round(randn({40, 24, 1, 1}) * 8) / 8;
  const Tensor pooled = round(randn({1, 24, 1, 1}) * 8) / 8;
  const auto gate = [&](const Tensor& x) { return clip(convolution(x, weight), 0, 1); };
  const Profile profile;
  EXPECT_TRUE(same(hybridize(gate)(pooled), gate(pooled)));
  EXPECT_EQ(profile.plans().back().kernel_count, 1);
}

}  // namespace
}  // namespace brim::testing
