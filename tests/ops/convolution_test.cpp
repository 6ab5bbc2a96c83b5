#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>

#include <thread>

#include "samples.h"
#include "variations.h"

namespace brim::testing {
namespace {

/// Adds up one strided slice of the padded input for each tap. `options` lists every axis, and padding in pairs.
Tensor sum_over_taps(const Tensor& x, const Tensor& weight, const ConvOptions& options, int axis = 2) {
  if (axis == x.ndim()) {
    const Dim inputs = weight.size(1);
    Shape shape = x.shape();
    shape[1] = weight.size(0);
    const Tensor grouped = reshape(x, {x.size(0), options.groups, 1, inputs, -1});
    return reshape(sum(grouped * reshape(weight, {options.groups, -1, inputs, 1}), 3), shape);
  }
  const size_t i = axis - 2;
  const auto border = [&](int64_t width) {
    Shape shape = x.shape();
    shape[axis] = width;
    return zeros(shape, x.dtype());
  };
  const Tensor padded = concatenate({border(options.padding[2 * i]), x, border(options.padding[2 * i + 1])}, axis);
  const int64_t taps = weight.size(axis);
  Tensor total = zeros({}, x.dtype());
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Dim stop = padded.size(axis) - (taps - 1 - tap) * options.dilation[i];
    const Tensor shifted = slice(padded, axis, tap * options.dilation[i], stop, options.stride[i]);
    total = total + sum_over_taps(shifted, slice(weight, axis, tap, tap + 1), options, axis + 1);
  }
  return total;
}

struct Case {
  Shape image, weight;
  ConvOptions options{.stride = {}, .padding = {}, .dilation = {}};
};

Case random_case(std::mt19937& random) {
  const auto between = [&](int64_t least, int64_t most) { return least + int64_t(random() % (most - least + 1)); };
  const auto channels = [&] { return std::array{1, 1, 3, 8, 17}[random() % 5]; };
  Case result;
  ConvOptions& options = result.options;
  options.groups = std::array{1, 1, 2, 3}[random() % 4];
  result.weight = {options.groups * channels(), channels()};
  result.image = {between(1, 2), options.groups * result.weight[1]};
  for (int64_t axes = between(1, 3), i = 0; i < axes; ++i) {
    const int64_t kernel = between(1, 3);
    options.stride.push_back(between(1, 3));
    options.dilation.push_back(between(1, 2));
    for (int side = 0; side < 2; ++side) options.padding.push_back(std::max<int64_t>(0, between(-2, 3)));
    const int64_t span = (kernel - 1) * options.dilation[i] + 1;
    result.weight.push_back(kernel);
    result.image.push_back(std::max<int64_t>(1, span - options.padding[2 * i] - options.padding[2 * i + 1]) +
                           between(0, 9 / axes));
  }
  return result;
}

/// The result and its gradients for `x` and `weight`. Small integers make every sum exact, in whatever order.
Tensors with_gradients(const TensorFunction& function, Tensors inputs) {
  for (Tensor& input : inputs) input = input.detach().requires_grad_();
  const Tensor result = function(inputs)[0];
  const Tensor incoming = reshape(arange(result.numel()) % 7 - 3, result.shape()).astype(result.dtype());
  Tensors all = grad({result}, inputs, {incoming});
  all.push_back(result);
  return all;
}

TEST(Convolution, ComputesByHand) {
  const Tensor x = tensor({{{1.0, 2.0, 3.0, 4.0}}});
  const Tensor weight = tensor({{{1.0, 10.0}}});
  EXPECT_TRUE(same(convolution(x, weight, tensor({0.5})), tensor({{{21.5, 32.5, 43.5}}})));
  EXPECT_TRUE(same(convolution(x, weight, {}, {.stride = {2}, .padding = {1}}), tensor({{{10.0, 32.0, 4.0}}})));
  EXPECT_TRUE(same(conv_transpose(x, weight, tensor({0.5})), tensor({{{1.5, 12.5, 23.5, 34.5, 40.5}}})));
  EXPECT_TRUE(same(conv_transpose(x, weight, {}, {.stride = {2}, .padding = {1}, .output_padding = {1}}),
                   tensor({{{10.0, 2.0, 20.0, 3.0, 30.0, 4.0, 40.0}}})));
}

TEST(Convolution, MatchesASumOverTapsWithItsGradients) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 150; ++trial) {
    const Case test = random_case(random);
    const ConvOptions& options = test.options;
    SCOPED_TRACE(to_string(test.image) + " with " + to_string(test.weight) + ", stride " + to_string(options.stride) +
                 ", padding " + to_string(options.padding) + ", dilation " + to_string(options.dilation));
    const Tensor x = randint(-3, 4, test.image);
    const Tensor weight = randint(-3, 4, test.weight);
    const Tensors expected =
        with_gradients([&](const Tensors& in) { return Tensors{sum_over_taps(in[0], in[1], options)}; },
                       {x.astype(float32), weight.astype(float32)});
    for (const DType dtype : {float32, float64}) {
      const Tensors actual =
          with_gradients([&](const Tensors& in) { return Tensors{convolution(in[0], in[1], {}, options)}; },
                         {x.astype(dtype), weight.astype(dtype)});
      for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 0)) << dtype << " " << i;
    }
  }
}

