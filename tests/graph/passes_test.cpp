// When each pass fires, and when it must not. Every case is compared with eager code too.

#include <brim/backends/cpu/matmul/panel.h>
#include <brim/graph/passes/rewriter.h>

#include <thread>

#include "brim/backends/cpu/onednn/library.h"
#include "ops/instruction_sets.h"
#include "ops/variations.h"
#include "random_program.h"
#include "testing.h"

namespace brim::testing {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

struct Planned : PlanReport {
  /// How many lines of the plan hold `part`.
  int operator[](const std::string& part) const {
    int count = 0;
    for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, text.find('\n', at))) ++count;
    return count;
  }
  /// The first such line, up to `part`.
  std::string line_with(const std::string& part) const {
    const std::string before = text.substr(0, text.find(part));
    return before.size() == text.size() ? "" : before.substr(before.rfind('\n') + 1);
  }
};

Planned plan(const Function& function, const Tensor& x, bool exact = false) {
  const auto graph = hybridize(function, exact);
  graph(x);
  const Profile profile;
  const Tensor result = graph(x);
  EXPECT_LE(relative_error(result, function(x)), exact ? 0 : 1e-4);
  return {profile.plans().empty() ? PlanReport{} : profile.plans().back()};
}

Tensor framed(const Tensor& x, const PadOptions& options = {}) {
  return pad(x, {{0, 0}, {0, 0}, {1, 2}, {2, 1}}, options);
}

class Passes : public ::testing::Test {
 protected:
  void SetUp() override { manual_seed(0); }

  const Tensor image = randn({2, 16, 20, 20});
  const Buffer weight{randn({16, 16, 3, 3}) / 12};
  const Buffer per_channel{randn({16, 1, 1})};
};

/// For what needs Brim's own convolutions.
class TiledPasses : public Passes {
 protected:
  void SetUp() override {
    if (!detail::cpu::panel_kernels().is_fast) GTEST_SKIP() << "this processor has no fused multiply-add";
  }
  Tensor convolved(const Tensor& x) const { return convolution(x, weight, {}, {.padding = {1}}); }
};

TEST_F(Passes, CanBeSwitchedOff) {
  const Function chain = [](const Tensor& x) { return sin(exp(x)); };
  experimental::set_pass_enabled("fusion", false);
  EXPECT_EQ(plan(chain, image).kernel_count, 2);
  experimental::set_pass_enabled("fusion", true);
  EXPECT_EQ(plan(chain, image).kernel_count, 1);
  EXPECT_TRUE(fails_with("'fuse' is not one of simplify", [] { experimental::set_pass_enabled("fuse", false); }));
}

TEST_F(Passes, SimplifyOnlyWhatChangesNoBit) {
  EXPECT_EQ(plan([](const Tensor& x) { return sin(transpose(transpose(1 * x))) / 1; }, image)["= sin(%0)"], 1);
  EXPECT_EQ(plan([](const Tensor& x) { return 1 / x; }, image).kernel_count, 1);
  EXPECT_EQ(plan([](const Tensor& x) { return x * 1.0; }, ones({2}, int32)).kernel_count, 1);
  EXPECT_EQ(hybridize([](const Tensor& x) { return 1 / (x + 0); })(tensor(-0.0)).item<float>(), INFINITY);
  const Tensor square = randn({3, 3});
  EXPECT_TRUE(same(hybridize([](const Tensor& x) { return transpose(x); })(square), transpose(square)));
}

TEST_F(Passes, FusionJoinsSlicesChainsAndReductions) {
  const Function slices = [](const Tensor& x) { return sum(tanh(slice(x, 3, 1) - slice(x, 3, 0, -1)) * 2, {0, 2}); };
  EXPECT_EQ(plan(slices, image).kernel_count, 1);
  // An exact sum keeps its own order.
  EXPECT_EQ(plan(slices, image, true).kernel_count, 2);
  const Function block = [&](const Tensor& x) { return relu(normalize(x, {2, 3}, 1e-5, per_channel).output + x); };
  EXPECT_EQ(plan(block, image)["(2, 16, 20, 20) = "], 2);  // the input and the result
}

TEST_F(Passes, FusionStopsAtReductionsViewsAndOtherShapes) {
  EXPECT_EQ(plan([](const Tensor& x) { return exp(x) / sum(exp(x), 1, true); }, image).kernel_count, 2);
  EXPECT_EQ(plan([](const Tensor& x) { return exp(x) + flip(exp(x), 3); }, image).kernel_count, 2);
  EXPECT_EQ(plan([](const Tensor& x) { return exp(x[0]) + x; }, image).kernel_count, 2);
  EXPECT_EQ(plan([](const Tensor& x) { return sum(exp(x), 2, true) + sum(exp(x), 3, true); }, image).kernel_count, 3);
}

