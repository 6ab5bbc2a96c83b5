#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>

#include <cmath>

#include "variations.h"

namespace brim::testing {
namespace {

using enum PadMode;

constexpr std::array modes{constant, edge, reflect, symmetric, wrap};

Tensor pad_gradient(const Tensor& x, const PadWidths& widths, const PadOptions& options, const Tensor& incoming) {
  const Tensor leaf = x.detach().requires_grad_();
  return grad({pad(leaf, widths, options)}, {leaf}, {incoming})[0];
}

/// An element of the endless extension of `line`, found by stepping back over one edge at a time.
double extended(const std::vector<double>& line, int64_t i, const PadOptions& options, double before, double after) {
  const int64_t last = std::ssize(line) - 1;
  if (i >= 0 && i <= last) return line[i];
  if (options.mode == constant) return i < 0 ? before : after;
  const int64_t end = i < 0 ? 0 : last;
  const int64_t inward = i < 0 ? 1 : -1;
  if (options.mode == edge || last == 0) return line[end];
  if (options.mode == wrap) return extended(line, i + inward * (last + 1), options, before, after);
  const double mirrored = extended(line, 2 * end - i - (options.mode == symmetric ? inward : 0), options, 0, 0);
  return options.reflect_type == ReflectType::odd ? 2 * line[end] - mirrored : mirrored;
}

/// One axis after another, one element at a time.
Tensor naive_pad(const Tensor& x, const std::vector<PadWidths::Pair>& widths, const PadOptions& options) {
  std::vector<double> data = x.to_vector<double>();
  Ints sizes = x.sizes();
  const std::vector<Scalar>& constants = options.constant_values.values();
  const auto constant_at = [&](size_t side) { return constants.empty() ? 0 : constants[side].to<double>(); };
  int64_t outer = 1;
  for (size_t axis = 0; axis < sizes.size(); outer *= sizes[axis++]) {
    const int64_t size = std::exchange(sizes[axis], sizes[axis] + widths[axis].before + widths[axis].after);
    const int64_t inner = detail::element_count("test", Ints(sizes.begin() + axis + 1, sizes.end()));
    std::vector<double> padded(outer * sizes[axis] * inner);
    std::vector<double> line(size);
    for (int64_t k = 0; k < outer * inner; ++k) {
      for (int64_t i = 0; i < size; ++i) line[i] = data[(k / inner * size + i) * inner + k % inner];
      for (int64_t i = 0; i < sizes[axis]; ++i) {
        padded[(k / inner * sizes[axis] + i) * inner + k % inner] =
            extended(line, i - widths[axis].before, options, constant_at(2 * axis), constant_at(2 * axis + 1));
      }
    }
    data = padded;
  }
  return reshape(tensor(data), sizes);
}

struct RandomPad {
  Shape shape;
  std::vector<PadWidths::Pair> widths;
  PadOptions options{.crop = true};

  explicit RandomPad(std::mt19937& random) {
    const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
    std::vector<PerSide<Scalar>::Pair> constants;
    for (int rank = between(1, 4); rank > 0; --rank) {
      const int size = between(1, 4);
      const int before = between(-5, 7);
      const bool is_padded = between(0, 2) > 0;
      shape.push_back(size);
      widths.emplace_back(is_padded ? before : 0, is_padded ? between(std::max(-5, -size - before), 7) : 0);
      constants.emplace_back(between(10, 99), between(10, 99));
    }
    options.mode = modes[between(0, 4)];
    if (options.mode == constant) options.constant_values = constants;
    if ((options.mode == reflect || options.mode == symmetric) && between(0, 1) == 1) {
      options.reflect_type = ReflectType::odd;
    }
  }
};

TEST(Pad, EveryModeInEveryDtype) {
  const Tensor expected = tensor({{0, 0, 1, 2, 3, 0, 0},
                                  {1, 1, 1, 2, 3, 3, 3},
                                  {3, 2, 1, 2, 3, 2, 1},
                                  {2, 1, 1, 2, 3, 3, 2},
                                  {2, 3, 1, 2, 3, 1, 2}});
  for (const DType dtype : all_dtypes) {
    for (size_t i = 0; i < modes.size(); ++i) {
      EXPECT_TRUE(same(pad(tensor({1, 2, 3}, dtype), 2, {.mode = modes[i]}), expected[i].astype(dtype)));
    }
  }
}

TEST(Pad, MatchesANaiveReferenceInAnyLayout) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 600; ++trial) {
    const RandomPad call(random);
    const DType dtype = std::array{int8, int16, int64, float32, float64, complex128}[trial % 6];
    const Tensor x = randint(-9, 10, call.shape);
    ASSERT_TRUE(same(pad(with_random_layout(x.astype(dtype), random), call.widths, call.options),
                     naive_pad(x, call.widths, call.options).astype(int64).astype(dtype)))
        << "trial " << trial;
  }
}

