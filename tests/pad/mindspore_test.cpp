// MindSpore's convention: a layer for each mode and rank, with the pairs starting at the last axis.

#include "testing.h"

namespace brim::testing {
namespace {

void expect_pads(nn::Module&& layer, const Tensor& x, const Tensor& expected) {
  for (const bool hybridized : {false, true}) {
    layer.hybridize(hybridized);
    for (const DType dtype : {uint8, int32, int64, float16, float32, float64}) {
      EXPECT_TRUE(same(layer(x.astype(dtype)), expected.astype(dtype))) << layer.type_name() << " " << dtype;
    }
  }
}

TEST(MindSpore, ConstantPad) {
  expect_pads(nn::ConstantPad1d({0, 2}, 9), tensor({1, 2}), tensor({1, 2, 9, 9}));
  expect_pads(nn::ConstantPad1d({-1, 1}, 9), tensor({{1, 2, 3}, {4, 5, 6}}), tensor({{2, 3, 9}, {5, 6, 9}}));
  expect_pads(nn::ConstantPad2d({1, 0, 0, 1}, 7), tensor({{1, 2}, {3, 4}}), tensor({{7, 1, 2}, {7, 3, 4}, {7, 7, 7}}));
  expect_pads(nn::ConstantPad3d({0, 1, -1, 0, 1, 0}, 8), tensor({{{1, 2}, {3, 4}}}),
              tensor({{{8, 8, 8}}, {{3, 4, 8}}}));
  // An integer tensor takes the whole part of the value.
  expect_pads(nn::ConstantPad1d(1, 3.5), tensor({1.0}), tensor({3.5, 1.0, 3.5}));
}

TEST(MindSpore, ZeroPad) {
  expect_pads(nn::ZeroPad1d(2), tensor({5}), tensor({0, 0, 5, 0, 0}));
  expect_pads(nn::ZeroPad2d(1), tensor({{1, 2}}), tensor({{0, 0, 0, 0}, {0, 1, 2, 0}, {0, 0, 0, 0}}));
  expect_pads(nn::ZeroPad2d({-1, 1, 0, -1}), tensor({{1, 2}, {3, 4}}), tensor({{2, 0}}));
  expect_pads(nn::ZeroPad3d({1, 0, 0, 1, 0, 1}), tensor({{{1, 2}}}),
              tensor({{{0, 1, 2}, {0, 0, 0}}, {{0, 0, 0}, {0, 0, 0}}}));
  EXPECT_EQ(nn::ZeroPad1d(1)(zeros({1, 1, 1, 1, 1, 1})).sizes(), (Ints{1, 1, 1, 1, 1, 3}));
}

TEST(MindSpore, ReflectionPad) {
  const Tensor lines = tensor({{0, 1, 2, 3}, {4, 5, 6, 7}});
  const Tensor padded_lines = tensor({{3, 2, 1, 0, 1, 2, 3, 2}, {7, 6, 5, 4, 5, 6, 7, 6}});
  expect_pads(nn::ReflectionPad1d({3, 1}), lines, padded_lines);
  expect_pads(nn::ReflectionPad1d({3, 1}), expand_dims(lines, 0), expand_dims(padded_lines, 0));
  expect_pads(nn::ReflectionPad2d({1, 1, 2, 0}), reshape(arange(9), {1, 3, 3}),
              tensor({{{7, 6, 7, 8, 7}, {4, 3, 4, 5, 4}, {1, 0, 1, 2, 1}, {4, 3, 4, 5, 4}, {7, 6, 7, 8, 7}}}));
  expect_pads(
      nn::ReflectionPad3d({1, 0, 0, 1, 1, 0}), reshape(arange(8), {1, 2, 2, 2}),
      tensor(
          {{{{5, 4, 5}, {7, 6, 7}, {5, 4, 5}}, {{1, 0, 1}, {3, 2, 3}, {1, 0, 1}}, {{5, 4, 5}, {7, 6, 7}, {5, 4, 5}}}}));
}

TEST(MindSpore, ReplicationAndCircularPad) {
  expect_pads(nn::ReplicationPad2d({2, 0, 0, 1}), tensor({{{1, 2}, {3, 4}}}),
              tensor({{{1, 1, 1, 2}, {3, 3, 3, 4}, {3, 3, 3, 4}}}));
  expect_pads(nn::CircularPad2d({1, 0, 0, 1}), tensor({{{1, 2}, {3, 4}}}), tensor({{{2, 1, 2}, {4, 3, 4}, {2, 1, 2}}}));
}

TEST(MindSpore, LayersRefuseWhatIsNotTheirOwn) {
  EXPECT_TRUE(
      fails_with("ConstantPad2d: padding must be one integer or a list of 4", [] { nn::ConstantPad2d({1, 1}, 0); }));
  EXPECT_TRUE(fails_with("ZeroPad3d: the input needs at least 3 axes", [] { nn::ZeroPad3d(1)(zeros({2, 2})); }));
  EXPECT_TRUE(fails_with("ReflectionPad1d", [] { nn::ReflectionPad1d(1)(zeros({2, 2, 2, 2})); }));
  EXPECT_TRUE(fails_with("width 2 on axis 1 (length, left side) must be less than its size 2",
                         [] { nn::ReflectionPad1d(2)(zeros({3, 2})); }));
  EXPECT_TRUE(fails_with("crop more than its size 2", [] { nn::ZeroPad1d({-2, -1})(zeros({2})); }));
}

}  // namespace
}  // namespace brim::testing