TEST_F(Passes, JoinedInstructionsRoundAsTheyDoAlone) {
  const Tensor other = randn({2, 16, 20, 20});
  for (const char* first : {"add", "subtract", "multiply"}) {
    for (const char* second : {"add", "subtract", "multiply", "maximum"}) {
      for (const Tensor& third : {other, Tensor(per_channel), tensor(0.25)}) {
        const auto inner = [&](const Tensor& x) { return invoke(first, {x, other})[0]; };
        plan([&](const Tensor& x) { return invoke(second, {inner(x), third})[0]; }, image, true);
        plan([&](const Tensor& x) { return invoke(second, {third, inner(x)})[0]; }, image, true);
      }
    }
  }
  plan([&](const Tensor& x) { return other / (1 + exp(-x)) + 3 / (1 + exp(x * 2)) + x / (2 + exp(x)); }, image, true);
}

TEST_F(Passes, FusionKeepsTheRoundingOfHalfTypes) {
  EXPECT_EQ(plan([](const Tensor& x) { return (x + 100) - 100; }, image.astype(bfloat16), true).kernel_count, 1);
}

TEST_F(TiledPasses, AConvolutionThatNothingElseReadsScalesItsChannels) {
  const auto scaled = [&](const Tensor& y) { return 2 - (y - per_channel) * per_channel / 3; };
  EXPECT_EQ(plan([&](const Tensor& x) { return scaled(convolution(x, weight)); }, image).kernel_count, 1);
  const Buffer per_column(randn({18}));
  const std::vector<Function> others{
      [&](const Tensor& y) { return scaled(y) * y; },
      [&](const Tensor& y) { return per_channel / (y + 50); },
      [&](const Tensor& y) { return y * per_column; },
      [&](const Tensor& y) { return slice(y, 3, 0, 16) * flatten(per_channel); },
      [&](const Tensor& y) { return swapaxes(y, 1, 3) * expand_dims(per_column, {1, 2}); },
      [&](const Tensor& y) { return relu(y) * per_channel; },
      [&](const Tensor& y) { return y * mean(image * y.sum(), {0, 2, 3}, true); }};
  for (const Function& after : others) {
    EXPECT_GT(plan([&](const Tensor& x) { return after(convolution(x, weight)); }, image).kernel_count, 1);
  }
}

TEST_F(TiledPasses, EachAlgorithmNormalizesAddsAndAppliesARelu) {
  // The first is so deep that it is summed in parts, and the last is a line.
  for (const Ints& sizes : {Ints{70, 900, 1, 1}, {80, 16, 3, 3}, {2, 16, 3, 3}, {19, 1, 3, 3}, {21, 4, 3}}) {
    const Buffer filters(randn(sizes) / 12);
    const Buffer bias(randn({sizes[0]}));
    Ints shape(sizes.size() - 1, 1);
    shape[0] = sizes[0];
    const Buffer statistic(rand(shape));
    const int64_t groups = sizes[1] == 1 ? sizes[0] : 1;
    const auto layer = [&](const Tensor& x) { return convolution(x, filters, bias, {.groups = groups}); };
    const auto normalized = [&](const Tensor& x) {
      return normalize_with(layer(x), statistic, statistic, 0.1, {}, statistic);
    };
    Ints input(sizes.size(), 18);
    input[0] = 2;
    input[1] = sizes[1] * groups;
    EXPECT_EQ(plan([&](const Tensor& x) { return relu(normalized(x)); }, randn(input)).kernel_count, 1);
    // The sum is written over its addend.
    plan([&](const Tensor& x) { return cos(relu(normalized(x) + sin(layer(x * 2)))); }, randn(input));
  }
}

TEST_F(TiledPasses, ChooseAnAlgorithm) {
  const auto with = [&](const Ints& sizes, const ConvOptions& options = {}, bool exact = false) {
    const Buffer filters(randn(sizes) / 12);
    return plan([&](const Tensor& x) { return convolution(x, filters, {}, options); }, image, exact);
  };
  EXPECT_EQ(with({32, 16, 3, 3}, {.padding = {1}})["algorithm=winograd"], 1);
  EXPECT_EQ(with({32, 16, 3, 3}, {.stride = {2}})["algorithm=direct"], 1);
  EXPECT_EQ(with({32, 16, 3, 3}, {.dilation = {2}})["algorithm=direct"], 1);
  EXPECT_EQ(with({2, 16, 5, 5})["algorithm=narrow"], 1);
  EXPECT_EQ(with({16, 1, 5, 3}, {.stride = {2}, .groups = 16})["algorithm=depthwise"], 1);
  EXPECT_EQ(with({32, 1, 3, 3}, {.groups = 16})["tiled"], detail::onednn::is_present() ? 0 : 16);
  EXPECT_EQ(with({32, 8, 3, 3}, {.groups = 2})["tiled"], 1);
  EXPECT_EQ(with({32, 16, 3, 3}, {}, true)["tiled"], 0);
}

