#include <brim/graph/runtime/memory_planner.h>
#include <brim/graph/runtime/plan.h>
#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>
#include <brim/ops/define.h>

#include <random>

#include "testing.h"

namespace brim::testing {
namespace {

std::shared_ptr<const detail::Plan> plan_of(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  return detail::Runner(detail::trace([&](const Tensors& in) { return Tensors{function(in[0])}; }, {x})).plan_for({x});
}

TEST(Plan, DropsDeadCodeRepeatsSizesAndViews) {
  const auto function = [](const Tensor& x) {
    const Tensor unused = tanh(x);
    return (exp(x) + exp(x)).reshape({x.size(0) * x.size(1)});
  };
  EXPECT_EQ(plan_of(function, ones({2, 3}))->kernel_count(), 1);
}

TEST(Plan, KeepsApartWhatOnlyLooksAlike) {
  const auto function = hybridize([](const Tensor& x) {
    return Tensors{1 / (x * 0.0), 1 / (x * -0.0), x.sum(0), x.sum(1), rand({4}) - rand({4})};
  });
  const Tensors results = function(tensor({{1.0, 2.0}}));
  EXPECT_TRUE(same(results[0], -results[1]));
  EXPECT_TRUE(same(results[2], tensor({1.0, 2.0})));
  EXPECT_TRUE(same(results[3], tensor({3.0})));
  EXPECT_TRUE(all(results[4] != 0).item<bool>());
}

struct Vanishing {
  static constexpr std::string_view name = "vanishing";
  static constexpr detail::Traits traits{};

  static detail::Outputs infer(detail::Arrays inputs) { return {inputs[0]}; }
  static std::optional<Tensors> expand(std::span<const Tensor> inputs) { return Tensors{zeros(inputs[0].shape())}; }
  static Tensors gradient(const detail::Backward& backward) { return {backward.grad() * 3}; }
};

TEST(Plan, DifferentiatesAnOperatorThatExpandsToAConstant) {
  const Parameter x(tensor({1.0, 2.0}));
  const Tensor y = hybridize([](const Tensor& z) { return sum(detail::call(Vanishing(), {z}) + z); })(x);
  EXPECT_EQ(y.item<float>(), 3);
  EXPECT_TRUE(same(grad({y}, {x})[0], tensor({4.0, 4.0})));
}

TEST(Plan, RunsAChainInTwoBuffers) {
  const auto chain = [](Tensor x) {
    for (int i = 0; i < 20; ++i) x = sin(x);
    return x;
  };
  EXPECT_LE(plan_of(chain, ones({1024}))->arena_bytes(), 2 * 4096);
}

TEST(MemoryPlanner, NeverOverlapsLiveBuffers) {
  std::mt19937 random(3);
  std::vector<detail::Lifetime> buffers(400);
  for (int i = 0; i < 400; ++i) buffers[i] = {int64_t(random() % 5000), i / 2, i / 2 + int(random() % 12)};
  const auto [offsets, bytes] = detail::plan_memory(buffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    ASSERT_LE(offsets[i] + buffers[i].bytes, bytes);
    for (size_t k = 0; k < i; ++k) {
      ASSERT_TRUE(buffers[k].last < buffers[i].first || offsets[k] + buffers[k].bytes <= offsets[i] ||
                  offsets[i] + buffers[i].bytes <= offsets[k]);
    }
  }
  EXPECT_LE(bytes, 24 * 5056);  // at most 24 buffers live at once
}

TEST(ByHand, FeedsAndFetchesAtAnySize) {
  const Graph graph;
  const Tensor x = graph.input("x", {any_size, 2});
  const Tensor shift = graph.input("shift", {});
  const Parameter w(tensor({1.0, 10.0}));
  const Tensor y = mean(square(x) * w, 0);
  const Tensor shifted = y + shift;
  const Tensors grads = graph.gradients(y, {x, w});
  const Executor executor(graph);

  const Tensors results = executor.run({{"x", tensor({{1.0, 2.0}, {3.0, 4.0}})}}, {y, grads[0], grads[1]});
  EXPECT_TRUE(same(results[0], tensor({5.0, 100.0})));
  EXPECT_TRUE(same(results[1], tensor({{1.0, 20.0}, {3.0, 40.0}})));
  EXPECT_TRUE(same(results[2], tensor({5.0, 10.0})));
  w.assign(2);
  EXPECT_TRUE(same(executor.run({{"x", ones({3, 2})}, {"shift", tensor(1.0)}}, {shifted})[0], tensor({3.0, 3.0})));

  EXPECT_TRUE(fails_with("'shift' is needed", [&] { executor.run({{"x", ones({3, 2})}}, {shifted}); }));
  EXPECT_TRUE(fails_with("must have shape (?, 2)", [&] { executor.run({{"x", ones({3, 1})}}, {y}); }));
  EXPECT_TRUE(fails_with("must be float32", [&] { executor.run({{"x", ones({3, 2}, int8)}}, {y}); }));
  EXPECT_TRUE(fails_with("no input 'z'", [&] { executor.run({{"z", ones({})}}, {y}); }));
  EXPECT_TRUE(fails_with("not known until the graph runs", [&] { static_cast<void>(x.size(0) > 1); }));
  EXPECT_TRUE(fails_with("do not broadcast", [&] { x + ones({3}); }));
  EXPECT_TRUE(fails_with("another graph", [&] { x + Graph().input("x", {2}); }));
}

/// A copy whose planned kernel is wrong, either itself or in its gradient.
struct Faulty {
  static constexpr std::string_view name = "faulty";
  static constexpr detail::Traits traits{};
  bool is_wrong = true;

