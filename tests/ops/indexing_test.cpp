#include "variations.h"

namespace brim::testing {
namespace {

/// The row-major position, in an array whose `axis` has `size`, that each of `indices` points to.
std::vector<int64_t> targets_of(const Tensor& indices, int axis, int64_t size) {
  const Ints& sizes = indices.sizes();
  const int64_t inner = detail::element_count("test", Ints(sizes.begin() + axis + 1, sizes.end()));
  std::vector<int64_t> targets = indices.to_vector<int64_t>();
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    targets[i] = (i / inner / sizes[axis] * size + (targets[i] + size) % size) * inner + i % inner;
  }
  return targets;
}

TEST(Take, MatchesNumPy) {
  const Tensor x = tensor({{1, 2, 3}, {4, 5, 6}});
  EXPECT_TRUE(same(take(x, tensor({1, -2, 1})), tensor({{4, 5, 6}, {1, 2, 3}, {4, 5, 6}})));
  EXPECT_TRUE(same(take(x, tensor({{2, 0}, {1, 1}}), -1), tensor({{{3, 1}, {2, 2}}, {{6, 4}, {5, 5}}})));
  EXPECT_TRUE(same(take(x, tensor(2), 1), tensor({3, 6})));
  EXPECT_EQ(take(x, zeros({0}, int64), 1).sizes(), (Ints{2, 0}));
  for (const DType dtype : all_dtypes) {
    EXPECT_TRUE(same(take(tensor({0, 1, 2}, dtype), tensor({2, 0})), tensor({2, 0}, dtype)));
  }
}

TEST(Take, RefusesIndicesOutsideTheAxis) {
  EXPECT_THROW(take(zeros({3}), tensor({0, 3})), IndexError);
  EXPECT_THROW(take(zeros({0}), tensor({0, 0})), IndexError);
  EXPECT_THROW(scatter_add(zeros({0, 2}), tensor({{0, 0}}), ones({1, 2}), 0), IndexError);
  EXPECT_THROW(detail::take_labels(zeros({3}), tensor({0, -1}), 0, detail::CalledFrom::nll_loss), IndexError);
  EXPECT_TRUE(fails_with("index 18446744073709551615", [] { take(zeros({3}), full({1}, ~uint64_t{0}, uint64)); }));
}

TEST(TakeAndScatter, MatchANaiveReferenceInAnyLayout) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    Ints sizes(1 + random() % 4);
    for (int64_t& size : sizes) size = 1 + static_cast<int64_t>(random() % 4);
    const int axis = static_cast<int>(random() % sizes.size());
    Ints picked = sizes;
    picked[axis] = 1 + static_cast<int64_t>(random() % 6);
    Ints index_sizes = picked;
    for (int i = 0; i < std::ssize(sizes); ++i) {
      if (i != axis && random() % 2 == 0) index_sizes[i] = 1;
    }
    const DType dtype = std::array{int8, int64, float16, float32, complex128}[trial % 5];
    const auto stored = [&](const Tensor& values, DType as) { return with_random_layout(values.astype(as), random); };
    const Tensor x = stored(randint(0, 9, sizes), dtype);
    const Tensor updates = stored(randint(0, 9, picked), dtype);
    const Tensor indices = stored(randint(-sizes[axis], sizes[axis], index_sizes), trial % 2 == 0 ? int32 : int16);

    const std::vector<int64_t> source = x.to_vector<int64_t>();
    const std::vector<int64_t> added = updates.to_vector<int64_t>();
    std::vector<int64_t> taken;
    std::vector<int64_t> sums = source;
    for (const int64_t target : targets_of(broadcast_to(indices, picked), axis, sizes[axis])) {
      sums[target] += added[taken.size()];
      taken.push_back(source[target]);
    }
    ASSERT_TRUE(same(take_along_axis(x, indices, axis), reshape(tensor(taken, dtype), picked))) << trial;
    ASSERT_TRUE(same(scatter_add(x, indices, updates, axis), reshape(tensor(sums, dtype), sizes))) << trial;
  }
}

TEST(ScatterAdd, HalvesAddUpInFloat32) {
  EXPECT_TRUE(same(scatter_add(zeros({1}, bfloat16), zeros({1000}, int64), ones({1000}, bfloat16), 0),
                   full({1}, 1000, bfloat16)));
}

TEST(TakeAndScatter, KeepChannelsLastAndIgnoreTheThreadCount) {
  const Shape shape{7, 16, 100};
  const Tensor indices = with_layout(randint(0, 100, {7, 16, 500}, int32), Layout::channels_last);
  const Tensor updates = with_layout(randn({7, 16, 500}), Layout::channels_last);
  const Tensor sums = on_threads(3, [&] { return scatter_add(broadcast_to(tensor(2.0), shape), indices, updates, 2); });
  EXPECT_TRUE(is_channels_last(sums));
  EXPECT_TRUE(same(sums, on_threads(1, [&] { return scatter_add(full(shape, 2.0), indices, updates, 2); })));
  const auto gather = [&] { return take_along_axis(sums, indices, 2); };
  EXPECT_TRUE(is_channels_last(gather()));
  EXPECT_TRUE(same(on_threads(3, gather), on_threads(1, gather)));
}

}  // namespace
}  // namespace brim::testing
