// NumPy's indexing and everyday functions as C++ spells them. tests/python compares them with NumPy at length.

#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>

#include "variations.h"

namespace brim::testing {
namespace {

Tensor counting(const Shape& shape) { return reshape(arange(detail::element_count("test", shape.hints())), shape); }

TEST(Index, ReadsAsNumPyDoes) {
  const Tensor x = counting({2, 3, 4});
  EXPECT_TRUE(same(index(x, {1, Slice{.step = -2}, newaxis, -1}), reshape(tensor({23, 15}), {2, 1})));
  EXPECT_TRUE(same(index(x, {ellipsis, 0, Slice{1, 3}}), tensor({{1, 2}, {13, 14}})));
  EXPECT_TRUE(same(index(x, {Slice{}, tensor({0, 2}), tensor({-1, 1})}), tensor({{3, 9}, {15, 21}})));
  // A slice between the tensor and the integer sends the tensor's axis to the front.
  EXPECT_TRUE(same(index(x, {1, Slice{}, tensor({3, 0})}), tensor({{15, 19, 23}, {12, 16, 20}})));
  EXPECT_TRUE(same(index(x, {x % 10 == 0}), tensor({0, 10, 20})));
  EXPECT_TRUE(same(nonzero(x == 14)[2], reshape(tensor(2), {1})));
  EXPECT_EQ(index(x, {Slice{INT64_MIN, INT64_MAX}}).sizes(), x.sizes());
}

TEST(Index, RefusesWhatNumPyRefuses) {
  const Tensor x = counting({2, 3});
  for (const std::vector<Index>& indices : std::vector<std::vector<Index>>{{2},
                                                                           {INT64_MIN},
                                                                           {0, 0, 0},
                                                                           {ellipsis, ellipsis},
                                                                           {tensor({0, 0}), tensor({0, 3})},
                                                                           {tensor({0, 0}), tensor({0, 1, 2})},
                                                                           {ones({3}, bool_)},
                                                                           {zeros({1})}}) {
    EXPECT_THROW(index(x, indices), IndexError);
    EXPECT_THROW(index_put(x, indices, 0), IndexError);
  }
  EXPECT_TRUE(fails_with("index 3 is out of range for axis 1 of size 3", [&] { index(x, {x[0] % 2, x[1]}); }));
  EXPECT_TRUE(fails_with("shape (2,) does not broadcast", [&] { index_put(x, {0}, ones({2})); }));
}

TEST(IndexPut, LetsTheLastDuplicateWinAndTakeTheGradient) {
  const Tensor x = zeros({3}).requires_grad_();
  const Tensor values = tensor({1.0, 2.0, 3.0}).requires_grad_();
  const Tensor y = index_put(x, {tensor({2, 0, -1})}, values);
  EXPECT_TRUE(same(y, tensor({2.0, 0.0, 3.0})));
  const Tensors grads = grad({y}, {x, values}, {tensor({10.0, 20.0, 30.0})});
  EXPECT_TRUE(same(grads[0], tensor({0.0, 20.0, 0.0})));
  EXPECT_TRUE(same(grads[1], tensor({0.0, 10.0, 30.0})));
}

TEST(IndexAssign, ReusesOnlyABufferThatNothingElseHolds) {
  Tensor x = zeros({2, 3}, int64);
  const void* buffer = x.data();
  index_assign(x, {Slice{}, 1}, tensor({1.5, 2.5}));
  x[1][2] = 3;
  EXPECT_EQ(x.data(), buffer);
  const Tensor before = x;
  index_assign(x, {Slice{.step = -1}}, x);
  EXPECT_TRUE(same(before, tensor({{0, 1, 0}, {0, 2, 3}})));
  EXPECT_TRUE(same(x, tensor({{0, 2, 3}, {0, 1, 0}})));

  Buffer cell(zeros({2}));
  const Tensor snapshot = cell.value();
  index_assign(cell, {0}, 1);
  EXPECT_TRUE(same(cell, tensor({1.0, 0.0})));
  EXPECT_TRUE(same(snapshot, zeros({2})));
}

TEST(Index, TracesAMask) {
  const Tensor x = tensor({-1.0, 2.0});
  const Tensor constant = tensor({false, true});
  EXPECT_TRUE(same(hybridize([](const Tensor& a) { return index_put(a, {a < 0}, 0); })(x), tensor({0.0, 2.0})));
  EXPECT_TRUE(same(hybridize([&](const Tensor& a) { return index(a, {constant}); })(x), full({1}, 2.0)));
  EXPECT_TRUE(same(hybridize([](const Tensor& a) { return index(a, {a < 0}); })(x), full({1}, -1.0)));
}

TEST(Arrange, MatchesNumPy) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(same(split(x, {2}, 1)[0], tensor({{0, 1}, {3, 4}})));
  EXPECT_TRUE(same(split(x, 3, 1)[2], reshape(tensor({2, 5}), {2, 1})));
  EXPECT_TRUE(same(array_split(arange(5), 3)[1], tensor({2, 3})));
  EXPECT_TRUE(fails_with("does not divide", [&] { split(x, 2, 1); }));
  EXPECT_TRUE(same(roll(x, 1), tensor({{5, 0, 1}, {2, 3, 4}})));
  EXPECT_TRUE(same(roll(x, {1, -1}, {0, 1}), tensor({{4, 5, 3}, {1, 2, 0}})));
  EXPECT_TRUE(same(tile(arange(2), {2, 2}), tensor({{0, 1, 0, 1}, {0, 1, 0, 1}})));
  EXPECT_TRUE(same(repeat(arange(2), 2), tensor({0, 0, 1, 1})));
  EXPECT_TRUE(same(repeat(arange(3), tensor({2, 0, 1})), tensor({0, 0, 2})));
  EXPECT_TRUE(same(meshgrid({arange(3), arange(2)})[1], tensor({{0, 0, 0}, {1, 1, 1}})));
  EXPECT_TRUE(same(arange(0, 1, 0.25), linspace(0, 1, 4, float32, {}, false)));
}

TEST(Linalg, MatchesNumPy) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(same(diagonal(x, 1), tensor({1, 5})));
  EXPECT_TRUE(same(trace(x), tensor(4)));
  EXPECT_TRUE(same(tril(x), tensor({{0, 0, 0}, {3, 4, 0}})));
  EXPECT_TRUE(same(triu(ones({2, 2}), 1), eye(2, 2, 1)));
  const Tensor gram = tensor({{5, 14}, {14, 50}});
  EXPECT_TRUE(same(dot(x, x.transpose()), gram));
  EXPECT_TRUE(same(dot(x, x.transpose(-2, -1)), gram));
  EXPECT_TRUE(same(tensordot(x, x, {1}, {1}), gram));
  EXPECT_TRUE(same(einsum("ij,kj", {x, x}), gram));
  EXPECT_TRUE(same(einsum("...j, ...j -> ...", {x, x}), tensor({5, 50})));
  EXPECT_TRUE(same(einsum("ii", {gram}), tensor(55)));
  EXPECT_TRUE(fails_with("'j' has the sizes 3 and 2", [&] { einsum("ij,jk", {x, x}); }));
}

