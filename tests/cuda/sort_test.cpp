// What is made of the GPU's sort, against the CPU.

#include <brim/framework/util/check.h>

#include "on_gpu.h"

namespace brim::testing {
namespace {

class Sorting : public OnGpu {
 protected:
  /// One run, several, and several rounds of merging.
  static std::vector<Shape> shapes() { return {{70, 3}, {3, 1025}, {is_brief() ? 4500 : 1'000'003, 1}}; }
  static int64_t longest_axis(const Shape& shape) { return shape[0] > shape[1] ? 0 : 1; }
};

TEST_F(Sorting, KeepsEqualElementsInOrderAndNanLargest) {
  for (const DType dtype : {uint8, int64, bfloat16, float64}) {
    for (const Shape& shape : shapes()) {
      Tensor x = randint(-100, 100, shape).astype(dtype);
      if (is_floating(dtype)) x = where(x == 7, std::nan(""), where(x == 8, -0.0, where(x == 9, -HUGE_VAL, x)));
      const int64_t axis = longest_axis(shape);
      const std::string label = detail::text("{} {}", dtype, shape);
      expect_same(argsort(x.to("cuda"), axis), argsort(x, axis), label);
      for (const int64_t k : {int64_t{2}, int64_t{x.size(axis)} * 2 / 3}) {
        expect_same(topk(x.to("cuda"), k, axis).indices, topk(x, k, axis).indices, label);
      }
    }
  }
}

TEST_F(Sorting, FindsMedians) {
  for (const Shape& shape : shapes()) {
    const int64_t axis = longest_axis(shape);
    const Tensor x = randn(shape);
    expect_same(brim::median(x.to("cuda"), axis), brim::median(x, axis));
    const Tensor spoilt = where(x == max(x), std::nan(""), x);
    expect_same(brim::median(spoilt.to("cuda"), axis), brim::median(spoilt, axis));
  }
}

TEST_F(Sorting, AddsUpdatesInTheOrderInWhichTheyAreListed) {
  const int64_t length = is_brief() ? 2100 : 70'001;
  for (const int64_t size : {1, 9, 5000}) {
    for (const int64_t lines : {1, 3}) {
      const Tensor x = randn({size, 3});
      const Tensor indices = randint(-size, size, {length, lines});
      const Tensor updates = randn({length, 3});
      expect_same(scatter_add(x.to("cuda"), indices.to("cuda"), updates.to("cuda"), 0),
                  scatter_add(x, indices, updates, 0), detail::text("into {} by {}", size, lines));
    }
  }
}

TEST_F(Sorting, ReportsABadIndexAmongManyAndAddsTheOthers) {
  const Tensor sums =
      scatter_add(zeros({3}, float32, "cuda"), tensor({2, -4, -1, 0}).to("cuda"), ones({4}, float32, "cuda"), 0);
  EXPECT_TRUE(fails_with("index -4 is out of range", [] { cuda::synchronize(); }));
  expect_same(sums, tensor({1.0, 0.0, 2.0}));
}

}  // namespace
}  // namespace brim::testing
