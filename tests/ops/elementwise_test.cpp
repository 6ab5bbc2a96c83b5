#include <cmath>
#include <limits>

#include "instruction_sets.h"

namespace brim::testing {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

TEST(Elementwise, MatchesTheCLibraryOverTheWholeRange) {
  std::vector<float> inputs{0, 1, -1, 0.5, 1.5, 2.5, 88.5, 89, -87, -104, 1e-40F};
  for (const double special : {inf, -inf, not_a_number}) inputs.push_back(static_cast<float>(special));
  for (int step = -600; step < 600; ++step)
    inputs.push_back((step % 2 == 0 ? 1.F : -1.F) * std::pow(1.15F, float(step)));
  using Reference = double (*)(double);
  const std::vector<std::pair<std::string, Reference>> functions{
      {"exp", std::exp},
      {"expm1", std::expm1},
      {"log", std::log},
      {"log1p", std::log1p},
      {"sin", std::sin},
      {"cos", std::cos},
      {"tan", std::tan},
      {"tanh", std::tanh},
      {"sinh", std::sinh},
      {"cosh", std::cosh},
      {"sqrt", std::sqrt},
      {"erf", std::erf},
      {"arcsin", std::asin},
      {"arccos", std::acos},
      {"arctan", std::atan},
      {"abs", std::fabs},
      {"floor", std::floor},
      {"ceil", std::ceil},
      {"trunc", std::trunc},
      {"round", std::nearbyint},
      {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
      {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"relu", [](double x) { return x <= 0 ? 0 : x; }}};
  for_each_instruction_set([&] {
    for (const auto& [name, reference] : functions) {
      const auto results = invoke(name, {tensor(inputs)})[0].to_vector<float>();
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto expected = static_cast<float>(reference(inputs[i]));
        ASSERT_TRUE(results[i] == expected || (std::isnan(expected) && std::isnan(results[i])) ||
                    std::abs(results[i] - expected) <= 1e-6 * std::abs(expected) + 2e-38)
            << name << "(" << inputs[i] << ") = " << results[i] << ", expected " << expected;
      }
    }
  });
}

TEST(Elementwise, ExpAndErfAreCloseEverywhere) {
  const Tensor x = linspace(-1, 1, 100'003);
  for_each_instruction_set([&] {
    const Tensor wide = x * 87;
    EXPECT_LE(max(abs(exp(wide) / exp(wide.astype(float64)) - 1)).item<double>(), 2e-7);
    const Tensor narrow = x * 4.5 + 1e-6;
    EXPECT_LE(max(abs(erf(narrow) / erf(narrow.astype(float64)) - 1)).item<double>(), 2e-7);
    const Tensor tail = x + 3;
    EXPECT_LE(max(abs(erf(tail) - erf(tail.astype(float64)))).item<double>(), 4e-8);
    EXPECT_EQ(max(abs(erf(narrow))).item<float>(), 1);
    EXPECT_TRUE(close(exp(full({40}, -100.0)).astype(float64) / std::exp(-100.0), ones({40}), 0.02));  // subnormal
  });
}

TEST(Elementwise, RaisesToOneExponentAsToMany) {
  const Tensor x = concatenate({randn({100}), tensor({0.0, inf, -inf, not_a_number})});
  for (const double exponent : {0.0, 2.0, 3.0, -1.0, 2.5}) {
    const Tensor raised = power(x, tensor(exponent));
    EXPECT_TRUE(same(raised, power(x, full({104}, exponent))));
    EXPECT_TRUE(close(raised, power(x.astype(float64), exponent), 2e-7));
  }
}

TEST(Elementwise, ClipGivesAnElementOnItsBoundAllTheGradient) {
  const Parameter x(tensor({-2.0, -1.0, 0.0, 1.0, 2.0, 3.0}));
  const Parameter low(tensor(-1.0));
  const Parameter high(tensor(1.0));
  const Tensors grads = grad({sum(clip(x, low, high))}, {x, low, high});
  EXPECT_TRUE(same(grads[0], tensor({0.0, 1.0, 1.0, 1.0, 0.0, 0.0})));
  EXPECT_TRUE(same(stack({grads[1], grads[2]}), tensor({1.0, 2.0})));
}

TEST(Elementwise, ReducesRowsOfAnyLength) {
  for_each_instruction_set([&] {
    for (const int64_t columns : {15, 16, 17, 32, 197, 1024, 1030}) {
      const Tensor x = reshape(arange(7 * columns) * 37 % 101 - 200, {7, columns});
      EXPECT_TRUE(same(sum(x.astype(float32), 1), sum(x, 1).astype(float32)));
      EXPECT_TRUE(same(max(x.astype(float32), 1), max(x, 1).astype(float32)));
      const Tensor one_in_each = where(eye(columns) == 1, not_a_number, 0);
      EXPECT_TRUE(all(isnan(max(one_in_each, 1))).item<bool>());
    }
  });
}

TEST(Elementwise, CastsHalfTypesAsTheirElementsDo) {
  const Tensor x = concatenate({randn({999}) * exp(randn({999}) * 6), tensor({inf, -inf, not_a_number, 65520.0})});
  const auto floats = x.to_vector<float>();
  for_each_instruction_set([&] {
    std::vector<float> halves;
    std::vector<float> brains;
    for (const float value : floats) {
      halves.push_back(Float16(value));
      brains.push_back(BFloat16(value));
    }
    EXPECT_TRUE(same(x.astype(float16).astype(float32), tensor(halves)));
    EXPECT_TRUE(same(x.astype(bfloat16).astype(float32), tensor(brains)));
  });
}

TEST(Elementwise, PromotesAsPyTorchDoes) {
  const auto of = [](DType dtype) { return ones({2}, dtype); };
  EXPECT_EQ((of(uint8) / 255).dtype(), float32);
  EXPECT_EQ((of(int64) * of(float32)).dtype(), float32);
  EXPECT_EQ((of(float16) + of(bfloat16)).dtype(), float32);
  EXPECT_EQ((of(uint8) + of(int8)).dtype(), int16);
  EXPECT_EQ((of(uint8) + 1).dtype(), uint8);
  EXPECT_EQ((of(bool_) + 1).dtype(), int64);
  EXPECT_EQ((of(int32) * 0.5).dtype(), float32);
  EXPECT_EQ((of(float16) * 0.5).dtype(), float16);
  EXPECT_EQ((ones({}, float16) * 0.5).dtype(), float16);
  EXPECT_EQ((of(float32) * ones({}, float64)).dtype(), float32);
  EXPECT_EQ((of(float64) * std::complex(0.F, 1.F)).dtype(), complex128);
  EXPECT_EQ(where(of(bool_), 1, 0.5).dtype(), float32);
  EXPECT_TRUE(same(full({1}, 0.001, float16) * 100000, full({1}, 100.0625, float16)));
  EXPECT_TRUE(same(ones({1}, float64) * 0.1, full({1}, 0.1, float64)));
  EXPECT_TRUE(fails_with("300 is out of range for uint8", [&] { of(uint8) + 300; }));
  EXPECT_TRUE(same((of(uint8) < 300) & (of(uint8) > -1), of(bool_)));
}

TEST(Elementwise, DividesAsNumPyDoes) {
  const Tensor a = tensor({7, -7, 7, -7, 7, INT64_MIN});
  const Tensor b = tensor({2, 2, -2, -2, 0, -1});
  EXPECT_TRUE(same(floor_divide(a, b), tensor({3, -4, -4, 3, 0, INT64_MIN})));
  EXPECT_TRUE(same(a % b, tensor({1, 1, -1, -1, 0, 0})));
  EXPECT_TRUE(same(floor_divide(tensor({7.5, -7.5}), 2), tensor({3.0, -4.0})));
  EXPECT_TRUE(same(tensor({7.5, -7.5}) % 2, tensor({1.5, 0.5})));
  EXPECT_TRUE(same(power(tensor({3, -1, 2, 0}), tensor({4, -3, -1, 0})), tensor({81, -1, 0, 1})));
  EXPECT_TRUE(same(tensor({127}, int8) + 1, tensor({-128}, int8)));
}

TEST(Elementwise, SpreadsNaNAndSelects) {
  const Tensor x = tensor({not_a_number, 1.0, -inf});
  EXPECT_TRUE(same(maximum(x, 0), tensor({not_a_number, 1.0, 0.0})));
  EXPECT_TRUE(same(minimum(0, x), tensor({not_a_number, 0.0, -inf})));
  EXPECT_TRUE(same(clip(x, -2, 0.5), tensor({not_a_number, 0.5, -2.0})));
  EXPECT_TRUE(same(isfinite(x), tensor({false, true, false})));
  EXPECT_TRUE(same(where(x >= 1, x, 7), tensor({7.0, 1.0, 7.0})));
  EXPECT_TRUE(same(x.astype(int32), tensor({0, 1, INT32_MIN}, int32)));
  EXPECT_TRUE(same(~tensor({5}, uint8), tensor({250}, uint8)));
}

TEST(Values, UpdatesReachOneHandleOnly) {
  Tensor x = tensor({{1, 2}, {3, 4}});
  const Tensor copy = x;
  const Tensor row = copy[1];
  x += 10;
  x[0] = tensor({5, 6});
  x[1][-1] *= 2;
  EXPECT_TRUE(same(x, tensor({{5, 6}, {13, 28}})));
  EXPECT_TRUE(same(copy, tensor({{1, 2}, {3, 4}})));
  EXPECT_TRUE(same(row, tensor({3, 4})));
  x[0] = x[1];
  x += x.transpose();
  EXPECT_TRUE(same(x, tensor({{26, 41}, {41, 56}})));
  EXPECT_TRUE(fails_with("cannot replace int64", [&] { x /= 2; }));
  EXPECT_TRUE(fails_with("cannot replace one of shape (2, 2)", [&] { x += ones({3, 2, 2}, int64); }));
  EXPECT_TRUE(fails_with("index 2 is out of range", [&] { x[2] = 0; }));
}

TEST(Values, UpdatesReuseABufferThatNothingElseHolds) {
  Tensor x = zeros({100, 2});
  const void* buffer = x.data();
  x += 1;
  x[3] = 2;
  EXPECT_EQ(x.data(), buffer);
  EXPECT_EQ(x.sum().item<float>(), 202);
}

TEST(Values, CellsAreSharedAndSnapshotsAreNot) {
  Buffer cell(tensor({1.0, 2.0}));
  const Tensor handle = cell;
  const Tensor before = cell.value();
  cell -= 1;
  EXPECT_TRUE(same(handle, tensor({0.0, 1.0})));
  EXPECT_TRUE(same(before, tensor({1.0, 2.0})));
  handle.assign(7);
  EXPECT_TRUE(same(cell, tensor({7.0, 7.0})));
  EXPECT_EQ(cell.version(), 2);
  EXPECT_TRUE(fails_with("does not broadcast to the cell's shape", [&] { cell.assign(ones({3})); }));
  EXPECT_TRUE(fails_with("only a cell", [&] { before.assign(0); }));
}

TEST(Random, RepeatsWithItsSeedAndHasTheRightMoments) {
  manual_seed(5);
  const Tensor first = rand({100001});
  EXPECT_FALSE(array_equal(first, rand({100001})));
  manual_seed(5);
  EXPECT_TRUE(same(rand({100001}), first));
  // Five standard errors each.
  EXPECT_NEAR(first.mean().item<double>(), 0.5, 0.0046);
  const Tensor normal = randn({100000});
  EXPECT_NEAR(normal.mean().item<double>(), 0, 0.016);
  EXPECT_NEAR(var(normal).item<double>(), 1, 0.023);
  EXPECT_LT(rand({10000}, bfloat16).max().item<double>(), 1);
  const Tensor dice = randint(1, 7, {1000});
  EXPECT_TRUE(same(stack({dice.min(), dice.max()}), tensor({1, 6})));
  auto order = randperm(50).to_vector<int64_t>();
  EXPECT_FALSE(std::is_sorted(order.begin(), order.end()));
  std::sort(order.begin(), order.end());
  EXPECT_TRUE(same(tensor(order), arange(50)));
}

}  // namespace
}  // namespace brim::testing