TEST(Pad, GradientIsTheAdjoint) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    RandomPad call(random);
    call.options.constant_values = PadOptions{}.constant_values;
    // Whole numbers make both inner products exact.
    const Tensor x = randint(-99, 99, call.shape).astype(float64);
    const Tensor y = naive_pad(x, call.widths, call.options);
    const Tensor incoming = with_random_layout(randint(-99, 99, y.shape()).astype(float64), random);
    ASSERT_TRUE(same(sum(pad_gradient(x, call.widths, call.options, incoming) * x), sum(y * incoming))) << trial;
  }
}

TEST(Pad, GradientValues) {
  EXPECT_TRUE(same(pad_gradient(ones({3}), 2, {.mode = reflect}, arange(1, 8, 1, float32)), tensor({10., 12., 6.})));
  EXPECT_TRUE(same(pad_gradient(ones({1}, bfloat16), {1000, 0}, {.mode = edge}, ones({1001}, bfloat16)),
                   full({1}, 1000, bfloat16)));
}

TEST(Pad, OddReflectionMatchesNumPy) {
  const PadOptions odd{.mode = reflect, .reflect_type = ReflectType::odd};
  EXPECT_TRUE(same(pad(tensor({1, 2, 4}), {7, 8}, odd),
                   tensor({-10, -8, -6, -5, -4, -2, 0, 1, 2, 4, 6, 7, 8, 10, 12, 13, 14, 16})));
  EXPECT_TRUE(same(pad(tensor({1, 2, 4}), {7, 8}, {.mode = symmetric, .reflect_type = ReflectType::odd}),
                   tensor({-5, -5, -4, -2, -2, 0, 1, 1, 2, 4, 4, 6, 7, 7, 8, 10, 10, 12})));
  EXPECT_TRUE(same(pad(tensor({1, 200}, uint8), 2, odd), tensor({115, 58, 1, 200, 143, 86}, uint8)));
  EXPECT_TRUE(same(pad(tensor({0, 0, 1, 0, 0, 1}, bool_), {7, 2}, odd),
                   tensor({1, 1, 1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1, 1, 1}, bool_)));
}

TEST(Pad, OddReflectionKeepsTheSignOfZero) {
  const Tensor x = tensor({{1.0, -0.0, 0.0}, {-0.0, 0.0, 2.0}});
  const Tensor y = pad(x, 1, {.mode = reflect, .reflect_type = ReflectType::odd});
  EXPECT_TRUE(bytes_of(pad(y, -1, {.crop = true})) == bytes_of(x));
}

TEST(Pad, ConstantsArriveWhole) {
  const auto border = [](DType dtype, const Scalar& value) {
    return pad(zeros({0}, dtype), {1, 0}, {.constant_values = value}).item();
  };
  EXPECT_EQ(border(int64, (int64_t{1} << 53) + 1), Scalar((int64_t{1} << 53) + 1));
  EXPECT_EQ(border(uint64, ~uint64_t{0}), Scalar(~uint64_t{0}));
  EXPECT_EQ(border(complex64, std::complex(1.0, 2.0)), Scalar(std::complex(1.0, 2.0)));
  EXPECT_EQ(border(int32, 3.5), Scalar(3));
  EXPECT_TRUE(std::signbit(border(float16, -0.0).to<double>()));
  EXPECT_TRUE(std::isnan(border(float32, NAN).to<double>()));
  EXPECT_TRUE(fails_with("does not fit in int32", [&] { border(int32, NAN); }));
  EXPECT_TRUE(fails_with("does not fit in float32", [&] { border(float32, std::complex(1.0, 2.0)); }));
}

