// Products of 8-bit codes less their zero points. Their sums are whole numbers, so a plan must give them exactly.

#include <cmath>
#include <random>

#include "brim/backends/cpu/matmul/panel.h"
#include "ops/instruction_sets.h"

namespace brim::testing {
namespace {

class RandomLayer {
 public:
  explicit RandomLayer(int seed) : random_(seed) {
    manual_seed(seed);
    const int64_t channels = pick({1, 3, 4, 20, 64, 130, 520});
    Ints image{pick({1, 2, 7}), channels};
    Ints filters{pick({1, 5, 16, 70, 128}), channels};
    for (int axis = 0; axis < axes_; ++axis) {
      image.push_back(pick({5, 9, 14}));
      filters.push_back(pick({1, 3}));
    }
    weight_ = codes(filters, int8);
    bias_ = randint(-99, 99, {filters[0]}).astype(float32);
    inputs = {codes(image, dtype_), pick({0, 1}) == 0 ? zeros({}, dtype_) : codes({}, dtype_)};
    inputs.push_back(codes(sums(inputs, float64).sizes(), pick({int8, uint8})));
  }

  /// In float64 it is the reference.
  Tensor operator()(const Tensors& x, DType dtype) const {
    Tensor y = sums(x, dtype).astype(float32);
    if (ending_ == 0) return y;
    y = clip(round(relu(y) / 1024), 0, 255);
    if (ending_ == 2) y = clip(y + x[2].astype(float32), -128, 127);
    return y.astype(ending_ == 2 ? int8 : uint8);
  }

  Tensors inputs;

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  /// The extremes are frequent.
  static Tensor codes(const Ints& sizes, DType dtype) {
    return (clip(randint(-50, 305, sizes), 0, 255) - (dtype == int8 ? 128 : 0)).astype(dtype);
  }

  Tensor sums(const Tensors& x, DType dtype) const {
    const Tensor given = is_padded_ && axes_ == 2 ? pad(x[0], {{0, 0}, {0, 0}, {1, 0}, {2, 1}}) : x[0];
    const Tensor centred = given.astype(dtype) - x[1].astype(dtype);
    const Tensor weight = weight_.astype(dtype);
    if (axes_ == 0) return nn::linear(centred, weight, bias_.astype(dtype));
    return (axes_ == 1 ? nn::conv1d : nn::conv2d)(centred, weight, bias_.astype(dtype),
                                                  {.stride = stride_, .padding = padding_, .dilation = dilation_});
  }

  std::mt19937 random_;
  int axes_ = pick({0, 1, 2, 2});
  DType dtype_ = pick({int8, uint8});
  int64_t stride_ = pick({1, 1, 2});
  int64_t padding_ = pick({0, 1, 2});
  int64_t dilation_ = pick({1, 1, 2});
  bool is_padded_ = pick({false, false, true});
  int ending_ = pick({0, 1, 2});
  Tensor weight_, bias_;
};

TEST(IntegerProducts, AreExact) {
  if (detail::cpu::panel_kernels().multiply_quads == nullptr) GTEST_SKIP() << "there is no VNNI";
  for (int seed = 0; seed < 200; ++seed) {
    const RandomLayer layer(seed);
    const auto graph = hybridize([&](const Tensors& x) { return Tensors{layer(x, float32)}; });
    ASSERT_TRUE(same(graph(layer.inputs)[0], layer(layer.inputs, float64))) << "seed " << seed;
  }
}

TEST(IntegerProducts, SaturateAsEagerCodeDoes) {
  const Tensor weight = ones({4, 8}, int8);
  const Tensor scales = tensor({0.0F, -0.1F, 0.3F, 31.9F, 1e30F, -1e30F, INFINITY, NAN});
  const auto layer = [&](const Tensor& x) {
    return clip(matmul(x.astype(float32), weight.astype(float32)) * scales, 0, 255).astype(uint8);
  };
  const Tensor x = tensor({{2, 2, 2, 2}, {0, 0, 0, 0}}, uint8);
  const Tensor expected = tensor({{0, 0, 2, 255, 255, 0, 255, 0}, {0, 0, 0, 0, 0, 0, 0, 0}}, uint8);
  EXPECT_TRUE(same(layer(x), expected));
  for_each_instruction_set([&] { EXPECT_TRUE(same(hybridize(layer)(x), expected)); });
}

TEST(IntegerProducts, DoNotRoundAwayTheZeroPoint) {
  const Tensor weight = full({20000, 16}, 127, int8);
  const auto product = [&](const Tensor& x, const Tensor& zero) {
    return matmul(x.astype(float32) - zero.astype(float32), weight.astype(float32));
  };
  Tensor x = full({2, 20000}, 253, uint8);
  x[0][0] = 254;
  for_each_instruction_set([&] {
    EXPECT_TRUE(same(hybridize(product)(x, full({}, 253, uint8)), tensor({{127}, {0}}, float32) * ones({16})));
  });
}

}  // namespace
}  // namespace brim::testing