TEST_F(TiledPasses, LargeWeightsOnASmallImageTakeSmallTiles) {
  const Buffer filters(randn({160, 160, 3, 3}) / 40);
  const Buffer bias(randn({160}));
  const auto tile_side_is_2 = [&](const Tensor& x) {
    const Function layer = [&](const Tensor& y) {
      return relu(convolution(framed(y, {PadMode::reflect}), filters, bias));
    };
    const Profile profile;
    EXPECT_LE(relative_error(hybridize(layer)(x), layer(x)), 1e-4);
    return profile.table().find("tile_side=2") != std::string::npos;
  };
  EXPECT_TRUE(tile_side_is_2(randn({1, 160, 13, 14})));
  EXPECT_FALSE(tile_side_is_2(randn({3, 160, 13, 14})));
}

TEST_F(TiledPasses, WildPixelsAndZerosStayPutOnEachInstructionSet) {
  const Tensor places = reshape(arange(400), {20, 20});
  const Tensor incoming = randn({2, 16, 20, 20}) * (places < 100);
  const Parameter trained(weight);
  const auto results = [&](const Tensor& x) {
    const Tensor y = convolution(x, trained, {}, {.padding = {1}});
    return Tensors{y, grad({sum(y * incoming)}, {trained})[0]};
  };
  for_each_instruction_set([&] {
    for (const double value : {-3.4e38, 1e10, double{NAN}}) {
      const Tensor x = where(places == 209, value, image * (places < 300));
      const Tensors expected = results(x);
      const Tensors found = hybridize(results)(x);
      const Tensor is_far = abs(floor_divide(places, 20) - 10) > 1;
      EXPECT_TRUE(close(where(is_far, found[0], 0), where(is_far, expected[0], 0), 1e-4));
      EXPECT_TRUE(same(found[0] == 0, expected[0] == 0));
      EXPECT_TRUE(same(isnan(found[0]), isnan(expected[0])));
      EXPECT_TRUE(std::isnan(value) ? all(isnan(found[1])).item<bool>() : relative_error(found[1], expected[1]) < 1e-4);
    }
  });
}

TEST_F(TiledPasses, ADepthwiseConvolutionTakesAnyChannelsAndWindow) {
  for (const int64_t channels : {2, 17, 64, 150}) {
    const Buffer filters(randn({channels, 1, 3, 5}));
    const Buffer bias(randn({channels}));
    for (const ConvOptions& options : {ConvOptions{{1}, {2}, {2, 1}, channels}, {{2, 3}, {0}, {1, 2}, channels}}) {
      const Function layer = [&](const Tensor& x) { return relu(convolution(x, filters, bias, options)); };
      const Tensor x = randn({3, channels, 9, 13});
      EXPECT_EQ(plan(layer, x).kernel_count, 1);
      EXPECT_EQ(plan(layer, transpose(randn({3, 9, 13, channels}), {0, 3, 1, 2})).kernel_count, 1);
      const Function slope = [&](const Tensor& y) { return grad({sum(square(layer(y)))}, {y})[0]; };
      EXPECT_EQ(plan(slope, Parameter(x))["algorithm=depthwise"], options.stride[0] == 1 ? 2 : 1);
    }
  }
}

TEST_F(TiledPasses, ThreadsShareAnOddNumberOfPanels) {
  const Buffer matrix(randn({15 * detail::cpu::panel_kernels().width - 3, 400}));
  const Function layer = [&](const Tensor& x) { return nn::linear(x, matrix); };
  for (const int threads : {1, 2, 3, 4}) {
    // Sums of whole numbers are exact. They are new each time, so that stale memory cannot stand in for a panel.
    matrix.assign(round(randn(matrix.sizes()) * 9));
    const Tensor x = round(randn({5, 400}) * 9);
    const Tensor found = on_threads(threads, [&] {
      EXPECT_EQ(plan(layer, -x)["algorithm=direct"], 1);
      return hybridize(layer)(x);
    });
    EXPECT_TRUE(same(found.astype(float64), nn::linear(x.astype(float64), matrix.astype(float64)))) << threads;
  }
}

