#include "variations.h"

namespace brim::testing {
namespace {

Tensor image(const detail::Literal& rows) { return expand_dims(expand_dims(tensor(rows, float64), 0), 0); }

/// Pools one axis by slicing out each window.
Tensor naive_pool(const Tensor& x, int axis, const AveragePoolOptions& options) {
  const int64_t size = x.size(axis);
  const int64_t kernel = options.kernel_size[axis - 2];
  const int64_t stride = options.stride[axis - 2];
  const int64_t padding = options.padding[axis - 2];
  const int64_t overhang = options.ceil_mode ? stride - 1 : 0;
  Tensors windows;
  for (int64_t start = -padding; start < size && start + kernel <= size + padding + overhang; start += stride) {
    const Tensor window = slice(x, axis, std::max<int64_t>(start, 0), start + kernel);
    const int64_t padded_length = std::min(start + kernel, size + padding) - start;
    windows.push_back(sum(window, axis, true) / (options.count_include_pad ? Dim(padded_length) : window.size(axis)));
  }
  return concatenate(windows, axis);
}

TEST(AveragePool, MatchesPyTorch) {
  const Tensor x = square(arange(15, float64)).reshape({1, 1, 3, 5});
  EXPECT_TRUE(same(avg_pool(x, {.kernel_size = {2}}), image({{15.5, 31.5}})));
  EXPECT_TRUE(
      same(avg_pool(x, {.kernel_size = {2}, .ceil_mode = true}), image({{15.5, 31.5, 48.5}, {110.5, 156.5, 196}})));
  AveragePoolOptions padded{.kernel_size = {2, 3}, .padding = {1}, .ceil_mode = true};
  EXPECT_TRUE(close(avg_pool(x, padded), image({{1, 29}, {282, 703}}) / 6, 1e-12));
  padded.count_include_pad = false;
  EXPECT_TRUE(close(avg_pool(x, padded), image({{3, 58}, {423, 703}}) / 6, 1e-12));
  EXPECT_TRUE(close(adaptive_avg_pool(x, {2, 3}), image({{93, 163, 255}, {423, 583, 765}}) / 6, 1e-12));
  EXPECT_TRUE(close(adaptive_avg_pool(image({{1, 2, 4, 8, 16}}), {1, 7}), image({{1, 1.5, 3, 4, 6, 12, 16}}), 1e-12));
}

TEST(AveragePool, MatchesANaiveReferenceInAnyLayout) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % (most + 1)); };
  for (int trial = 0; trial < 200; ++trial) {
    Shape shape{2, 1 + up_to(2)};
    AveragePoolOptions options{.padding = {}, .ceil_mode = up_to(1) == 0, .count_include_pad = up_to(1) == 0};
    for (int spatial = 0; spatial <= trial % 3; ++spatial) {
      const int64_t kernel = 1 + up_to(3);
      options.kernel_size.push_back(kernel);
      options.stride.push_back(1 + up_to(2));
      options.padding.push_back(up_to(kernel / 2));
      shape.push_back(kernel + up_to(7));
    }
    const Tensor x = randn(shape, float64);
    Tensor expected = x;
    for (int axis = 2; axis < x.ndim(); ++axis) expected = naive_pool(expected, axis, options);
    ASSERT_TRUE(close(avg_pool(with_random_layout(x, random), options), expected, 1e-12)) << trial;
  }
}

TEST(AveragePool, HalvesAddUpInFloat32) {
  EXPECT_TRUE(same(adaptive_avg_pool(ones({1, 2, 40, 40}, bfloat16), {1}), ones({1, 2, 1, 1}, bfloat16)));
}

}  // namespace
}  // namespace brim::testing
