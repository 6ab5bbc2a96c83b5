// Winograd's inner product, against plain sums in float64. Each error counts relative to the sum of its own terms.

#include <brim/backends/cpu/matmul/inner_product.h>

#include "chooser.h"
#include "testing.h"

namespace brim::testing {
namespace {

class InnerProducts : public ::testing::Test {
 protected:
  void SetUp() override {
    if (detail::cpu::inner_product_kernels() == nullptr) GTEST_SKIP() << "this processor sums them plainly";
    manual_seed(0);
  }
};

Tensor in_graph(const Tensor& x, const Tensor& weight, const std::function<Tensor(Tensor, Tensor)>& layer) {
  const Buffer kept(weight);
  return hybridize([&](const Tensor& input) { return layer(input, kept); })(x);
}

Tensor product(const Tensor& x, const Tensor& weight) { return matmul(x, weight); }

Tensor relative_errors(const Tensor& x, const Tensor& weight, const Tensor& found) {
  const Tensor left = x.astype(float64);
  const Tensor right = weight.astype(float64);
  return abs(found - matmul(left, right)) / (matmul(abs(left), abs(right)) + 1e-300);
}

double worst_error(const Tensor& x, const Tensor& weight) {
  return max(relative_errors(x, weight, in_graph(x, weight, product))).item<double>();
}

/// Powers of ten between those two.
Tensor scales(const Shape& shape, double low, double high) {
  return exp((rand(shape) * (high - low) + low) * std::log(10));
}

TEST_F(InnerProducts, RoundAboutAsPlainSumsDo) {
  for (const int64_t depth : {70, 384, 4001, 25088}) {
    for (const float mean : {0.0F, 3.0F}) {
      const Tensor x = relu(randn({60, depth}) + mean);
      const Tensor weight = randn({depth, 256}) / 30;
      const Tensor found = in_graph(x, weight, product);
      // A few rows at a time are summed plainly.
      Tensors parts;
      for (int64_t row = 0; row < 60; row += 10) parts.push_back(in_graph(slice(x, 0, row, row + 10), weight, product));
      const Tensor plain = concatenate(parts);
      EXPECT_GT(brim::mean((found != plain).astype(float32)).item<float>(), 0.5);
      EXPECT_LT(brim::mean(relative_errors(x, weight, found)).item<double>(),
                1.5 * brim::mean(relative_errors(x, weight, plain)).item<double>());
    }
  }
}

TEST_F(InnerProducts, TakeRowsAndColumnsOfAnySize) {
  EXPECT_LT(worst_error(randn({200, 300}) * scales({200, 1}, -22, 30), randn({300, 200}) * scales({200}, -12, 1)),
            1e-6);
  EXPECT_LT(worst_error(randn({200, 300}) * scales({200, 1}, -44, -25), randn({300, 200}) * 1e20), 1e-6);
  EXPECT_LT(worst_error(rand({40, 300}) * 3e38, randn({300, 200}) * 1e-6), 1e-6);
}

TEST_F(InnerProducts, TakeFeaturesInDifferentUnits) {
  for (const double share : {0.003, 0.05, 0.5, 0.9}) {
    for (const double size : {30.0, 1e3, 1e6}) {
      const Tensor units = where(rand({400}) < share, size, ones({400}));
      const Tensor x = randn({64, 400});
      const Tensor weight = randn({400, 128});
      const Tensor suited = weight / expand_dims(units, 1);
      EXPECT_LT(worst_error(x * units, suited), 3e-6) << share << " " << size;
      EXPECT_LT(worst_error(x / units, weight * expand_dims(units, 1) / size), 3e-6) << share << " " << size;
      // All columns but one go by the large features.
      EXPECT_LT(worst_error(x * units, where(arange(128) == 77, suited, weight)), 3e-6) << share << " " << size;
    }
  }
}

TEST_F(InnerProducts, TakeInterleavedChannelsThatHaveAMean) {
  for (const int64_t depth : {768, 6144}) {
    for (const double size : {3.0, 10.0, 14.0, 30.0}) {
      const Tensor units = where(arange(depth) % 6 < 2, size, ones({depth}));
      const Tensor weight = randn({depth, 128}) / expand_dims(units, 1);
      EXPECT_LT(worst_error((1 + randn({64, depth}) / 10) * units, weight), 3e-6) << depth << " " << size;
    }
  }
}

TEST_F(InnerProducts, LeaveARowsBitsToThatRow) {
  const Tensor x = randn({150, 200});
  const Tensor weight = randn({200, 210});
  const Tensor expected = in_graph(x, weight, product);
  const Tensor is_kept = expand_dims(arange(150) % 3 != 1, 1);
  for (const double other : {0.0, 1e30, double{NAN}, double{INFINITY}}) {
    for (const int threads : {1, 2, 3}) {
      const ThreadLimit limit(threads);
      const Tensor found = in_graph(where(is_kept, x, other), weight, product);
      EXPECT_TRUE(array_equal(where(is_kept, found, expected), expected));
    }
  }
}

TEST_F(InnerProducts, DoNotFeelWhatAMaskHides) {
  const Tensor x = randn({40, 256});
  const Tensor weight = randn({256, 256}) * (1 - eye(256));
  const Tensor changed = where(arange(256) == 5, x + 1, x);
  EXPECT_TRUE(
      array_equal(slice(in_graph(x, weight, product), 1, 5, 6), slice(in_graph(changed, weight, product), 1, 5, 6)));
}

TEST_F(InnerProducts, GiveZerosForAColumnOfZeros) {
  EXPECT_LT(worst_error(randn({40, 256}), randn({256, 256}) * (arange(256) % 7 != 0)), 1e-6);
}

TEST_F(InnerProducts, ServeConvolutionsOfRandomShapes) {
  Chooser random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t groups = random.one_of({1, 1, 2});
    const int64_t inputs = random.one_of({130, 197, 256, 900});
    const int64_t outputs = groups * random.one_of({140, 150, 170, 192});
    const nn::ConvFunctionOptions options{.stride = {random.one_of({1, 2})},
                                          .padding = {random.one_of({0, 1})},
                                          .dilation = {random.one_of({1, 2})},
                                          .groups = groups};
    const Tensor weight = randn({outputs, inputs, random.one_of({1, 1, 2}), random.one_of({1, 1, 2})}) / 30;
    const Tensor bias = randn({outputs});
    Tensor x = moveaxis(
        randn({random.one_of({1, 2}), random.one_of({6, 9}), random.one_of({7, 12, 17}), groups * inputs}), -1, 1);
    // Pixels of zeros are summed plainly.
    x = x * (rand({x.size(2), x.size(3)}) < static_cast<double>(random.one_of({2, 95, 100})) / 100);
    const Tensor addend = sin(nn::conv2d(x, weight, bias, options) * 9);
    const auto layer = [&](const Tensor& image, const Tensor& filters) {
      const DType dtype = image.dtype();
      return tanh(relu(nn::conv2d(image, filters, bias.astype(dtype), options) * 2 + addend));
    };
    const Tensor errors = abs(in_graph(x, weight, layer) - layer(x.astype(float64), weight.astype(float64)));
    ASSERT_LT(max(errors).item<double>(), 5e-5) << trial;
  }
}

}  // namespace
}  // namespace brim::testing