TEST_F(TiledPasses, ProjectionsOfOneInputBecomeOneProduct) {
  const nn::Linear query(160, 192);
  const nn::Linear key(160, 192);
  nn::Linear value(160, 192);
  const auto heads = [](const Tensor& x) { return swapaxes(unflatten(x, -1, {6, 32}), 1, 2); };
  const auto attend = [&](const Tensor& x, const Tensor& other) {
    return nn::scaled_dot_product_attention(heads(query(x) * 3) * 0.25, heads(key(other)) * 0.5, heads(value(other)));
  };
  const Function self = [&](const Tensor& x) { return attend(x, x); };
  const Function cross = [&](const Tensor& x) { return attend(x, sin(x)); };
  const Function shifted = [&](const Tensor& x) { return attend(slice(x, 1, 1), slice(x, 1, 0, -1)); };
  const auto untaped = no_grad();
  for (const Ints& sizes : {Ints{1, 2, 160}, Ints{1, 41, 160}, Ints{3, 70, 160}}) {
    EXPECT_EQ(plan(self, randn(sizes))["tiled_convolution"], 1);
    EXPECT_EQ(plan(cross, randn(sizes))["tiled_convolution"], 2);
    EXPECT_GE(plan(shifted, randn(sizes))["tiled_convolution"], 2);
  }
  const auto graph = hybridize(self);
  const Tensor x = randn({1, 41, 160});
  graph(x);
  for (const Tensor& parameter : value.parameters()) parameter.assign(randn(parameter.sizes()));
  EXPECT_LE(relative_error(graph(x), self(x)), 1e-4);
}

TEST_F(TiledPasses, OnlyConvolutionsThatDifferInTheirWeightsAreJoined) {
  const Buffer first(randn({24, 16, 1, 3}));
  const Buffer second(randn({24, 16, 1, 3}));
  const Buffer bias(randn({24}));
  const auto with = [&](const Tensor& x, const Tensor& filters, const Tensor& offsets = {}) {
    return convolution(x, filters, offsets, {.padding = {0, 1}});
  };
  const auto count = [&](const Function& other) {
    const Function both = [&](const Tensor& x) { return with(x, first) * other(x); };
    return plan(both, image)["tiled_convolution"];
  };
  const Function reflected = [](const Tensor& x) {
    return pad(x, {{0, 0}, {0, 0}, {0, 0}, {1, 1}}, {PadMode::reflect});
  };
  EXPECT_EQ(count([&](const Tensor& x) { return with(x, second); }), 1);
  EXPECT_EQ(count([&](const Tensor& x) { return with(x, second, bias); }), 1);
  EXPECT_EQ(count([&](const Tensor& x) { return with(x, second, bias) * reshape(bias, {24, 1, 1}) * 3; }), 1);
  EXPECT_EQ(count([&](const Tensor& x) { return with(x, second) * 3 + 1; }), 2);
  EXPECT_EQ(count([&](const Tensor& x) { return relu(with(x, second)); }), 2);
  EXPECT_EQ(count([&](const Tensor& x) { return with(swapaxes(x, 2, 3), second); }), 2);
  EXPECT_EQ(count([&](const Tensor& x) { return with(x, second * mean(x)); }), 2);
  EXPECT_EQ(count([&](const Tensor& x) { return convolution(reflected(x), second); }), 2);
  EXPECT_EQ(count([&](const Tensor& x) { return convolution(x, second, {}, {.padding = {0, 2}, .dilation = {2}}); }),
            2);

  // The result of the reader goes over its addend, which is then a part of the joined result.
  const Buffer last(randn({24, 24, 1, 3}));
  const Function nested = [&](const Tensor& x) { return sin(with(with(x, first), last) + with(x, second)); };
  plan(nested, image);
  const Function swapped = [&](const Tensor& x) { return sin(with(x, second) + with(with(x, first), last)); };
  plan(swapped, image);

  // A part of the joined result could be flattened only by a copy, whose channels would not suit the last addend.
  const Buffer third(randn({24, 16, 1, 3}));
  const auto flat = [](const Tensor& x) { return flatten(transpose(x, {0, 3, 1, 2}), 1, 2); };
  const Function gated = [&](const Tensor& x) {
    const Tensor product = flat(with(x, first)) * flat(with(x, second));
    return transpose(reshape(product, {2, 20, 24, 20}), {0, 2, 3, 1}) + with(x, third);
  };
  EXPECT_EQ(plan(gated, image)["adds=true"], 1);

  // Each other pair would hold one more copy of a weight.
  const Function pairs = [&](const Tensor& x) {
    const auto pair = [&](const Tensor& y, const Tensor& other) { return with(y, first) * with(y, other); };
    const Tensor alike = maximum(pair(x, second), pair(sin(x), second));
    return maximum(alike, pair(cos(x), third));
  };
  EXPECT_EQ(plan(pairs, image)["tiled_convolution"], 4);
}

