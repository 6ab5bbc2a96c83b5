// Pads on cuda that are large enough for vectors and for whole batches, against the CPU.

#include <brim/framework/array.h>
#include <brim/framework/util/check.h>

#include <random>

#include "on_gpu.h"

namespace brim::testing {
namespace {

using detail::text;
using enum PadMode;

constexpr std::array copying_modes{constant, edge, reflect, symmetric, wrap};

/// A batch of lines, planes or volumes, at times channels-last, with widths that may crop or exceed their axis.
struct RandomPad {
  Ints shape;
  std::vector<PadWidths::Pair> widths;
  Ints order;
  bool is_flipped;

  explicit RandomPad(std::mt19937& random) : is_flipped(random() % 6 == 0) {
    const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
    shape = {between(1, between(1, 40)), std::array{1, 3, 8, 20}[random() % 4]};
    widths.assign(2, {0, 0});
    for (int axes = between(1, 3), i = 0; i < axes; ++i) {
      shape.push_back(between(1, std::array{300, 24, 8}[axes - 1]));
      const int least = shape.back() > 2 && between(0, 7) == 0 ? -1 : 0;
      const int widest = between(1, between(1, 12));
      widths.emplace_back(between(least, widest), between(least, widest));
    }
    const int rank = static_cast<int>(shape.size());
    order = between(0, 2) == 0 ? detail::channels_last_order(rank) : detail::axis_range(0, rank);
  }

  /// Whole numbers, which add up exactly in float32 in any order.
  Tensor whole_numbers(const Ints& sizes, DType dtype) const {
    Ints stored;
    Ints back(order.size());
    for (const int64_t axis : order) {
      back[axis] = std::ssize(stored);
      stored.push_back(sizes[axis]);
    }
    return transpose(randint(0, 120, stored).astype(dtype), back);
  }

  Tensor operator()(const Tensor& x, PadOptions options) const {
    options.crop = true;
    return pad(is_flipped ? flip(x, -1) : x, widths, options);
  }
};

class Pad : public OnGpu {
 protected:
  static int trials(int in_full) { return is_brief() ? in_full / 5 : in_full; }

  void compare(const RandomPad& call, DType dtype, const PadOptions& options, int trial) {
    const std::string label = text("trial {}: {} in {}, shape {}", trial, options.mode, dtype, call.shape);
    const Tensor x = call.whole_numbers(call.shape, dtype);
    const Tensor incoming = call.whole_numbers(call(x, options).sizes(), dtype);
    const auto results_on = [&](Device device) {
      if (!is_inexact(dtype)) return Tensors{call(x.to(device), options)};
      const Tensor leaf = x.to(device).detach().requires_grad_();
      const Tensor y = call(leaf, options);
      return Tensors{y, grad({y}, {leaf}, {incoming.to(device)})[0]};
    };
    const Tensors results = results_on("cuda");
    const Tensors expected = results_on("cpu");
    for (size_t i = 0; i < results.size(); ++i) {
      options.mode <= wrap ? expect_same(results[i], expected[i], label)
                           : expect_agrees(results[i], expected[i], label);
    }
  }
};

class PadCopies : public Pad, public ::testing::WithParamInterface<int> {};

TEST_P(PadCopies, MatchTheCpuExactly) {
  std::mt19937 random(GetParam());
  for (int trial = 0; trial < 42; ++trial) {
    PadOptions options{.mode = copying_modes[random() % copying_modes.size()]};
    const DType dtype = all_dtypes[trial % all_dtypes.size()];
    if (options.mode == constant) options.constant_values = {1, dtype == bool_ ? 0 : 77};
    compare(RandomPad(random), dtype, options, trial);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, PadCopies, ::testing::Range(0, is_brief() ? 1 : 8));

TEST_F(Pad, OddReflectionsMatchTheCpuExactly) {
  std::mt19937 random(2);
  for (int trial = 0; trial < trials(40); ++trial) {
    const PadOptions options{.mode = trial % 2 == 0 ? reflect : symmetric, .reflect_type = ReflectType::odd};
    compare(RandomPad(random), std::array{uint8, int64, float64}[trial % 3], options, trial);
  }
}

TEST_F(Pad, ComputedModesFollowTheCpu) {
  std::mt19937 random(3);
  for (int trial = 0; trial < trials(30); ++trial) {
    const PadMode mode =
        std::array{PadMode::maximum, PadMode::minimum, PadMode::mean, PadMode::median, linear_ramp}[trial % 5];
    compare(RandomPad(random), std::array{int16, float32, float64}[trial % 3], {.mode = mode}, trial);
  }
}

TEST_F(Pad, SharesLargeBatchesAmongItsThreads) {
  std::mt19937 random(5);
  RandomPad call(random);
  call.is_flipped = false;
  call.widths = {{0, 0}, {0, 0}, {1, 1}, {2, 1}};
  for (int trial = 0; trial < trials(30); ++trial) {
    call.shape = {1001 + trial, 8, 9, 8};
    call.order = trial % 2 == 0 ? detail::axis_range(0, 4) : detail::channels_last_order(4);
    compare(call, std::array{float32, bfloat16, uint8}[trial % 3], {.mode = copying_modes[(trial + 1) % 5]}, trial);
  }
}

TEST_F(Pad, TakesLongAxesAndHighRanks) {
  for (const PadMode mode : copying_modes) {
    std::mt19937 random(4);
    RandomPad call(random);
    call.shape = {70'001};
    call.widths = {{40'000, 90'000}};
    call.order = {0};
    compare(call, float32, {.mode = mode}, 0);
    call.shape = Ints(8, 2);
    call.widths.assign(8, {1, 0});
    call.order = detail::axis_range(0, 8);
    compare(call, float32, {.mode = mode}, 1);
  }
}

TEST_F(Pad, BackwardRoundsOnce) {
  const Tensor x = ones({1}, bfloat16, "cuda").requires_grad_();
  const Tensor y = pad(x, {1000, 0}, {.mode = edge});
  expect_same(grad({y}, {x}, {ones_like(y)})[0], full({1}, 1000, bfloat16));
}

TEST_F(Pad, BackwardHasTheSameBitsOnEveryRun) {
  for (const PadMode mode : {edge, reflect, symmetric, wrap}) {
    for (const DType dtype : {bfloat16, float32}) {
      const Tensor x = zeros({is_brief() ? 1 : 32, is_brief() ? 2 : 16, 30, 31}, dtype, "cuda").requires_grad_();
      const auto padded = [&] { return pad(x, {{0, 0}, {0, 0}, {40, 3}, {5, 70}}, {.mode = mode}); };
      const Tensor incoming = randn(padded().shape(), dtype, "cuda");
      const Tensor first = grad({padded()}, {x}, {incoming})[0];
      for (int run = 0; run < trials(10); ++run) expect_same(grad({padded()}, {x}, {incoming})[0], first);
    }
  }
}

}  // namespace
}  // namespace brim::testing
