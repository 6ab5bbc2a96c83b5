// The statistics, ramps and functions. The values are worked out by hand or by sorting.

#include <algorithm>
#include <cmath>

#include "ops/variations.h"

namespace brim::testing {
namespace {

using Complex = std::complex<double>;

constexpr int64_t largest = std::numeric_limits<int64_t>::max();
constexpr std::array statistics{PadMode::maximum, PadMode::minimum, PadMode::mean, PadMode::median};

Scalar statistic(PadMode mode, const Tensor& x) { return slice(pad(x, {1, 0}, {.mode = mode}), 0, 0, 1).item(); }

Tensor pad_gradient(const Tensor& x, const PadWidths& widths, const PadOptions& options, const Tensor& incoming) {
  const Tensor leaf = x.detach().requires_grad_();
  return grad({pad(leaf, widths, options)}, {leaf}, {incoming})[0];
}

TEST(ComputedModes, EveryModeInEveryDtype) {
  for (const DType dtype : all_dtypes) {
    const auto pads_to = [&](PadMode mode, int before, int after, int outer_before, int outer_after) {
      EXPECT_TRUE(same(pad(tensor({2, 16, 6}, dtype), 2, {.mode = mode}),
                       tensor({outer_before, before, 2, 16, 6, after, outer_after}).astype(dtype)))
          << to_string(mode);
    };
    pads_to(PadMode::maximum, 16, 16, 16, 16);
    pads_to(PadMode::minimum, 2, 2, 2, 2);
    pads_to(PadMode::mean, 8, 8, 8, 8);
    pads_to(PadMode::median, 6, 6, 6, 6);
    pads_to(PadMode::linear_ramp, 1, 3, 0, 0);
    pads_to(PadMode::empty, 0, 0, 0, 0);
  }
}

TEST(ComputedModes, ALaterAxisSeesWhatEarlierOnesAdded) {
  const Tensor x = tensor({{1, 8, 3}, {7, 2, 9}, {5, 6, 4}});
  // The corner is the median of the medians 5, 6 and 4, and not of a row or a column of the input.
  EXPECT_TRUE(same(pad(x, {1, 0}, {.mode = PadMode::median}),
                   tensor({{5, 5, 6, 4}, {3, 1, 8, 3}, {7, 7, 2, 9}, {5, 5, 6, 4}})));
  EXPECT_TRUE(same(pad(x, {{0, 1}, {1, 1}}, {.mode = PadMode::maximum, .stat_length = {{1, 2}, {1, 2}}}),
                   tensor({{1, 1, 8, 3, 8}, {7, 7, 2, 9, 9}, {5, 5, 6, 4, 6}, {7, 7, 6, 9, 9}})));
}

TEST(ComputedModes, IntegerStatisticsAreExactAndRoundTiesToEven) {
  for (const PadMode mode : {PadMode::mean, PadMode::median}) {
    EXPECT_EQ(statistic(mode, tensor({1, 2}, int8)), Scalar(2));
    EXPECT_EQ(statistic(mode, tensor({2, 3}, int8)), Scalar(2));
    EXPECT_EQ(statistic(mode, tensor({-1, -2}, int8)), Scalar(-2));
    EXPECT_EQ(statistic(mode, tensor({255, 253}, uint8)), Scalar(254));
    EXPECT_EQ(statistic(mode, tensor({largest, largest - 1})), Scalar(largest - 1));
    EXPECT_EQ(statistic(mode, tensor({-largest, -largest - 1, 2 - largest, -largest})), Scalar(-largest));
    EXPECT_EQ(statistic(mode, tensor({~uint64_t{0}, ~uint64_t{4}}, uint64)), Scalar(~uint64_t{2}));
  }
}

TEST(ComputedModes, IntegerRampsAreExactAndRoundDown) {
  const auto ramp = [](const Tensor& edge, int width, const Scalar& end) {
    return pad(edge, {width, 0}, {.mode = PadMode::linear_ramp, .end_values = end});
  };
  EXPECT_TRUE(same(ramp(tensor({-5}), 3, 0), tensor({0, -2, -4, -5})));
  EXPECT_TRUE(same(ramp(tensor({0}, uint8), 4, 255), tensor({255, 191, 127, 63, 0}, uint8)));
  EXPECT_TRUE(same(ramp(tensor({0}), 5, 7.5), tensor({7, 6, 4, 3, 1, 0})));
  EXPECT_TRUE(same(ramp(tensor({largest}), 3, -largest), tensor({-largest, -largest / 3 - 1, largest / 3, largest})));
}

TEST(ComputedModes, NanSpreadsAndComplexNumbersOrderByTheirParts) {
  for (const PadMode mode : statistics) {
    for (const double nan : {NAN, -NAN}) EXPECT_TRUE(std::isnan(statistic(mode, tensor({1.0, nan, 3.0})).to<double>()));
  }
  const Tensor z = tensor({Complex(1, 5), Complex(2, -1), Complex(1, 4), Complex(2, -3), Complex(1, 9)});
  EXPECT_EQ(statistic(PadMode::maximum, z), Scalar(Complex(2, -1)));
  EXPECT_EQ(statistic(PadMode::minimum, z), Scalar(Complex(1, 4)));
  EXPECT_EQ(statistic(PadMode::median, z), Scalar(Complex(1, 9)));
  EXPECT_TRUE(same(pad(ones({1}), {0, 1}, {.mode = PadMode::median, .stat_length = 0}), tensor({1.0F, NAN})));
}

TEST(ComputedModes, MedianMatchesSorting) {
  manual_seed(1);
  for (const int length : {9, 10, 33, 100, 1001, 20000}) {
    for (const Tensor& x : {randn({length}, float64), randn({length}), exp(20 * randn({length})),
                            randint(-2, 2, {length}).astype(float32), arange(-length, length, 2, float64)}) {
      std::vector<double> sorted = x.to_vector<double>();
      std::sort(sorted.begin(), sorted.end());
      const double median = (sorted[(length - 1) / 2] + sorted[length / 2]) / 2;
      EXPECT_EQ(statistic(PadMode::median, x), tensor(median, x.dtype()).item()) << length;
    }
  }
}

TEST(ComputedModes, ALargeInputPadsAsOneAxisAfterAnother) {
  const Tensor x = randn({1, 1100, 31, 64});
  for (const PadMode mode : {PadMode::minimum, PadMode::mean}) {
    const PadOptions options{.mode = mode};
    for (const int outer : {0, 1}) {
      const Tensor first = pad(x, {{0, 0}, {outer, 0}, {0, 0}, {0, 0}}, options);
      const Tensor second = pad(first, {{0, 0}, {0, 0}, {0, 1}, {0, 0}}, options);
      const auto at_once = [&] { return pad(x, {{0, 0}, {outer, 0}, {0, 1}, {2, 1}}, options); };
      const Tensor y = on_threads(3, at_once);
      EXPECT_TRUE(close(y, pad(second, {{0, 0}, {0, 0}, {0, 0}, {2, 1}}, options), 1e-6));
      EXPECT_TRUE(same(y, on_threads(1, at_once)));
    }
  }
}

TEST(ComputedModes, AWholeAxisGivesWhatItsLengthAsAnOptionDoes) {
  std::mt19937 random(1);
  for (const Ints& shape : {Ints{1200001}, Ints{1031, 1050}, Ints{1, 3001, 400}, Ints{2, 700, 800}}) {
    for (const DType dtype : {uint8, bfloat16, float32}) {
      // Large values are rare, so that lines differ in their maxima.
      const Tensor x = with_random_layout((5 * square(randn(shape))).astype(dtype), random);
      const PadMode mode = dtype == float32 ? PadMode::mean : PadMode::maximum;
      EXPECT_TRUE(close(pad(x, {1, 2}, {.mode = mode}), pad(x, {1, 2}, {.mode = mode, .stat_length = 1 << 30}), 1e-6));
    }
  }
}

TEST(ComputedModes, TiesShareTheGradient) {
  const Tensor incoming = tensor({12., 0., 0., 0., 0.});
  EXPECT_TRUE(same(pad_gradient(tensor({3., 1., 3., 3.}), {1, 0}, {.mode = PadMode::maximum}, incoming),
                   tensor({4., 0., 4., 4.})));
  EXPECT_TRUE(same(pad_gradient(tensor({1., 2., 1., 7.}), {1, 0}, {.mode = PadMode::median}, incoming),
                   tensor({3., 6., 3., 0.})));
  // The corner shares between two columns, and the first of them between two rows.
  EXPECT_TRUE(same(pad_gradient(tensor({{0., 0.}, {0., 1.}}), {1, 0}, {.mode = PadMode::minimum},
                                tensor({{8., 0., 0.}, {0., 0., 0.}, {0., 0., 0.}})),
                   tensor({{2., 4.}, {2., 0.}})));
}

TEST(ComputedModes, HalfGradientsAddUpInFloat32) {
  for (const PadMode mode : statistics) {
    EXPECT_TRUE(same(pad_gradient(ones({1}, bfloat16), {1000, 0}, {.mode = mode}, ones({1001}, bfloat16)),
                     full({1}, 1000, bfloat16)));
  }
}

TEST(ComputedModes, OneGraphDifferentiatesEverySizeAndWidth) {
  for (const PadMode mode : {PadMode::maximum, PadMode::mean, PadMode::median, PadMode::linear_ramp}) {
    const PadOptions options{.mode = mode, .crop = true};
    const Graph graph;
    const Tensor x = graph.input("x", {any_size, any_size}, float64);
    const Tensor y = pad(x, graph.input("widths", {2, 2}, int64), options);
    const Tensor gradient = graph.gradients(y, {x}, graph.input("incoming", {any_size, any_size}, float64))[0];
    for (const auto& [input, widths] : {std::pair{randn({3, 4}, float64), tensor({{2, 0}, {-1, 3}})},
                                        std::pair{randn({0, 2}, float64), tensor({{0, 0}, {1, 1}})}}) {
      const Tensor incoming = randn(pad(input, widths, options).shape(), float64);
      const Tensors results =
          Executor(graph).run({{"x", input}, {"widths", widths}, {"incoming", incoming}}, {gradient});
      EXPECT_TRUE(close(results[0], pad_gradient(input, widths, options, incoming), 1e-14)) << to_string(mode);
    }
  }
}

void mark_ends(Tensor& line, int64_t before, int64_t after, int axis) {
  if (before > 0) line[0] = sum(line);
  if (after > 0) line[-1] = -1 - axis;
}

TEST(FunctionMode, EditsEachLineOfEachAxisInTurn) {
  const Tensor x = tensor({{1, 2}, {3, 4}});
  EXPECT_TRUE(same(pad(x, {{1, 0}, {1, 2}}, {.function = mark_ends}),
                   tensor({{10, 4, 6, 0, -2}, {3, 1, 2, 0, -2}, {7, 3, 4, 0, -2}})));
  EXPECT_TRUE(same(pad(tensor({1, 2}), {1, -1}, {.crop = true, .function = mark_ends}), tensor({3, 1})));
  EXPECT_TRUE(same(pad(x, 0, {.function = [](Tensor& line, auto...) { line *= 2; }}), x * 4));
  EXPECT_TRUE(same(x, tensor({{1, 2}, {3, 4}})));
}

TEST(FunctionMode, RefusesWhatItCannotDo) {
  const TensorFunction marked = [](const Tensors& x) { return Tensors{pad(x[0], 1, {.function = mark_ends})}; };
  EXPECT_TRUE(fails_with("cannot be traced", [&] { hybridize(marked)({ones({2})}); }));
  EXPECT_TRUE(fails_with("has no gradient", [&] { marked({ones({2}).requires_grad_()}); }));
  EXPECT_TRUE(
      fails_with("one or the other", [] { pad(ones({2}), 1, {.mode = PadMode::edge, .function = mark_ends}); }));
  EXPECT_TRUE(fails_with("is negative", [] { pad(ones({2}), {-1, 1}, {.function = mark_ends}); }));
  EXPECT_TRUE(fails_with("changed the shape",
                         [] { pad(ones({2}), 1, {.function = [](Tensor& line, auto...) { line = ones({3}); }}); }));
}

}  // namespace
}  // namespace brim::testing
