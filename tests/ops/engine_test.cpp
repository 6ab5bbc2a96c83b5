// Tiles, strides and reductions, on shapes large enough to cross tile and task boundaries.

#include <cmath>
#include <numeric>

#include "chooser.h"
#include "ops/instruction_sets.h"
#include "testing.h"

namespace brim::testing {
namespace {

class Engine : public ::testing::Test, public Chooser {
 protected:
  Engine() : Chooser(7) {}

  Ints random_sizes() {
    Ints sizes;
    for (int64_t count = 1, rank = one_of({1, 2, 3, 4}); rank > 0; --rank) {
      const int64_t size = one_of({1, 2, 3, 7, 32, 45, 600, 1024, 2500});
      sizes.push_back(count * size <= 200000 ? size : 2);
      count *= sizes.back();
    }
    return sizes;
  }

  /// Small whole numbers, which add up exactly in any order, in a random layout.
  Tensor scrambled(const Ints& sizes) {
    Ints order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    Ints stored(sizes.size());
    for (size_t axis = 0; axis < sizes.size(); ++axis) stored[order[axis]] = sizes[axis];
    const int64_t step = one_of({1, 1, -1, 2});
    const auto axis = static_cast<int64_t>(random_() % sizes.size());
    stored[axis] *= std::abs(step);
    return transpose(slice(randint(-9, 10, stored, float32), axis, {}, {}, step), order);
  }

  Ints with_some_ones(Ints sizes) {
    for (int64_t& size : sizes) size = one_of<int64_t>({size, 1});
    return sizes;
  }

  /// Where row-major position `index` of `sizes` falls in an array that broadcasts to it.
  static int64_t broadcast_index(int64_t index, const Ints& sizes, const Ints& smaller) {
    int64_t result = 0;
    int64_t stride = 1;
    for (size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis]) {
      result += index % sizes[axis] % smaller[axis] * stride;
      stride *= smaller[axis];
    }
    return result;
  }