TEST_F(TiledPasses, AConvolutionReadsThroughPadsAndNearestResizes) {
  for (const PadMode mode : {PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::symmetric, PadMode::wrap}) {
    EXPECT_EQ(plan([&](const Tensor& x) { return convolved(framed(rescale(x, {2}), {mode})); }, image).kernel_count, 1);
  }
  const std::vector<Function> others{
      [](const Tensor& x) { return framed(x, {.constant_values = 1}); },
      [](const Tensor& x) { return framed(x, {.mode = PadMode::reflect, .reflect_type = ReflectType::odd}); },
      [](const Tensor& x) { return pad(slice(x, 1, 1), {{0, 0}, {1, 0}, {1, 1}, {1, 1}}); },
      [](const Tensor& x) { return rescale(x, {2}, {.mode = ResizeMode::linear}); }};
  for (const Function& before : others) {
    EXPECT_EQ(plan([&](const Tensor& x) { return convolved(before(x)); }, image).kernel_count, 2);
  }
}

TEST_F(Passes, ALibrarysInvariantWeightIsPackedOnce) {
  if (!detail::onednn::is_present()) GTEST_SKIP() << "there is no oneDNN";
  const Buffer grouped(randn({32, 8, 3, 3}));
  const Buffer volume(randn({24, 2, 3, 3, 3}));
  const Buffer bias(randn({24}));
  const std::vector<Function> layers{[&](const Tensor& x) { return convolution(x, grouped, {}, {.groups = 2}); },
                                     [&](const Tensor& x) { return convolution(expand_dims(x, 0), volume, bias); },
                                     [&](const Tensor& x) { return conv_transpose(x, weight, {}, {.stride = {2}}); }};
  for (const Function& layer : layers) {
    const Planned found = plan(layer, image, true);
    EXPECT_EQ(found["library_convolution("], 1) << found.text;
    EXPECT_EQ(found.kernel_count, 1);
  }
  const auto graph = hybridize(layers[0], true);
  graph(image);
  grouped.assign(grouped * 2);
  for (const Tensor& x : {image, randn({1, 16, 3, 3})}) EXPECT_LE(relative_error(graph(x), layers[0](x)), 1e-4);
  const Parameter trained(grouped);
  EXPECT_EQ(plan([&](const Tensor& x) { return convolution(x, trained, {}, {.groups = 2}); }, image, true)["library_"],
            0);
}

TEST_F(TiledPasses, HalfTypesWithoutInstructionsRunOnFloat32Copies) {
  const Buffer half(weight.astype(float16));
  const auto graph = hybridize([&](const Tensor& x) { return convolution(x, half); });
  const Tensor x = image.astype(float16);
  const Profile profile;
  const Tensor result = graph(x);
  EXPECT_EQ(result.dtype(), float16);
  EXPECT_TRUE(close(result, convolution(x.astype(float64), half.astype(float64)), 1e-3));
  EXPECT_NE(profile.table().find("algorithm=winograd"), std::string::npos);
}

TEST_F(Passes, NoPadFoldsIntoALibraryThatSkipsItsPadding) {
  const Buffer filters(full({16, 2, 3, 3}, INFINITY));
  const Tensor result = hybridize([&](const Tensor& x) { return convolution(framed(x), filters, {}, {.groups = 8}); })(
      ones({1, 16, 4, 4}));
  EXPECT_EQ(sum(isnan(result)).item<int64_t>(), 16 * (5 * 5 - 2 * 2));
}

TEST_F(Passes, APadFoldsNeitherIntoAMaxPoolNorIntoAnother) {
  const auto pooled = hybridize(
      [](const Tensor& x) { return max_pool(pad(x, {{0, 0}, {0, 0}, {1, 1}}), {.kernel_size = {2}, .stride = {1}}); });
  EXPECT_TRUE(close(flatten(pooled(tensor({-1.0, -2.0}).reshape({1, 1, 2}))), tensor({0, -1, 0}), 0));
  const auto twice =
      hybridize([](const Tensor& x) { return pad(pad(x, 1, {PadMode::reflect}), 1, {PadMode::reflect}); });
  EXPECT_TRUE(same(twice(tensor({1, 2, 3})), tensor({1, 2, 1, 2, 3, 2, 3})));
}

TEST_F(TiledPasses, AnEpilogueAddsAndThenAppliesARelu) {
  const Function residual = [&](const Tensor& x) { return relu(convolved(relu(convolved(x))) + convolved(x * 2)); };
  EXPECT_EQ(plan(residual, image).kernel_count, 4);
  EXPECT_EQ(plan([&](const Tensor& x) { return relu(convolved(x)) + per_channel; }, image).kernel_count, 2);
  EXPECT_EQ(plan([&](const Tensor& x) { return relu(convolved(x)) * convolved(x); }, image)["relu=true"], 0);
  const Buffer matrix(randn({24, 20}));
  const Buffer bias(randn({24}));
  EXPECT_EQ(plan([&](const Tensor& x) { return relu(nn::linear(x, matrix, bias)); }, image).kernel_count, 1);
  EXPECT_TRUE(all(isnan(hybridize([&](const Tensor& x) { return relu(convolved(x)); })(image * NAN))).item<bool>());
}

