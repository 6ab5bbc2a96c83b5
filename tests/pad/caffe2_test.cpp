// Caffe2's convention: the operator `PadImage`, called by name, in which a negative width crops.

#include <random>

#include "testing.h"

namespace brim::testing {
namespace {

TEST(Caffe2, NegativeWidthsAreASliceInEveryMode) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  for (int trial = 0; trial < 60; ++trial) {
    const int top = between(-5, 0);
    const int left = between(-5, 0);
    const int bottom = between(-5, 0);
    const int right = between(-5, 0);
    const int height = between(16, 128);
    const int width = between(16, 128);
    const bool channels_last = trial % 2 == 1;
    const int rows = channels_last ? 1 : 2;
    const Tensor image = randn({between(1, 3), between(1, 4), height, width});
    const Tensor x = (channels_last ? transpose(image, {0, 2, 3, 1}) : image).detach().requires_grad_();
    const Tensor expected = slice(slice(x, rows, -top, height + bottom), rows + 1, -left, width + right);

    const Tensor y = invoke("PadImage", {x},
                            {{"pad_t", top},
                             {"pad_l", left},
                             {"pad_b", bottom},
                             {"pad_r", right},
                             {"mode", std::array{"constant", "reflect", "edge"}[trial % 3]},
                             {"order", channels_last ? "NHWC" : "NCHW"}})[0];
    ASSERT_TRUE(same(y, expected)) << "trial " << trial;
    const Tensor incoming = randn(y.shape());
    ASSERT_TRUE(same(grad({y}, {x}, {incoming})[0], grad({expected}, {x}, {incoming})[0])) << "trial " << trial;
  }
}

TEST(Caffe2, PadsOneSideAndCropsAnother) {
  const Tensor x = reshape(arange(1, 7), {1, 1, 2, 3});
  const auto shifted = [&](PadMode mode) {
    return squeeze(pad_image(x, {.pad_t = 1, .pad_l = -1, .pad_r = 1, .mode = mode, .value = 9}));
  };
  EXPECT_TRUE(same(shifted(PadMode::constant), tensor({{9, 9, 9}, {2, 3, 9}, {5, 6, 9}})));
  EXPECT_TRUE(same(shifted(PadMode::reflect), tensor({{5, 6, 5}, {2, 3, 2}, {5, 6, 5}})));
  EXPECT_TRUE(same(shifted(PadMode::edge), tensor({{2, 3, 3}, {2, 3, 3}, {5, 6, 6}})));
  EXPECT_EQ(pad_image(x, {.pad_b = 1, .pad_r = 2, .order = "NHWC"}).sizes(), (Ints{1, 2, 4, 3}));
  EXPECT_TRUE(fails_with("pad_image: mode wrap is not one of", [&] { shifted(PadMode::wrap); }));
}

}  // namespace
}  // namespace brim::testing