 private:
};

TEST_F(Engine, TransposesEveryElement) {
  const auto moved = transpose(reshape(arange(70 * 3 * 45), {70, 3, 45}), {2, 1, 0}).to_vector<int64_t>();
  for (int64_t i = 0; i < std::ssize(moved); ++i) ASSERT_EQ(moved[i], i % 70 * 135 + i / 70 % 3 * 45 + i / 210);
}

TEST_F(Engine, BroadcastsInAnyLayout) {
  for (int round = 0; round < 60; ++round) {
    const Ints sizes = random_sizes();
    const Ints smaller = with_some_ones(sizes);
    const Tensor a = scrambled(sizes);
    const Tensor b = scrambled(smaller).astype(int16);
    std::vector<float> expected = a.to_vector<float>();
    const std::vector<float> other = b.to_vector<float>();
    for (int64_t i = 0; i < std::ssize(expected); ++i) expected[i] -= other[broadcast_index(i, sizes, smaller)];
    ASSERT_EQ((a - b).to_vector<float>(), expected) << to_string(sizes) << " - " << to_string(smaller);
  }
}

TEST_F(Engine, ReducesAnyAxesInAnyLayout) {
  for (int round = 0; round < 100; ++round) {
    const Ints sizes = random_sizes();
    const Ints kept = with_some_ones(sizes);
    Ints axes;
    for (int axis = 0; axis < std::ssize(sizes); ++axis) {
      if (kept[axis] == 1) axes.push_back(axis);
    }
    const Tensor x = scrambled(sizes);
    const std::vector<float> elements = x.to_vector<float>();
    std::vector<float> sums(detail::element_count("test", kept), 0);
    std::vector<float> peaks(sums.size(), -10);
    for (int64_t i = 0; i < std::ssize(elements); ++i) {
      const int64_t target = broadcast_index(i, sizes, kept);
      sums[target] += elements[i];
      peaks[target] = std::max(peaks[target], elements[i]);
    }
    ASSERT_EQ(sum(x, axes).to_vector<float>(), sums) << to_string(sizes) << " over " << to_string(axes);
    ASSERT_EQ(max(x.astype(float16), axes).to_vector<float>(), peaks)
        << to_string(sizes) << " over " << to_string(axes);
  }
}

TEST_F(Engine, SumsToTheSameBitsOnAnyNumberOfThreads) {
  const Tensor x = randn({300, 41, 33});
  const int threads = get_num_threads();
  for (const Ints& axes : {Ints{0, 1, 2}, Ints{0, 1}, Ints{0, 2}, Ints{2}}) {
    set_num_threads(1);
    const Tensor expected = sum(x, axes);
    set_num_threads(3);
    EXPECT_TRUE(same(sum(x, axes), expected));
  }
  set_num_threads(threads);
}

TEST_F(Engine, GivesARowTheSameBitsAmongAnyNumberOfOthers) {
  for (const int64_t columns : {17, 100, 384, 1000}) {
    const Tensor x = randn({100'003 / columns, columns});
    const Tensor shift = randn({columns});
    const auto function = [&](const Tensor& rows) { return (rows - sum(square(rows), {-1}, true)) / 3 + shift; };
    const Tensor all = hybridize(function, true)(x);
    for (const int64_t row : Ints{0, x.sizes()[0] / 2, x.sizes()[0] - 3})
      EXPECT_TRUE(same(slice(all, 0, row, row + 3), function(slice(x, 0, row, row + 3)))) << columns;
  }
}

TEST_F(Engine, SumsAccurately) {
  for_each_instruction_set([] { EXPECT_NEAR(full({4000000}, 0.1F).sum().item<double>(), 4e6 * 0.1F, 0.4); });
  EXPECT_EQ(ones({1000}, bfloat16).sum().item<double>(), 1000);
  EXPECT_EQ(full({1000}, 1000, float16).mean().item<double>(), 1000);
  EXPECT_TRUE(same(full({300}, 255, uint8).sum(), tensor(76500)));
}

TEST(Reductions, GiveNumPysValues) {
  const Tensor x = tensor({{1.0, 5.0, 5.0}, {4.0, 2.0, 0.0}});
  EXPECT_TRUE(same(prod(x, 1), tensor({25.0, 0.0})));
  EXPECT_TRUE(same(mean(x, 0, true), tensor({{2.5, 3.5, 2.5}})));
  EXPECT_TRUE(same(var(x, 0), tensor({2.25, 2.25, 6.25})));
  EXPECT_TRUE(same(var(x, 0, false, 1), tensor({4.5, 4.5, 12.5})));
  EXPECT_TRUE(same(argmax(x, 1), tensor({1, 0})));
  EXPECT_TRUE(same(argmin(x), tensor(5)));
  EXPECT_TRUE(same(argmax(tensor({1.0, std::nan(""), 9.0})), tensor(1)));
  EXPECT_TRUE(same(all(x, 1), tensor({true, false})));
  EXPECT_TRUE(same(any(zeros({2, 0}), 1), tensor({false, false})));
  EXPECT_TRUE(close(logsumexp(tensor({1000.0, 1000.0})), tensor(1000 + std::log(2.0)), 1e-7));
}

TEST(Shapes, GiveNumPysValues) {
  const Tensor x = reshape(arange(6), {2, -1});
  EXPECT_TRUE(same(flatten(x.transpose()), tensor({0, 3, 1, 4, 2, 5})));
  EXPECT_TRUE(same(flip(x), tensor({{5, 4, 3}, {2, 1, 0}})));
  EXPECT_TRUE(same(slice(arange(10), 0, -2, -100, -3), tensor({8, 5, 2})));
  EXPECT_TRUE(same(update_slice(x, 9, 1, 0, {}, 2), tensor({{9, 1, 9}, {9, 4, 9}})));
  EXPECT_TRUE(same(stack({x[1], x[0]}, 1), tensor({{3, 0}, {4, 1}, {5, 2}})));
  EXPECT_TRUE(same(linspace(1, 2, 5), tensor({1.0, 1.25, 1.5, 1.75, 2.0})));
  EXPECT_TRUE(same(eye(2), tensor({{1.0, 0.0}, {0.0, 1.0}})));
  EXPECT_EQ(squeeze(moveaxis(zeros({2, 1, 3}), 0, -1)).shape(), Shape({3, 2}));
  EXPECT_EQ(reshape(x, {3, 1, 2}).data(), x.data());
  EXPECT_TRUE(fails_with("ragged", [] { tensor({{1, 2}, {3}}); }));
}

}  // namespace
}  // namespace brim::testing
