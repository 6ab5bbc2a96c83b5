#include <cstdlib>

#include "testing.h"

namespace brim::testing {
namespace {

constexpr int64_t max_int64 = std::numeric_limits<int64_t>::max();
constexpr int64_t least = std::numeric_limits<int64_t>::min();

TEST(PadLimits, HugeWidthsAreRefusedBeforeAnyAllocation) {
  const Tensor x = ones({64, 64});
  const std::vector<std::vector<PadWidths::Pair>> too_wide{
      {{max_int64, 0}, {0, 0}},
      {{0, 0}, {1, max_int64 - 64}},
      {{max_int64, max_int64}, {0, 0}},  // which would wrap around to a crop of 2
      {{max_int64 / 64, 0}, {0, 0}},     // the elements can be counted, but not the bytes
      {{int64_t{1} << 32, 0}, {0, int64_t{1} << 32}},
      {{-max_int64, -max_int64}, {0, 0}},
      {{least, 1}, {0, 0}},
  };
  empty_cache();
  const int64_t peak = memory_stats().peak_bytes;
  for (const auto& widths : too_wide) {
    for (auto mode = uint8_t{0}; mode <= static_cast<uint8_t>(PadMode::empty); ++mode) {
      EXPECT_TRUE(fails_with("overflows", [&] { pad(x, widths, {.mode = static_cast<PadMode>(mode), .crop = true}); }));
    }
    EXPECT_TRUE(fails_with("overflows", [&] { pad(x, widths, {.crop = true, .function = [](auto&&...) {}}); }));
  }
  EXPECT_TRUE(fails_with("overflows", [&] { nn::pad(x, tensor({max_int64, max_int64})); }));
  EXPECT_TRUE(fails_with("out of range", [&] { nn::pad(x, tensor({~uint64_t{0}, uint64_t{0}}, uint64)); }));
  EXPECT_TRUE(fails_with("overflows", [&] { pad_image(reshape(x, {1, 1, 64, 64}), {.pad_b = max_int64}); }));
  EXPECT_EQ(memory_stats().peak_bytes, peak);
}

TEST(PadLimits, AWindowMayLieFarFromTheInput) {
  constexpr int64_t far = int64_t{1} << 62;  // 1 more than a multiple of 3
  const Tensor x = tensor({1.0, 2.0, 3.0}).requires_grad_();
  const Tensor y = pad(x, {-far, far}, {.mode = PadMode::wrap, .crop = true});
  EXPECT_TRUE(same(y, tensor({2.0, 3.0, 1.0})));
  EXPECT_TRUE(same(grad({y}, {x}, {tensor({4.0, 5.0, 6.0})})[0], tensor({6.0, 4.0, 5.0})));
  EXPECT_TRUE(same(pad(x, {far, -far}, {.mode = PadMode::reflect, .crop = true}), x));
}

TEST(PadLimits, MoreThanTwoToThe31Elements) {
  if (std::getenv("BRIM_TEST_LARGE") == nullptr) GTEST_SKIP() << "it needs 5 GiB of memory: set BRIM_TEST_LARGE=1";
  constexpr int64_t rows = (int64_t{1} << 25) + 1;
  const Tensor last_row = arange(64).astype(uint8);
  const Tensor x = concatenate({broadcast_to(tensor(200, uint8), {rows - 1, 64}), expand_dims(last_row, 0)});
  ASSERT_GT(int64_t{x.numel()}, int64_t{1} << 31);
  const auto last_of = [](const Tensor& y) { return flatten(y)[-1].item<int>(); };
  EXPECT_EQ(last_of(pad(x, {{1, 0}, {1, 2}}, {.mode = PadMode::reflect})), 61);
  EXPECT_EQ(last_of(pad(x, {{0, 1}, {0, 1}}, {.mode = PadMode::edge})), 63);
  EXPECT_EQ(last_of(pad(x, {{0, 1}, {0, 0}}, {.mode = PadMode::minimum})), 63);
  EXPECT_EQ(last_of(pad(flatten(x), {5, 3}, {.mode = PadMode::symmetric})), 61);
  EXPECT_EQ(last_of(pad(flatten(x), {5, 3}, {.constant_values = 7})), 7);
}

}  // namespace
}  // namespace brim::testing