TEST(Pad, ALaterAxisOwnsTheCorners) {
  EXPECT_TRUE(same(pad(zeros({1, 1}, int64), 1, {.constant_values = {{1, 2}, {3, 4}}}),
                   tensor({{3, 1, 4}, {3, 0, 4}, {3, 2, 4}})));
}

TEST(Pad, CropsAfterExtending) {
  EXPECT_TRUE(same(pad(arange(1, 6), {-3, 3}, {.mode = reflect, .crop = true}), tensor({4, 5, 4, 3, 2})));
}

TEST(Pad, SpellingsOfWidths) {
  const Tensor x = zeros({2, 3});
  EXPECT_EQ(pad(x, 2).sizes(), (Ints{6, 7}));
  EXPECT_EQ(pad(x, x.size(1)).sizes(), (Ints{8, 9}));
  EXPECT_EQ(pad(x, {1, 2}).sizes(), (Ints{5, 6}));
  EXPECT_EQ(pad(x, {{1, 2}}).sizes(), (Ints{5, 6}));
  EXPECT_EQ(pad(x, {{0, 0}, {2, 3}}).sizes(), (Ints{2, 8}));
  EXPECT_EQ(pad(x, tensor(1)).sizes(), (Ints{4, 5}));
  EXPECT_EQ(pad(x, tensor({1, 2}, int32)).sizes(), (Ints{5, 6}));
  EXPECT_EQ(pad(x, tensor({{0, 1}, {2, 3}})).sizes(), (Ints{3, 8}));
  EXPECT_EQ(invoke("pad", {x, tensor({0, 1, 2, 3})})[0].sizes(), (Ints{3, 8}));
  EXPECT_EQ(pad(x, PadWidths::by_axis({{0, 1}})).sizes(), (Ints{4, 3}));
  EXPECT_EQ(pad(x, PadWidths::by_axis({{-1, {2, 3}}, {0, {0, 1}}})).sizes(), (Ints{3, 8}));
  EXPECT_TRUE(fails_with("axis 2 is out of range", [&] { pad(x, PadWidths::by_axis({{2, 1}})); }));
  EXPECT_TRUE(fails_with("axis 0 has 3 widths", [] { PadWidths::by_axis({{0, {1, 2, 3}}}); }));
  EXPECT_TRUE(same(pad(tensor(7), 2), tensor(7)));
  EXPECT_TRUE(fails_with("widths has 4 values", [&] { pad(x, {1, 1, 2, 2}); }));
  EXPECT_TRUE(fails_with("widths has 3 pairs", [&] { pad(x, {{1, 1}, {1, 1}, {1, 1}}); }));
  EXPECT_THROW(pad(x, tensor({1.0, 2.0})), TypeError);
  EXPECT_TRUE(fails_with("reflect_type", [&] { pad(x, 1, {.reflect_type = ReflectType::even}); }));
}

TEST(Pad, NamesOfModes) {
  for (const PadMode mode : modes) EXPECT_EQ(parse_pad_mode(to_string(mode)), mode);
  EXPECT_EQ(parse_pad_mode("replicate"), edge);
  EXPECT_EQ(parse_pad_mode("circular"), wrap);
  EXPECT_TRUE(fails_with("'mirror' is not one of", [] { parse_pad_mode("mirror"); }));
}

TEST(Pad, KeepsChannelsLastAndIgnoresTheThreadCount) {
  const Tensor x = with_layout(randn({2, 7, 61, 67}), Layout::channels_last);
  const std::vector<PadWidths::Pair> widths{{0, 0}, {0, 0}, {3, 2}, {1, 4}};
  for (const PadMode mode : modes) {
    const Tensor y = on_threads(3, [&] { return pad(x, widths, {.mode = mode}); });
    EXPECT_TRUE(is_channels_last(y));
    EXPECT_TRUE(same(y, naive_pad(x, widths, {.mode = mode}).astype(float32)));
    const auto backward = [&] { return pad_gradient(x, widths, {.mode = mode}, y); };
    EXPECT_TRUE(same(on_threads(3, backward), on_threads(1, backward)));
    if (mode != constant) {
      EXPECT_TRUE(is_channels_last(backward()));
    }
  }
}

