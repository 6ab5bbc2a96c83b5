// Functions that would ask too much of one kernel if all of them were fused.

#include <brim/framework/util/check.h>

#include "on_gpu.h"

namespace brim::testing {
namespace {

class Limits : public OnGpu {
 protected:
  void compare(const TensorFunction& function, const Tensors& inputs, const std::string& label) {
    Tensors moved;
    for (const Tensor& input : inputs) moved.push_back(input.to("cuda"));
    const Tensors expected = function(inputs);
    const Tensors results = hybridize(function)(moved);
    for (size_t i = 0; i < results.size(); ++i) expect_same(results[i], expected[i], label);
  }

  /// Small whole numbers, whose sums are exact in any order.
  static Tensors whole_numbers(int count, const Shape& shape, DType dtype) {
    Tensors inputs;
    for (int i = 0; i < count; ++i) inputs.push_back(randint(-2, 3, shape).astype(dtype));
    return inputs;
  }
};

TEST_F(Limits, ManySumsFitInSharedMemory) {
  for (const auto& [dtype, count] : {std::pair{float32, 13}, {bfloat16, 7}, {complex128, 13}, {float16, 24}}) {
    for (const int64_t axis : {0, 1}) {
      if (is_brief() && (axis == 1 || count > 13)) continue;
      const TensorFunction sums = [axis, count = count](const Tensors& x) {
        // Each term comes from the one before, so that fusion would make them all one kernel.
        Tensors results{x[0] + x[1]};
        while (std::ssize(results) < count) results.push_back(x[1] - results.back());
        for (Tensor& term : results) term = sum(term, axis, true);
        return results;
      };
      compare(sums, whole_numbers(2, {256, 512}, dtype), detail::text("{} sums in {}", count, dtype));
    }
  }
}

TEST_F(Limits, ManyStridedArraysFitInTheParameters) {
  const TensorFunction total = [](const Tensors& x) {
    Tensors results{x[0]};
    // Each has another order of axes, so that none can be merged.
    Ints order{0, 1, 2, 3, 4, 5, 6, 7};
    for (size_t i = 1; i < x.size(); ++i) {
      std::swap(order[i % 8], order[i / 2 % 7]);
      results.push_back(results.back() + transpose(x[i], order));
    }
    return results;
  };
  compare(total, whole_numbers(40, Ints(8, 2), float32), "40 arrays of rank 8");
}

}  // namespace
}  // namespace brim::testing
