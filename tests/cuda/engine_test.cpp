// Large, strided and awkward programs on cuda, against the CPU.

#include <brim/framework/util/check.h>

#include <cmath>
#include <random>
#include <thread>

#include "on_gpu.h"

namespace brim::testing {
namespace {

using detail::text;

class Engine : public OnGpu {
 protected:
  void expect_as_on_cpu(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
    expect_agrees(function(x.to("cuda")), function(x), to_string(x.dtype()));
  }

  /// In full, more than the 65,535 that some axes of a GPU's grid take.
  static int64_t long_axis() { return is_brief() ? 1001 : 70'001; }
  static std::vector<DType> dtypes_or(std::vector<DType> few) {
    return is_brief() ? std::move(few) : std::vector(all_dtypes.begin(), all_dtypes.end());
  }
};

Tensor edge_values() {
  return tensor({0.0,   -0.0,    0.5,  -1.0, 1.0,  2.5,  -3.0,  7.0,      127.0,     -128.0,
                 300.0, 65520.0, 1e-7, 3e9,  -3e9, 1e19, -1e30, HUGE_VAL, -HUGE_VAL, std::nan("")},
                float64);
}

TEST_F(Engine, CastsBetweenAllDtypes) {
  for (const DType from : dtypes_or({int64, float16, float32, complex128})) {
    const Tensor x = edge_values().astype(from);
    for (const DType to : all_dtypes) expect_same(x.to("cuda").astype(to), x.astype(to), text("{} to {}", from, to));
  }
}

TEST_F(Engine, DoesArithmeticOnEdgeValuesExactly) {
  for (const DType dtype : dtypes_or({int8, uint64, bfloat16, float32})) {
    if (dtype == bool_ || is_complex(dtype)) continue;
    const Tensor row = edge_values().astype(dtype);
    const Tensor column = reshape(row, {-1, 1});
    std::vector<std::string> ops{"add", "multiply", "floor_divide", "remainder", "maximum", "less_equal"};
    ops.emplace_back(is_integer(dtype) ? "power" : "divide");
    for (const std::string& op : ops) {
      expect_same(invoke(op, {row.to("cuda"), column.to("cuda")})[0], invoke(op, {row, column})[0],
                  text("{} in {}", op, dtype));
    }
  }
}

TEST_F(Engine, ReadsLargeStridedAndBroadcastInputs) {
  for (const DType dtype : dtypes_or({uint8, bfloat16, complex128})) {
    const Tensor x = randint(0, 9, {long_axis(), 5, 16}).astype(dtype);
    expect_as_on_cpu(x, [](const Tensor& t) { return flip(t, {0, 2}) * slice(t, 1, 2, 3) + 1; });
    expect_as_on_cpu(x, [](const Tensor& t) { return reshape(transpose(t, {2, 0, 1}), {-1}); });
    expect_as_on_cpu(x, [](const Tensor& t) { return slice(t, 2, 1, 9) * slice(t, 2, 0, 1); });
    expect_as_on_cpu(x, [](const Tensor& t) { return concatenate({slice(t, 2, 3, 5), t}, 2); });
    const Tensor strided = transpose(flip(slice(x, 0, 0, 99, 2), {1}), {1, 2, 0});
    expect_same(strided.to("cuda"), strided);
  }
}

TEST_F(Engine, RunsAPlanOnAnInputThatStartsAnywhere) {
  const Tensor x = randn({(1 << 20) + 4});
  const auto doubled = hybridize([](const Tensor& t) { return t + t; });
  for (const int start : {0, 1, 4}) {
    const auto part = [&](const Tensor& t) { return slice(t, 0, start, start + (1 << 20)); };
    expect_same(doubled(part(x.to("cuda"))), part(x) * 2);
  }
}

TEST_F(Engine, ReducesOverAnyAxes) {
  for (const DType dtype : {int32, float16, complex128}) {
    for (const Ints& shape : {Ints{long_axis(), 3, 8}, Ints{3, 5, long_axis()}, Ints{33, 6, 264}}) {
      // Small integers, whose sums are exact in any order.
      const Tensor x = randint(-4, 5, shape).astype(dtype);
      const Tensor moved = x.to("cuda");
      for (const Ints& axes : {Ints{0}, Ints{1}, Ints{2}, Ints{0, 1}, Ints{0, 2}, Ints{0, 1, 2}}) {
        const std::string label = text("{} {} over {}", dtype, shape, axes);
        expect_same(sum(moved, axes), sum(x, axes), label);
        if (dtype == float16) expect_same(max(flip(moved, {1}), axes), max(flip(x, {1}), axes), label);
      }
      if (dtype == int32) expect_same(argmin(moved, 0), argmin(x, 0));
    }
  }
  expect_as_on_cpu(zeros({0, 3}), [](const Tensor& t) { return prod(t, {0}); });
}

TEST_F(Engine, NormalizesAndAccumulatesLongAxes) {
  for (const DType dtype : {bfloat16, float32}) {
    const Tensor x = randn({4, 6, long_axis() - 1}, dtype);
    expect_as_on_cpu(x, [](const Tensor& t) { return log_softmax(t, 2); });
    expect_as_on_cpu(x, [](const Tensor& t) { return normalize(t, {0, 2}, 1e-5).output; });
  }
  expect_as_on_cpu(randint(-9, 9, {3, long_axis(), 2}), [](const Tensor& t) { return cumsum(t, 1); });
}

/// Each step combines earlier values, and keeps them of a moderate size.
Tensors random_program(unsigned seed, Tensors values) {
  std::mt19937 random(seed);
  for (int step = 0; step < 8; ++step) {
    const Tensor a = values[values.size() - 1 - random() % 2];
    const Tensor b = values[random() % values.size()];
    const auto axis = static_cast<int64_t>(random() % 3);
    const auto mode = static_cast<PadMode>(random() % 5);
    std::vector<PadWidths::Pair> shift(3, {0, 0});
    shift[axis] = {1, -1};
    const std::array<std::function<Tensor()>, 7> choices{
        [&] { return (a + b) / 2; },
        [&] { return sin(a) * b; },
        [&] { return tanh(a - b); },
        [&] { return a - mean(b, axis, true); },
        [&] { return flip(a, axis); },
        [&] { return softmax(a, axis) + b; },
        [&] { return pad(a, shift, {.mode = mode, .crop = true}); },
    };
    values.push_back(choices[random() % choices.size()]());
  }
  return {values.end() - 2, values.end()};
}

class RandomFusion : public OnGpu, public ::testing::WithParamInterface<unsigned> {};

TEST_P(RandomFusion, FollowsTheCpu) {
  const unsigned seed = GetParam();
  const int64_t length = 1 + 37 * seed;
  const Tensors inputs{randn({3, 8, length}), randn({8, length, 3}).transpose({2, 0, 1}), randn({1, 8, 1})};
  Tensors moved;
  for (const Tensor& input : inputs) moved.push_back(input.to("cuda"));
  // The gradient of a broadcast input is a long sum, whose rounding error would need a tolerance of its own.
  const auto results_of = [&](const Tensors& given, bool hybridized) {
    const TensorFunction function = [&](const Tensors& x) { return random_program(seed, {x[0], given[2], x[1]}); };
    return values_and_gradients(hybridized ? hybridize(function) : function, {given[0], given[1]});
  };
  const Tensors expected = results_of(inputs, false);
  for (const bool hybridized : {false, true}) {
    const Tensors results = results_of(moved, hybridized);
    for (size_t i = 0; i < results.size(); ++i) expect_agrees(results[i], expected[i]);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomFusion, ::testing::Range(0U, is_brief() ? 3U : 40U));

TEST_F(Engine, DrawsTheSameRandomNumbers) {
  for (const DType dtype : {float16, float32, float64}) {
    manual_seed(0x123456789abcdef);
    const Tensor expected = rand({1001, 3}, dtype);
    manual_seed(0x123456789abcdef);
    expect_same(rand({1001, 3}, dtype, "cuda"), expected);
  }
}

TEST_F(Engine, ReportsABadIndexAtTheNextWait) {
  const Tensor picked = take(ones({3}, float32, "cuda"), tensor({1, 7}).to("cuda"));
  EXPECT_TRUE(fails_with("index 7 is out of range for axis 0 of size 3", [] { cuda::synchronize(); }));
  expect_same(picked, tensor({1.0, 0.0}));
}

TEST_F(Engine, GivesNoKernelTheAddressOfANumberOnTheCpu) {
  std::optional<StandInOption> checking;
  if (StandIn::get() != nullptr) checking.emplace("memcheck");
  expect_as_on_cpu(randint(0, 4, {6}),
                   [](const Tensor& t) { return scatter_add(ones({4}, float32, t.device()), t, tensor(3.0), 0); });
  expect_as_on_cpu(randn({3, 4}), [](const Tensor& t) {
    return nn::scaled_dot_product_attention(t, t, t, {.attn_mask = tensor(true)});
  });
  cuda::synchronize();
}

TEST_F(Engine, WorksFromAnyThread) {
  const Tensor x = arange(1000, int64, "cuda");
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back([&, i] { EXPECT_EQ(sum(x * i).item().to<int64_t>(), 499'500 * i); });
}

TEST_F(Engine, SurvivesRunningOutOfMemory) {
  EXPECT_THROW(zeros({int64_t{1} << 39}, uint8, "cuda"), MemoryError);
  empty_cache();
  expect_same(sum(ones({5}, float32, "cuda")), tensor(5.0));
}

TEST_F(Engine, SumsAccuratelyAndRepeatably) {
  const Tensor x = rand({is_brief() ? 200'003 : 20'000'003}, float32, "cuda");
  const Tensor first = sum(x);
  EXPECT_TRUE(close(first, sum(x.to("cpu").astype(float64)), 1e-6));
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(same(sum(x), first));
}

TEST_F(Engine, IndexesPastFourBillionElements) {
  if (is_brief()) GTEST_SKIP() << "this takes 9 GB";
  const int64_t rows = (int64_t{1} << 22) + 3;
  const Tensor x = reshape(arange(rows, uint8, "cuda"), {rows, 1}) + ones({1024}, uint8, "cuda");
  EXPECT_TRUE(same(slice(x, 0, rows - 1, rows), full({1, 1024}, 3, uint8)));
  const int64_t column_sum = (rows / 256) * (255 * 256 / 2) + 1 + 2 + 3;
  EXPECT_EQ(sum(x).item().to<int64_t>(), column_sum * 1024);
  const Tensor padded = pad(x, {{0, 1}, {2, 1}}, {.mode = PadMode::reflect});
  EXPECT_TRUE(same(slice(padded, 0, rows, rows + 1), full({1, 1027}, 2, uint8)));
  EXPECT_EQ(sum(padded).item().to<int64_t>(), (column_sum + 2) * 1027);
}

}  // namespace
}  // namespace brim::testing
