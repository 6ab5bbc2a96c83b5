// Pads that are large enough for tiles of vector shuffles and for threads, against one index at a time.

#include <hwy/targets.h>

#include "ops/variations.h"

namespace brim::testing {
namespace {

using enum PadMode;

constexpr std::array modes{constant, edge, reflect, symmetric, wrap};

/// Where a position of the endless extension comes from. `size` stands for the constant.
int64_t source_of(PadMode mode, int64_t position, int64_t size) {
  if (mode == constant) return position < 0 || position >= size ? size : position;
  if (mode == edge || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t period = mode == wrap ? size : 2 * (mode == reflect ? size - 1 : size);
  const int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase - (mode == symmetric ? 1 : 0);
}

struct LargePad {
  Shape shape;
  std::vector<PadWidths::Pair> widths;
  PadMode mode;

  /// Rows from one element to several vectors, inside a batch, and at times around channels.
  explicit LargePad(std::mt19937& random) : mode(modes[random() % modes.size()]) {
    const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
    int64_t count = 1;
    const auto add_axis = [&](int size, int widest) {
      const int least = widest > 0 && size > 2 && between(0, 7) == 0 ? -1 : 0;
      shape.insert_at(0, size);
      widths.insert(widths.begin(), {between(least, widest), between(least, widest)});
      count *= size + widths[0].before + widths[0].after;
    };
    if (between(0, 2) == 0) add_axis(between(2, between(2, 20)), 0);
    add_axis(between(1, between(1, 90)), between(1, between(1, 20)));
    for (int outer = between(0, 2); outer > 0; --outer) add_axis(between(1, 9), between(0, 2));
    add_axis(static_cast<int>(1 + between(30000, 60000) / count), between(0, 5) / 5);
  }

  Tensor sources(int axis) const {
    std::vector<int64_t> indices;
    const int64_t size = shape[axis];
    const int64_t end = size + widths[axis].after;
    for (int64_t i = -widths[axis].before; i < end; ++i) indices.push_back(source_of(mode, i, size));
    return tensor(indices);
  }

  Tensor by_indexing(Tensor x, const Scalar& value) const {
    for (int axis = 0; axis < x.ndim(); ++axis) {
      x = take(concatenate({x, full_like(slice(x, axis, 0, 1), value)}, axis), sources(axis), axis);
    }
    return x;
  }
};

Tensor mostly_dense(const Tensor& x, std::mt19937& random) {
  return random() % 3 > 0 ? x : with_random_layout(x, random);
}

/// Each test runs with the widest vectors that the processor has, and with none wider than AVX2's.
class PadKernels : public ::testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::DisableTargets(GetParam()); }
  void TearDown() override { hwy::DisableTargets(0); }
};

INSTANTIATE_TEST_SUITE_P(Vectors, PadKernels, ::testing::Values(0, HWY_AVX3 | HWY_AVX3_DL),
                         [](const auto& test) { return test.param == 0 ? "widest" : "avx2"; });

TEST_P(PadKernels, ForwardMatchesIndexing) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 250; ++trial) {
    const LargePad call(random);
    const DType dtype = std::array{uint8, int16, float32, int64, complex128}[trial % 5];
    const Tensor x = randint(0, 30000, call.shape).astype(dtype);
    PadOptions options{.mode = call.mode, .crop = true};
    if (call.mode == constant) options.constant_values = 201;
    const Tensor y = on_threads(1 + trial % 3, [&] { return pad(mostly_dense(x, random), call.widths, options); });
    ASSERT_TRUE(same(y, call.by_indexing(x, 201))) << "trial " << trial;
  }
}

Tensor gradient_of(const LargePad& call, const Tensor& incoming) {
  Shape widths;
  for (const auto& [before, after] : call.widths) {
    widths.push_back(before);
    widths.push_back(after);
  }
  return invoke("pad_gradient", {incoming},
                {{"widths", widths}, {"mode", to_string(call.mode)}, {"crop", true}, {"input_shape", call.shape}})[0];
}

