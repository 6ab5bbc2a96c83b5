#include "variations.h"

// The expected values are from PyTorch 2.16's `interpolate`.

namespace brim::testing {
namespace {

constexpr ResizeOptions linear{.mode = ResizeMode::linear};
constexpr ResizeOptions aligned{.mode = ResizeMode::linear, .align_corners = true};

Tensor line(const detail::Literal& values, DType dtype = float64) { return reshape(tensor(values, dtype), {1, 1, -1}); }

TEST(Resize, Nearest) {
  for (const DType dtype : all_dtypes) {
    EXPECT_TRUE(same(resize(line({1, 0, 4, 8, 16}, dtype), {8}), line({1, 1, 0, 0, 4, 8, 8, 16}, dtype)));
  }
  const Tensor x = line({1, 2, 4, 8, 16});
  EXPECT_TRUE(same(resize(x, {3}), line({1, 2, 8})));
  EXPECT_TRUE(same(rescale(x, {0.7}), line({1, 2, 4})));
  EXPECT_TRUE(same(rescale(x, {1.1}), line({1, 1, 2, 4, 8})));
  EXPECT_TRUE(same(rescale(x, {1.5}), line({1, 1, 2, 4, 4, 8, 16})));
}

TEST(Resize, Linear) {
  const Tensor x = line({1, 2, 4, 8, 16});
  EXPECT_TRUE(close(resize(x, {8}, linear), line({1, 1.4375, 2.125, 3.375, 5.25, 7.75, 12.5, 16}), 1e-12));
  EXPECT_TRUE(close(resize(x, {3}, linear), line({4, 12, 40}) / 3, 1e-12));
  EXPECT_TRUE(close(rescale(x, {0.7}, linear), line({17, 46, 120}) / 14, 1e-12));
  EXPECT_TRUE(same(rescale(x, {1.1}, linear), x));
  EXPECT_TRUE(close(rescale(x, {1.5}, aligned), line({3, 5, 8, 12, 20, 32, 48}) / 3, 1e-12));
  EXPECT_TRUE(same(resize(x, {1}, aligned), line({1})));
  EXPECT_TRUE(close(resize(line({1, 2, 4, 8}).reshape({1, 1, 2, 2}), {3, 4}, linear),
                    tensor({{1, 1.25, 1.75, 2}, {2.5, 3.125, 4.375, 5}, {4, 5, 7, 8}}).reshape({1, 1, 3, 4}), 1e-6));
}

TEST(Resize, KeepsChannelsLastAndIgnoresTheThreadCount) {
  const Tensor x = randn({2, 5, 47, 53}).requires_grad_();
  for (const ResizeOptions& options : {ResizeOptions{}, linear, aligned}) {
    const auto forward = [&] { return rescale(x, {2, 2.6}, options); };
    const auto backward = [&] { return grad({forward()}, {x}, {forward().detach()})[0]; };
    EXPECT_TRUE(same(on_threads(3, forward), on_threads(1, forward)));
    EXPECT_TRUE(same(on_threads(3, backward), on_threads(1, backward)));
    const Tensor y = rescale(with_layout(x.detach(), Layout::channels_last), {2, 2.6}, options);
    EXPECT_TRUE(is_channels_last(y));
    EXPECT_TRUE(close(y, forward(), 1e-6));
  }
}

}  // namespace
}  // namespace brim::testing
