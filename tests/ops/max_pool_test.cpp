#include <cmath>

#include "instruction_sets.h"
#include "variations.h"

namespace brim::testing {
namespace {

/// Pools one axis after the other, by slicing out each window.
Tensor max_of_slices(Tensor x, const PoolOptions& options) {
  for (int axis = 2; axis < x.ndim(); ++axis) {
    const int64_t size = x.size(axis);
    const int64_t stride = options.stride[axis - 2];
    const int64_t dilation = options.dilation[axis - 2];
    const int64_t padding = options.padding[axis - 2];
    const int64_t span = (options.kernel_size[axis - 2] - 1) * dilation + 1;
    const int64_t last_start = std::min(size - 1, size + padding - span + (options.ceil_mode ? stride - 1 : 0));
    Tensors maxima;
    for (int64_t start = -padding; start <= last_start; start += stride) {
      int64_t first = start;
      while (first < 0) first += dilation;
      maxima.push_back(max(slice(x, axis, first, start + span, dilation), axis));
    }
    x = stack(maxima, axis);
  }
  return x;
}

TEST(MaxPool, MatchesMaximaOfSlices) {
  std::mt19937 random(0);
  const auto up_to = [&](int64_t most) { return 1 + int64_t(random() % most); };
  for (int trial = 0; trial < 100; ++trial) {
    Shape shape{up_to(2), std::array{1, 3, 4, 7, 16, 37, 70}[trial % 7]};
    PoolOptions options{.padding = {}, .dilation = {}, .ceil_mode = random() % 2 == 0};
    for (int64_t axes = up_to(3); axes > 0; --axes) {
      options.kernel_size.push_back(up_to(3));
      options.stride.push_back(up_to(3));
      options.dilation.push_back(up_to(2));
      options.padding.push_back(up_to(options.kernel_size.back() / 2 + 1) - 1);
      shape.push_back(4 + up_to(4));
    }
    const DType dtype = std::array{float32, float32, float32, float64, int32}[random() % 5];
    const Tensor x = reshape(randperm(detail::count_along(shape, detail::axis_range(0, int(shape.size())))), shape);
    Tensor input = with_random_layout(x.astype(dtype), random);
    const Tensor pooled = max_pool(input.requires_grad_(is_floating(dtype)), options);
    const Tensor expected = max_of_slices(input, options);
    ASSERT_TRUE(same(pooled, expected)) << "trial " << trial;
    if (!is_floating(dtype)) continue;
    ASSERT_TRUE(same(grad({pooled}, {input}, {pooled})[0], grad({expected}, {input}, {pooled})[0])) << trial;
  }
}

TEST(MaxPool, FindsTheSameInNarrowTypes) {
  manual_seed(0);
  const PoolOptions options{.kernel_size = {3}, .stride = {2}, .padding = {1}};
  for (const int64_t channels : {5, 16, 37, 70}) {
    const Tensor codes = randint(0, 256, {2, channels, 7, 8});
    const Tensor wild = where(codes < 3, NAN, where(codes > 250, INFINITY, (codes - 200) * 1e30));
    for (const Tensor& x : {codes.astype(uint8), wild.astype(bfloat16)}) {
      const auto [maxima, positions] = max_pool_with_indices(x.astype(float64), options);
      for_each_instruction_set([&] {
        const auto [found, where_found] = max_pool_with_indices(x, options);
        EXPECT_TRUE(same(found, maxima.astype(x.dtype())));
        EXPECT_TRUE(same(where_found, positions));
      });
    }
  }
}

TEST(MaxPool, LetsNanAndTheFirstOfEqualsWin) {
  const Tensor x = tensor({{{5.0, NAN, NAN, 5.0, 2.0, 2.0, -INFINITY, -INFINITY}}});
  const Tensors results = invoke("max_pool", {x}, {{"kernel_size", Ints{2}}});
  EXPECT_TRUE(same(results[0], tensor({{{NAN, NAN, 2.0, -INFINITY}}})));
  EXPECT_TRUE(same(results[1], tensor({{{1, 2, 4, 6}}}, int32)));
}

TEST(MaxPool, KeepsChannelsLastBothWays) {
  const Tensor x = randn({4, 20, 30, 30}).requires_grad_();
  const Tensor pooled = on_threads(3, [&] { return max_pool(x, {.kernel_size = {2}}); });
  EXPECT_TRUE(same(pooled, max(reshape(x, {4, 20, 15, 2, 15, 2}), {3, 5})));
  EXPECT_TRUE(is_channels_last(pooled));
  EXPECT_TRUE(is_channels_last(grad({pooled}, {x}, {pooled})[0]));
}

}  // namespace
}  // namespace brim::testing
