// Plans that are captured and replayed as one CUDA graph.

#include <brim/graph/runtime/plan.h>
#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>

#include "on_gpu.h"

namespace brim::testing {
namespace {

/// Brim's kernels, cuBLASLt's and cuDNN's, and a number from the CPU. All its sums are exact.
class MixedPlan {
 public:
  /// On the GPU, and on the CPU.
  std::pair<Tensor, Tensor> call() const {
    const Tensor x = randint(-2, 3, {2, 8, 6, 6}, float32);
    const Tensor shift = randint(0, 9, {}, float32);
    return {runner_.call({x.to("cuda"), shift, moved_weight_})[0], function({x, shift, weight_})[0]};
  }
  bool is_replayed() const { return runner_.plan_for(examples_)->is_replayed(); }

 private:
  static Tensors function(const Tensors& in) {
    const Tensor y = convolution(ceil(abs(in[0] - in[1])) - in[0], in[2]);
    return {cumsum(matmul(cumsum(y, 1), y), 3)};
  }

  Tensor weight_ = randint(-1, 2, {8, 8, 3, 3}, float32);
  Tensor moved_weight_ = weight_.to("cuda");
  Tensors examples_{zeros({2, 8, 6, 6}).to("cuda"), zeros({}), moved_weight_};
  detail::Runner runner_{detail::trace(function, examples_)};
};

using Capture = OnStandIn;

// The first, since a process loads a kernel only once.
TEST_F(Capture, ThatFailsLeavesThePlanToRunKernelByKernel) {
  for (const char* function : {"cuModuleLoadData", "cuStreamBeginCapture", "cuLaunchKernel", "cublasLtMatmul",
                               "cudnnBackendExecute", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"}) {
    const MixedPlan plan;
    for (int call = 0; call < 5; ++call) {
      if (call == 2) StandIn::get()->stand_in_fail(function);
      const auto [result, expected] = plan.call();
      expect_same(result, expected, function);
    }
    EXPECT_FALSE(plan.is_replayed()) << function;
  }
  const MixedPlan next;
  for (int call = 0; call < 3; ++call) next.call();
  EXPECT_TRUE(next.is_replayed());
}

TEST_F(Capture, LeavesOneLaunchAndNoWaitForEachCall) {
  const MixedPlan plan;
  for (int call = 0; call < 6; ++call) plan.call();
  const auto call = [&] { plan.call(); };
  EXPECT_EQ(calls_of("cuGraphLaunch", call), 1);
  for (const char* function : {"cuLaunchKernel", "cublasLtMatmul", "cudnnBackendExecute", "cuStreamSynchronize",
                               "cuMemcpyHtoD", "cuMemcpyDtoH", "cuMemAllocFromPoolAsync"}) {
    EXPECT_EQ(calls_of(function, call), 0) << function;
  }
}

using Smoke = OnGpu;

TEST_F(Smoke, Graph) {
  const MixedPlan plan;
  for (int call = 0; call < 6; ++call) {
    const auto [result, expected] = plan.call();
    expect_same(result, expected);
  }
  EXPECT_TRUE(plan.is_replayed());
}

using Replay = OnGpu;

TEST_F(Replay, LeavesEarlierResultsIntact) {
  const TensorFunction function = [](const Tensors& in) {
    Tensor y = in[0];
    for (int i = 0; i < 4; ++i) y = cumsum(y * in[1], i % 2) + in[2];
    return Tensors{y, transpose(y)};
  };
  const Tensor fixed = randint(0, 3, {3, 5});
  const Tensor moved = fixed.to("cuda");
  const detail::Runner runner(detail::trace(function, {moved, tensor(1), moved}));
  for (int call = 0; call < 12; ++call) {
    const Tensor x = randint(0, 9, {3, 5});
    // The last input stays the same for a while, as a weight does, and then changes.
    const int shift = call < 6 ? 0 : call;
    const Tensors results = runner.call({x.to("cuda"), tensor(call), shift == 0 ? moved : moved + shift});
    const Tensors expected = function({x, tensor(call), fixed + shift});
    for (size_t i = 0; i < results.size(); ++i) expect_same(results[i], expected[i], "call " + std::to_string(call));
  }
  EXPECT_TRUE(runner.plan_for({moved, tensor(1), moved})->is_replayed());
}

}  // namespace
}  // namespace brim::testing