  static detail::Outputs infer(detail::Arrays in) { return {detail::broadcast_layout(name, in, in[0].dtype)}; }
  static void run(detail::Arrays in, detail::Arrays out) { detail::copy_array(in[0], out[0]); }
  detail::Kernel prepare(detail::Arrays /*in*/, detail::Arrays /*out*/) const {
    if (!is_wrong) return run;
    return [](detail::Arrays /*in*/, detail::Arrays out) { detail::fill_array(out[0], 1); };
  }
  static Tensors gradient(const detail::Backward& b) { return {detail::call(Faulty{}, {b.grad()})}; }
};

TEST(CheckConsistency, PassesAModelAndLeavesItsStateAlone) {
  nn::Sequential net{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.5)};
  net.hybridize();
  const TensorDict before = net.state_dict();
  check_consistency(net, randn({5, 3}).requires_grad_());
  for (const auto& [name, value] : net.state_dict()) EXPECT_TRUE(same(value, before.at(name))) << name;
  EXPECT_FALSE(net.parameters()[0].grad().defined());
}

TEST(CheckConsistency, AllowsForAGradientWhoseTermsCancel) {
  manual_seed(0);
  check_consistency(nn::Sequential{nn::Conv2d(16, 16, 3), nn::BatchNorm2d(16), nn::Tanh()}, randn({4, 16, 18, 18}));
}

TEST(CheckConsistency, NamesTheFirstNodeThatDiffers) {
  const Tensor x = randn({4}).requires_grad_();
  const auto model = [](const Tensor& input, bool is_wrong) {
    return exp(detail::call(Faulty{is_wrong}, {sin(input)}));
  };
  EXPECT_TRUE(fails_with("node 1 (faulty), in a value", [&] { check_consistency(model, x, true); }));
  EXPECT_TRUE(fails_with("(faulty), in a gradient", [&] { check_consistency(model, x, false); }));
  int calls = 0;
  const auto impure = [&](const Tensor& input) { return input + ++calls; };
  EXPECT_TRUE(fails_with("output 0, from node 0 (add)", [&] { check_consistency(impure, x); }));
}

}  // namespace
}  // namespace brim::testing