TEST_F(Passes, InvariantValuesAreKeptUntilAWeightChanges) {
  const Function function = [&](const Tensor& x) { return convolution(x, tanh(weight)); };
  const auto graph = hybridize(function);
  const auto plans_run = [&](const Tensor& x) {
    const Profile profile;
    EXPECT_LE(relative_error(graph(x), function(x)), 1e-4);
    return profile.plans().size();
  };
  EXPECT_EQ(plans_run(image), 2);
  EXPECT_EQ(plans_run(image), 1);
  EXPECT_EQ(plans_run(randn({1, 16, 34, 30})), 1);
  weight.assign(weight * 2);
  EXPECT_EQ(plans_run(image), 2);
}

TEST_F(Passes, WhatTheGraphWritesOrTrainsIsNotInvariant) {
  const Parameter trained(ones({4}));
  EXPECT_EQ(plan([&](const Tensor& x) { return x + exp(trained); }, ones({2, 4}))["invariant"], 0);
  const Buffer count(zeros({4}));
  const auto counter = hybridize([&] {
    count.assign(count + 1);
    return count * 10;
  });
  counter();
  EXPECT_TRUE(same(counter(), full({4}, 20.0)));
}

TEST_F(Passes, APadBetweenKernelsCostsItsBorder) {
  for (const PadMode mode : {PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::symmetric, PadMode::wrap}) {
    const Function loss = [&](const Tensor& x) { return sum(sin(framed(exp(x / 4), {mode}))); };
    const Function slope = [&](const Tensor& x) { return grad({loss(x)}, {x})[0]; };
    const Planned found = plan(slope, Parameter(image));
    EXPECT_EQ(found["border("], mode == PadMode::constant ? 1 : 2) << found.text;
    EXPECT_EQ(found["pad_gradient("], 0);
  }
}

TEST_F(Passes, APadOfAnInputOrThatCropsIsAPass) {
  EXPECT_EQ(plan([](const Tensor& x) { return sin(framed(x)); }, image)["border("], 0);
  EXPECT_EQ(plan([](const Tensor& x) { return pad(sin(x), {1, -1}, {.crop = true}); }, image)["border("], 0);
  const Function both = [](const Tensor& x) { return framed(sin(x), {PadMode::edge}) + framed(sin(x)); };
  EXPECT_EQ(plan(both, image)["border("], 1);
}

TEST_F(Passes, ABorderNeitherTurnsALayoutNorAddsIntoWhatIsStillRead) {
  const Tensor narrow = randn({8, 16, 12, 3});
  plan([&](const Tensor& x) { return framed(convolution(x, weight)); }, narrow);
  const Function shifted = [](const Tensor& x) {
    const Tensor y = pad(framed(x, {PadMode::reflect}), {{0, 0}, {0, 0}, {0, -3}, {0, -3}}, {.crop = true});
    return grad({sum(sin(tanh(y + x)))}, {x})[0];
  };
  plan(shifted, Parameter(image));
}

TEST_F(Passes, AScaleKeepsThePrecisionOfFloat16) {
  const Buffer half(weight.astype(float16));
  const Function scaled = [&](const Tensor& x) { return convolution(x, half) * 1e-5; };
  const Tensor x = (image * 999).astype(float16);
  // Scaled, the weights would be subnormal, and off by a tenth.
  EXPECT_LE(relative_error(hybridize(scaled)(x), scaled(x)), 2e-3);
}

TEST_F(Passes, AReluIsGatedOnThePoolsResult) {
  const auto slope = [](const Function& between) -> Function {
    return [=](const Tensor& x) { return grad({sum(sin(max_pool(between(relu(x)), {{3}, {2}, {1}})))}, {x})[0]; };
  };
  const Planned moved = plan(slope([](const Tensor& y) { return y; }), Parameter(image));
  EXPECT_EQ(moved["(2, 16, 20, 20) = "], 4) << moved.text;  // the argument, its cell, its ReLU, and the pool's gradient
  EXPECT_NE(moved.line_with("relu_gradient").find("(2, 16, 10, 10) = "), std::string::npos) << moved.text;
  const Planned kept = plan(slope([](const Tensor& y) { return -y; }), Parameter(image));
  EXPECT_NE(kept.line_with("relu_gradient").find("(2, 16, 20, 20) = "), std::string::npos) << kept.text;
}

