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

/// Adds to two cells, with kernels enough for a graph.
struct Counters {
  Tensor first = Buffer(zeros({300}, float32, "cuda"));
  Tensor second = Buffer(zeros({300}, float32, "cuda"));
  TensorFunction step = hybridize(TensorFunction([this](const Tensors& x) {
    const Tensor total = slice(cumsum(cumsum(cumsum(x[0], 0), 0), 0), 0, 0, 1);
    second.assign(second + first);
    first.assign(first + total);
    return Tensors{total};
  }));

  void call() const { step({ones({300}, float32, "cuda")}); }
};

TEST_F(Replay, LeavesACellsOldValueToWhoeverHoldsIt) {
  const Counters counters;
  for (int call = 1; call <= 90; ++call) {
    counters.call();
    if (call == 8 || call == 9 || call == 80) expect_same(counters.first.value(), full({300}, call, float32));
    if (call == 20) empty_cache();
  }
  expect_same(counters.second.value(), full({300}, 89 * 90 / 2, float32));
}

TEST_F(Capture, UpdatesCellsWhereTheyLie) {
  const Counters counters;
  const auto address = [&] { return detail::array_of(counters.first.value()).data; };
  for (int call = 0; call < 6; ++call) counters.call();
  const std::byte* before = address();
  EXPECT_EQ(calls_of("cuGraphLaunch", [&] { counters.call(); }), 1);
  EXPECT_EQ(address(), before);
}

TEST_F(Replay, HoldsAllTheStepsOfAScan) {
  const TensorFunction function = [](const Tensors& in) {
    const auto step = [&](const Tensor& carry, const Tensor& x) {
      const Tensor next = clip(matmul(carry, in[1]) + x, -3, 3);
      return std::pair{next, next - carry};
    };
    const auto [last, ys] = scan(step, sum(in[0], 0), in[0]);
    return Tensors{last, ys};
  };
  const Tensor weight = randint(-1, 2, {8, 8}, float32);
  const Tensors examples{zeros({9, 4, 8}).to("cuda"), weight.to("cuda")};
  const detail::Runner runner(detail::trace(function, examples));
  for (int call = 0; call < 8; ++call) {
    const Tensor xs = randint(-2, 3, {9, 4, 8}, float32);
    const Tensors results = runner.call({xs.to("cuda"), examples[1]});
    const Tensors expected = function({xs, weight});
    for (size_t i = 0; i < results.size(); ++i) expect_same(results[i], expected[i], "call " + std::to_string(call));
  }
  EXPECT_TRUE(runner.plan_for(examples)->is_replayed());
}

TEST_F(Replay, KeepsWhatIsOnTheCpuApart) {
  const TensorFunction function = [](const Tensors& in) {
    const auto step = [](const Tensor& carry, const Tensor& x) { return std::pair{carry + x, tensor(7.0)}; };
    const auto [last, sevens] = scan(step, sum(in[1], 0), in[1]);
    return Tensors{stack({abs(in[0]) * sum(in[1]), max(last)}), sevens.to(in[1].device())};
  };
  const TensorFunction unscanned = [](const Tensors& in) {
    return Tensors{stack({abs(in[0]) * sum(in[1]), max(in[1])})};
  };
  for (const TensorFunction& eager : {function, unscanned}) {
    const TensorFunction planned = hybridize(eager);
    for (int call = 0; call < 6; ++call) {
      const Tensor x = randint(0, 9, {4, 3}, float32);
      const Tensors results = planned({tensor(-2.0 * call), x.to("cuda")});
      const Tensors expected = eager({tensor(-2.0 * call), x});
      for (size_t i = 0; i < results.size(); ++i) expect_same(results[i], expected[i], "call " + std::to_string(call));
    }
  }
}

TEST_F(Capture, ThatCannotBeLaunchedChangesNoState) {
  const Tensor steps = Buffer(zeros({}));
  const Tensor total = Buffer(zeros({9}, float32, "cuda"));
  const auto step = hybridize([&](const Tensor& x) {
    total.assign(total + cumsum(cumsum(cumsum(x, 0), 0), 0));
    steps.assign(steps + 1);
    return sum(x);
  });
  const Tensor x = (arange(9) == 8).astype(float32).to("cuda");
  for (int call = 0; call < 6; ++call) step(x);
  StandIn::get()->stand_in_fail("cuGraphLaunch");
  EXPECT_TRUE(fails_with("launching a graph failed", [&] { step(x); }));
  EXPECT_EQ(steps.item<int>(), 6);
  expect_same(total.value(), x.to("cpu") * 6);
}

TEST_F(Replay, SharesItsMemoryWithOtherGraphs) {
  const auto function = [](const Tensor& x) { return cumsum(cumsum(cumsum(x, 0) > 3, 0) * 2, 0) + cumsum(x, 0); };
  const auto planned = hybridize(function);
  for (int call = 0; call < 30; ++call) {
    // The larger plan comes late, and needs more memory than the first has.
    const Tensor x = randint(0, 3, {call > 8 && call % 2 == 0 ? 2000 : 50});
    expect_same(planned(x.to("cuda")), function(x), "call " + std::to_string(call));
  }
}

}  // namespace
}  // namespace brim::testing