TEST(Convolution, SubsamplesWithFewChannels) {
  const ConvOptions options{.stride = {2, 2}, .padding = {0, 0, 0, 0}, .dilation = {1, 1}};
  const Tensors operands{randint(-3, 4, {3, 2, 18, 26}).astype(float32), randint(-3, 4, {16, 2, 1, 1}).astype(float32)};
  const Tensors expected =
      with_gradients([&](const Tensors& in) { return Tensors{sum_over_taps(in[0], in[1], options)}; }, operands);
  const Tensors actual =
      with_gradients([&](const Tensors& in) { return Tensors{convolution(in[0], in[1], {}, options)}; }, operands);
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(same(actual[i], expected[i])) << i;
}

TEST(Convolution, KeepsApartTheGradientsOfABottleneck) {
  for (const int64_t kernel : {1, 3}) {
    const Tensors inputs{randn({4, 48, 3, 3}), randn({6, 48, kernel, kernel}) / 8, randn({48, 6, kernel, kernel}) / 8};
    const auto gradients = [&](DType dtype) {
      Tensors x;
      for (const Tensor& input : inputs) x.push_back(input.astype(dtype).detach().requires_grad_());
      const nn::ConvFunctionOptions same{.padding = kernel / 2};
      return grad({nn::conv2d(nn::conv2d(x[0], x[1], {}, same), x[2], {}, same).mean()}, x);
    };
    const Tensors found = gradients(float32), plain = gradients(float64);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(close(found[i].astype(float64), plain[i], 1e-6));
  }
}

TEST(Convolution, TakesOutputPaddingUpToTheDilation) {
  const ConvOptions options{.padding = {1}, .dilation = {3}, .output_padding = {2}};
  const auto spread = [&](const Tensors& in) { return Tensors{conv_transpose(in[0], in[1], in[2], options)}; };
  const Tensors inputs{tensor({{{1, 2}}}, float64), tensor({{{1, 10}}}, float64), tensor({0}, float64)};
  EXPECT_TRUE(same(spread(inputs)[0], tensor({{{2, 0, 10, 20, 0}}}, float64)));
  gradcheck(spread, inputs);
  EXPECT_TRUE(fails_with("less than either stride",
                         [&] { conv_transpose(inputs[0], inputs[1], {}, {.output_padding = {1}}); }));
  EXPECT_TRUE(fails_with("for conv_transpose only", [&] { convolution(inputs[0], inputs[1], {}, options); }));
}

TEST(Convolution, TakesStepsBeyond32Bits) {
  const int64_t far = int64_t{1} << 40;
  const Tensor y = convolution(tensor({{{1.0, 2.0}}}), tensor({{{3.0}}}), {}, {.stride = {far}, .padding = {far}});
  EXPECT_TRUE(same(y, tensor({{{0.0, 3.0, 0.0}}})));
}

TEST(Convolution, TracesANetworkAndItsGradientsForAnySize) {
  const TensorFunction network = [](const Tensors& in) {
    Tensor x = convolution(in[0], in[1], {}, {.stride = {2}, .padding = {1}});
    x = max_pool(normalize(x, {0, 2, 3}, 1e-5).output, {.kernel_size = {2}});
    x = conv_transpose(x, in[1], {}, {.stride = {2}});
    return grad({sum(log_softmax(matmul(moveaxis(x, 1, -1), in[2])))}, in);
  };
  const auto inputs = [](const Shape& image) {
    return Tensors{values(image).requires_grad_(), values({3, 2, 3, 3}).requires_grad_(),
                   values({2, 4}).requires_grad_()};
  };
  const detail::Runner runner(detail::trace(network, inputs({2, 2, 8, 8})), true);
  for (const Shape& image : {Shape{2, 2, 8, 8}, Shape{1, 2, 5, 11}, Shape{17, 2, 4, 7}}) {
    const Tensors given = inputs(image);
    const Tensors expected = network(given);
    const Tensors actual = runner.call(given);
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 1e-10)) << image << " " << i;
  }
}

TEST(Convolution, GivesChannelsLast) {
  EXPECT_TRUE(is_channels_last(convolution(ones({2, 3, 5, 5}), ones({4, 3, 2, 2}))));
  EXPECT_TRUE(is_channels_last(conv_transpose(ones({2, 3, 5, 5}), ones({3, 4, 2, 2}), ones({4}))));
}

TEST(Convolution, SharesAPrimitiveBetweenThreads) {
  const Tensor x = randint(-3, 4, {2, 8, 12, 12}).astype(float32);
  const Tensor weight = randint(-3, 4, {16, 8, 3, 3}).astype(float32);
  const Tensor expected = on_threads(3, [&] { return convolution(x, weight); });
  std::vector<std::jthread> callers;
  for (int factor = 1; factor <= 4; ++factor) {
    callers.emplace_back([&, factor] {
      for (int i = 0; i < 10; ++i) EXPECT_TRUE(same(convolution(x * factor, weight), expected * factor));
    });
  }
}

}  // namespace
}  // namespace brim::testing