TEST_P(PadKernels, BackwardMatchesIndexingAndRoundsOnce) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const LargePad call(random);
    const DType dtype = std::array{float16, bfloat16, float32, float64, complex64}[trial % 5];
    const Tensor x = zeros(call.shape).requires_grad_();
    const Tensor y = call.by_indexing(x, 0);
    // Whole numbers add up exactly in float32, in any order, but their sums are too large for a half type.
    const Tensor incoming = randint(-255, 256, y.shape()).astype(float32);
    const Scalar unit = is_complex(dtype) ? Scalar(std::complex(1.0, -2.0)) : 7;
    const Tensor given = mostly_dense((incoming * unit).astype(dtype), random);
    const Tensor exact =
        is_complex(dtype) ? grad({y}, {x}, {incoming})[0] * unit : grad({y}, {x}, {given.astype(float32)})[0];
    ASSERT_TRUE(same(on_threads(1 + trial % 3, [&] { return gradient_of(call, given); }), exact.astype(dtype)))
        << "trial " << trial;
  }
}

TEST_P(PadKernels, BackwardHasTheSameBitsOnAnyThreadsAndWithoutVectors) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 60; ++trial) {
    const LargePad call(random);
    const Shape padded = pad(zeros(call.shape), call.widths, {.crop = true}).shape();
    // Half of these are -0.0.
    const Tensor incoming = (-relu(randn(padded))).astype(std::array{float16, bfloat16, float32}[trial % 3]);
    const std::string expected = bytes_of(on_threads(3, [&] { return gradient_of(call, incoming); }));
    hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
    const Tensor plain = on_threads(1, [&] { return gradient_of(call, incoming); });
    hwy::SetSupportedTargetsForTest(0);
    ASSERT_TRUE(bytes_of(plain) == expected) << "trial " << trial;
  }
}

TEST_P(PadKernels, RowsAroundTheWidthOfAVector) {
  for (const PadMode mode : {edge, reflect, symmetric, wrap}) {
    for (int64_t size = 1; size <= 18; ++size) {
      const Tensor x = reshape(arange(6 * size, int32), {2, 3, size});
      for (const auto& [before, after] : {std::pair{0, 1}, {2, 3}, {9, 0}, {-1, 2}, {3, -1}}) {
        const PadWidths widths{{0, 0}, {1, 2}, {before, after}};
        const PadOptions options{.mode = mode, .crop = true};
        // Eight bytes take no shuffle.
        ASSERT_TRUE(same(pad(x, widths, options), pad(x.astype(int64), widths, options).astype(int32))) << size;
      }
    }
  }
}

TEST_P(PadKernels, EveryCountOfRowsOnTheWayFromSmallToLarge) {
  std::mt19937 random(5);
  LargePad call(random);
  for (int rows = 1; rows < 140; ++rows) {
    call.mode = modes[rows % modes.size()];
    call.shape = {rows, 2, 1 + rows % 20};
    call.widths = {{0, 0}, {1, 1}, {rows % 3, 2}};
    const Tensor x = randint(0, 30000, call.shape).astype(std::array{uint8, int16, float32}[rows % 3]);
    ASSERT_TRUE(same(pad(x, call.widths, {.mode = call.mode}), call.by_indexing(x, 0))) << rows;
  }
}

TEST_P(PadKernels, ThreadsShareOneLongRow) {
  std::mt19937 random(4);
  LargePad call(random);
  for (const PadMode mode : modes) {
    call.mode = mode;
    call.shape = {70001};
    call.widths = {{40000, 90000}};
    const Tensor x = randint(-99, 99, call.shape).astype(float32).requires_grad_();
    const Tensor y = call.by_indexing(x, 0);
    EXPECT_TRUE(same(on_threads(3, [&] { return pad(x, call.widths, {.mode = mode}); }), y));
    EXPECT_TRUE(same(on_threads(3, [&] { return gradient_of(call, y.detach()); }), grad({y}, {x}, {y.detach()})[0]));
  }
}

}  // namespace
}  // namespace brim::testing