TEST_F(Passes, ASumOverAPoolsGradientVisitsOnlyTheMaxima) {
  const auto summing = [&](const PoolOptions& pool, const std::function<Tensor(Tensor, Tensor)>& total) {
    const Function function = [&](const Tensor& x) {
      return total(grad({sum(sin(max_pool(x, pool)))}, {x})[0], x.detach());
    };
    return plan(function, Parameter(randn({2, 19, 11, 12})))["max_pool_gradient("] == 0;
  };
  const auto weighted = [](const Tensor& g, const Tensor& x) { return sum(g * x, {2, 3}, true); };
  const auto centered = [](const Tensor& g, const Tensor& x) {
    return invoke("centered_sums", {x, tensor(0.5), g}, {{"axes", Ints{0, 2, 3}}})[1];
  };
  for (const PoolOptions& pool : {PoolOptions{{2}}, {{3}, {2}, {1}}, {.kernel_size = {2}, .ceil_mode = true}}) {
    EXPECT_TRUE(summing(pool, centered));
    EXPECT_FALSE(summing(pool, [&](const Tensor& g, const Tensor& x) { return centered(x, g); }));
    EXPECT_FALSE(summing(pool, [&](const Tensor& g, const Tensor& /*x*/) { return centered(g, g); }));
    EXPECT_FALSE(summing(pool, [&](const Tensor& g, const Tensor& x) { return weighted(g + 1, x); }));
    EXPECT_FALSE(summing(pool, [](const Tensor& g, const Tensor& /*x*/) { return sum(g, 3, true); }));
    EXPECT_FALSE(summing(pool, [](const Tensor& g, const Tensor& /*x*/) { return max(g, {2, 3}, true); }));
  }
  EXPECT_FALSE(summing({{2}, {1}}, centered));
}

TEST_F(TiledPasses, ALargeBatchGoesThroughAChainInChunks) {
  const Parameter filters(randn({32, 1, 3, 3}));
  const Parameter shift(randn({32, 1, 1}));
  const Function slope = [&](const Tensor& x) {
    const Tensor y = normalize(convolution(x, filters), {0, 2, 3}, 1e-5, {}, shift).output;
    const Tensors grads = grad({mean(square(max_pool(relu(y), {{2}})))}, {filters, shift});
    return concatenate({flatten(grads[0]), flatten(grads[1])});
  };
  const int threads = get_num_threads();
  set_num_threads(2);
  const Planned large = plan(slope, randn({96, 1, 26, 26}));
  set_num_threads(threads);
  EXPECT_EQ(large["tiled_batch("], 2) << large.text;
  EXPECT_EQ(large["max_pool, at_maxima"], 1);
  EXPECT_EQ(large["(96, 32, 24, 24) = "], 1);  // the convolution's result, which the statistics need whole
  EXPECT_EQ(plan(slope, randn({4, 1, 26, 26}))["tiled_batch("], 0);
}

TEST_F(Passes, ALossOfLabelsStoresOnlyTheGradientOfItsScores) {
  const Buffer labels(where(arange(96) % 7 == 0, -100, randint(0, 500, {96})));
  const auto loss_and_slope = [&](const nn::CrossEntropyOptions& options) -> Function {
    return [&labels, options](const Tensor& x) {
      const Tensor loss = nn::cross_entropy(x, labels, options);
      return loss * grad({loss}, {x})[0];
    };
  };
  const Parameter scores(where(arange(500) == 499, -INFINITY, 3 * randn({96, 500})));
  labels.assign(minimum(labels, 498));
  const Planned plain = plan(loss_and_slope({}), scores);
  EXPECT_EQ(plain["scatter_add"], 0);
  EXPECT_LT(plain.arena_bytes, 1.2 * 4 * 96 * 500) << plain.text;
  const Parameter finite(randn({96, 500}));
  plan(loss_and_slope({.weight = rand({500})}), finite);
  plan(loss_and_slope({.label_smoothing = 0.1}), finite);
  plan(loss_and_slope({}), Parameter(transpose(randn({500, 96}, float64))));

  const auto slope = hybridize([&](const Tensor& x) { return grad({nn::cross_entropy(x, labels)}, {x})[0]; });
  labels.assign(labels + 2 * (labels == max(labels)) * 500);
  EXPECT_TRUE(fails_with("cross_entropy: label", [&] { slope(finite); }));
}

TEST_F(Passes, ALossOfLabelsTakesImages) {
  const Tensor labels = randint(0, 21, {2, 30, 40});
  const Function slope = [&](const Tensor& x) { return grad({nn::nll_loss(log_softmax(x, 1), labels)}, {x})[0]; };
  EXPECT_EQ(plan(slope, Parameter(randn({2, 21, 30, 40})))["scatter_add"], 0);
}