TEST(Pad, FollowsSizesAndWidthsInAGraph) {
  const TensorFunction frame = [](const Tensors& inputs) -> Tensors {
    const Tensor multiple = nn::pad(inputs[0], {0, -inputs[0].size(0) % 4}, {.mode = reflect});
    return {pad(multiple, inputs[1], {.constant_values = 9})};
  };
  const detail::Runner graph(detail::trace(frame, {randn({7}), tensor({1, 1})}), true);
  for (const int size : {5, 6, 8}) {
    const Tensors inputs{randn({size}), tensor({size, 1})};
    EXPECT_TRUE(same(graph.call(inputs)[0], frame(inputs)[0]));
  }
  EXPECT_TRUE(fails_with("must be less than its size 2", [&] { graph.call({randn({2}), tensor({1, 1})}); }));
}

TEST(NnPad, OrderOfThePairs) {
  const Tensor x = zeros({1, 1, 1, 1});
  const Shape every{1, 0, 2, 0, 3, 0, 4, 0};
  EXPECT_EQ(nn::pad(x, {1, 2, 3, 4}).sizes(), (Ints{1, 1, 8, 4}));
  EXPECT_EQ(nn::pad(x, tensor({1, 2, 3, 4}), {.data_format = "NHWC"}).sizes(), (Ints{1, 8, 4, 1}));
  EXPECT_EQ(nn::pad(x, every).sizes(), (Ints{5, 4, 3, 2}));
  EXPECT_EQ(nn::pad(x, every, {.data_format = "NHWC"}).sizes(), (Ints{2, 3, 4, 5}));
  EXPECT_EQ(nn::pad(x, every, {.pad_from_left_axis = true}).sizes(), (Ints{2, 3, 4, 5}));
  EXPECT_EQ(nn::pad(x, every, {.data_format = "NHWC", .pad_from_left_axis = false}).sizes(), (Ints{5, 4, 3, 2}));
  EXPECT_TRUE(fails_with("must hold pairs", [&] { nn::pad(x, {1, 2, 3}); }));
  EXPECT_TRUE(fails_with("only 1 axes", [&] { nn::pad(zeros({2}), {1, 1, 1, 1}); }));
  EXPECT_TRUE(fails_with("NCL is for 3 axes", [&] { nn::pad(x, {1, 1}, {.data_format = "NCL"}); }));
  EXPECT_TRUE(fails_with("'HWNC' is not one of", [&] { nn::pad(x, {1, 1}, {.data_format = "HWNC"}); }));
  EXPECT_TRUE(fails_with("takes at most 2", [&] { nn::pad(x, {1, 1, 1, 1, 1, 1}, {.data_format = "NCHW"}); }));
}

TEST(NnPad, ReflectNamesTheAxisAndTheSide) {
  EXPECT_TRUE(fails_with("pad: reflect width 5 on axis 4 (width, left side) must be less than its size 5",
                         [] { nn::pad(zeros({1, 1, 2, 3, 5}), {5, 0, 0, 0, 0, 0}, {.mode = reflect}); }));
  EXPECT_TRUE(fails_with("axis 1 (height, bottom side)",
                         [] { nn::pad(zeros({1, 2, 3, 1}), {0, 0, 0, 2}, {.mode = reflect, .data_format = "NHWC"}); }));
  EXPECT_TRUE(fails_with("axis 2 (length, right side)", [] { nn::pad(zeros({1, 1, 2}), {1, 2}, {.mode = reflect}); }));
}

TEST(NnPad, CircularCropsFirst) {
  EXPECT_TRUE(same(nn::pad(arange(1, 6), {-1, 2}, {.mode = circular}), tensor({2, 3, 4, 5, 2, 3})));
  EXPECT_TRUE(same(nn::pad(arange(1, 6), {1, -2}, {.mode = circular}), tensor({3, 1, 2, 3})));
  EXPECT_TRUE(fails_with("nothing to wrap", [] { nn::pad(arange(1, 6), {-5, 2}, {.mode = circular}); }));
}

TEST(NnPad, ValueFillsAnEmptyAxisAndIsOtherwiseIgnored) {
  for (const PadMode mode : {replicate, circular}) {
    EXPECT_TRUE(same(nn::pad(zeros({2, 0}), {1, 2}, {.mode = mode, .value = 7}), full({2, 3}, 7.0)));
    EXPECT_TRUE(same(nn::pad(ones({1}, uint8), {1, 1}, {.mode = mode, .value = 300}), ones({3}, uint8)));
  }
}

}  // namespace
}  // namespace brim::testing