TEST(DerivedMath, IsExactWhereItCanBe) {
  for (const DType dtype : {float32, float64}) {
    EXPECT_TRUE(same(log2(exp2(arange(-120, 120, 1, dtype))), arange(-120, 120, 1, dtype)));
    EXPECT_TRUE(same(log10(tensor({1e-3, 1e3, 1e9, 1e15}, dtype)), tensor({-3, 3, 9, 15}, dtype)));
  }
  EXPECT_TRUE(same(right_shift(tensor({-128, -128, 127, 127}, int8), tensor({6, 7, 6, 8}, int8)),
                   tensor({-2, -1, 1, 0}, int8)));
  EXPECT_TRUE(same(brim::std(tensor({1.0, 5.0})), tensor(2.0)));
}

TEST(Cumsum, AddsAlongAnyAxisOfALargeTensor) {
  for (const int axis : {0, 1, 2}) {
    const Tensor x = randint(-9, 9, {3, 40, 1100});
    const Tensor sums = on_threads(3, [&] { return cumsum(x, axis); });
    EXPECT_TRUE(same(concatenate({slice(sums, axis, 0, 1), diff(sums, 1, axis)}, axis), x));
  }
}

TEST(EverydayFunctions, ServeSizesThatTheyWereNotTracedWith) {
  const TensorFunction function = [](const Tensors& inputs) {
    const Tensor& x = inputs[0];
    const Tensor rows = arange(x.size(0));
    const Tensor gram = einsum("bi,ci->bc", {x, x});
    return Tensors{index(x, {rows, argmax(x, 1)}),
                   index(x, {Slice{1, -1}, newaxis, -1}),
                   index_put(x, {rows, 0}, cumsum(rows)),
                   index_put(x, {x > 0}, 0),
                   index_put(x, {-1, Slice{1}}, 7),
                   tril(gram) + diag(diagonal(gram)),
                   roll(x, 1, 0),
                   tile(x, {2, 1}),
                   repeat(x, x.size(0), 1),
                   array_split(x, 3)[1],
                   tensordot(x, x, {0}, {0})};
  };
  const detail::Runner graph(detail::trace(function, {randn({4, 3})}), true);
  for (const int batch : {1, 7}) {
    const Tensors inputs{randn({batch, 3})};
    const Tensors expected = function(inputs);
    const Tensors results = graph.call(inputs);
    for (size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(same(results[i], expected[i])) << i;
  }
}

}  // namespace
}  // namespace brim::testing