TEST_F(Passes, MemoryIsReusedOnlyAfterItsLastReader) {
  const auto centered = [](const Tensor& x) { return x - mean(x, 1, true); };
  const int64_t bytes = 4 * image.numel();
  EXPECT_LT(plan([&](const Tensor& x) { return centered(centered(centered(sin(x)))); }, image).arena_bytes,
            1.5 * bytes);
  plan([&](const Tensor& x) { return centered(sin(x) + flip(sin(x), 2)); }, image);
  plan([&](const Tensor& x) { return flip(centered(sin(x)), 2) * flip(centered(sin(x)) * sin(x), 3); }, image);
}

TEST_F(Passes, ACellIsUpdatedInPlaceUnlessItsValueIsHeld) {
  const Buffer total(zeros({2000}));
  const auto add = hybridize([&](const Tensor& x) { total.assign(total + x); });
  add(ones({1}));
  const void* address = total.value().data();
  add(ones({1}));
  EXPECT_EQ(total.value().data(), address);
  for (const bool whole : {true, false}) {
    const Tensor held = whole ? total.value() : slice(total, 0, 5);
    const auto before = max(held).item<float>();
    add(ones({1}));
    EXPECT_EQ(max(held).item<float>(), before);
    EXPECT_EQ(min(total).item<float>(), before + 1);
  }
}

TEST_F(Passes, ACallThatFailsChangesNoCell) {
  const Buffer total(zeros({2000}));
  const auto step = hybridize([&](const Tensor& index) {
    total.assign(total + 1);
    return take(total, index, 0);
  });
  step(tensor({1}));
  EXPECT_TRUE(fails_with("out of range", [&] { step(tensor({2000})); }));
  EXPECT_TRUE(same(total, ones({2000})));
}

TEST_F(Passes, AReaderNeverSeesAnUpdateHalfDone) {
  const Buffer total(zeros({100'000}));
  const auto add = hybridize([&] { total.assign(total + 1); });
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) add();
  });
  for (int i = 0; i < 300; ++i) {
    const Tensor seen = total.value();
    ASSERT_EQ(min(seen).item<float>(), max(seen).item<float>());
  }
}

TEST_F(Passes, CheckConsistencyNamesTheNodeThatAWrongPassChanged) {
  const auto swap_cosines = [](detail::Draft& draft) {
    detail::Rewriter::run(draft, [](detail::Rewriter& graph, const detail::Node& node) {
      return node.op->name() == "cos" ? sin(graph.tensor(node.inputs[0])) : Tensor();
    });
  };
  detail::pipeline().insert(detail::pipeline().begin(), {"wrong", swap_cosines, true});
  const auto model = [](const Tensor& x) { return tanh(cos(exp(x)) + x); };
  EXPECT_TRUE(fails_with("node 1 (cos), in a value", [&] { check_consistency(model, image); }));
  detail::pipeline().erase(detail::pipeline().begin());
}

TEST_F(Passes, AProfileGivesATableADrawingAndATrace) {
  const auto graph = hybridize([](const Tensor& x) { return sum(exp(x) + 1, 1) * 2; });
  Profile profile;
  for (int i = 0; i < 3; ++i) graph(image);
  profile.stop();
  graph(image);
  EXPECT_NE(profile.table().find("     3     0  %"), std::string::npos) << profile.table();
  EXPECT_NE(profile.table().find("float32 (2, 1, 20, 20) = program(%0, of=exp, add, sum)"), std::string::npos);
  ASSERT_EQ(profile.plans().size(), 1);
  EXPECT_EQ(profile.plans()[0].arena_bytes, 2 * 20 * 20 * 4);
  EXPECT_NE(profile.plans()[0].dot.find("2 kernels, and an arena of 3200 bytes"), std::string::npos);
  const TemporaryFolder folder;
  profile.save_trace(folder / "trace.json");
  EXPECT_NE(read_file(folder / "trace.json").find("\"name\": \"program\""), std::string::npos);
}

TEST_F(Passes, RematerializeACheapValueWhoseInputIsKept) {
  const Tensor x = randn({256, 256});
  const auto arena = [&](const std::function<Tensor(const Tensor&)>& early) {
    const auto function = [&](const Tensor& input) {
      const Tensor value = early(input);
      return matmul(tanh(value), input) * value + input;
    };
    return plan(function, x, true).arena_bytes;
  };
  const int64_t stored = arena([](const Tensor& input) { return sin(input); });
  EXPECT_EQ(stored - arena([](const Tensor& input) { return input * 2; }), 256 * 256 * 4);
}

}  // namespace
}  // namespace brim::testing
