// A hybridized model and an eager twin go through the same events, and must agree after each.

#include <thread>

#include "testing.h"

namespace brim::testing {
namespace {

nn::Sequential make_net() {
  manual_seed(1);
  const nn::Conv2d twice(16, 16, 3, {.padding = 1, .padding_mode = PadMode::reflect});
  return nn::Sequential{
      nn::Conv2d(3, 16, 3),     nn::BatchNorm2d(16), nn::Tanh(),       twice, nn::Dropout(0.25), twice,
      nn::AdaptiveAvgPool2d(1), nn::Flatten(),       nn::Linear(16, 4)};
}

class FollowsEager : public ::testing::Test {
 protected:
  FollowsEager() { graph.hybridize(); }

  /// Gives the same random numbers to both.
  void expect_same(const std::function<Tensor(const nn::Sequential&)>& event, double tolerance = 1e-4) {
    manual_seed(++seed);
    const Tensor expected = event(eager);
    manual_seed(seed);
    EXPECT_TRUE(close(event(graph), expected, tolerance));
    for (const auto& [name, value] : eager.state_dict()) {
      EXPECT_TRUE(close(graph.state_dict().at(name), value, tolerance)) << name;
    }
  }
  void expect_same_call(const Tensor& input) {
    expect_same([&](const nn::Sequential& net) { return net(input); });
    const auto untaped = no_grad();
    expect_same([&](const nn::Sequential& net) { return net(input); });
  }

  const nn::Sequential eager = make_net();
  const nn::Sequential graph = make_net();
  const Tensor x = randn({4, 3, 14, 14});
  uint64_t seed = 0;
};

Tensor gradients_of(const nn::Module& net) {
  Tensors all;
  for (const Tensor& parameter : net.parameters()) all.push_back(flatten(parameter.grad()));
  return concatenate(all);
}

TEST_F(FollowsEager, ThroughTrainAndEvalWithRunningStatistics) {
  for (const bool training : {true, false, true, false}) {
    eager.train(training);
    graph.train(training);
    expect_same_call(x + static_cast<double>(seed));
  }
}

TEST_F(FollowsEager, ThroughFreshDropoutMasks) {
  expect_same([&](const nn::Sequential& net) {
    const Tensor first = net(x);
    const Tensor second = net(x);
    EXPECT_FALSE(allclose(first, second));
    return stack({first, second});
  });
}

TEST_F(FollowsEager, ThroughAChangingLearningRate) {
  expect_same([&](const nn::Sequential& net) {
    const optim::SGD sgd(net.parameters(), {.lr = 0.5, .momentum = 0.5});
    const optim::lr_scheduler::CosineAnnealingLR schedule(sgd, 8);
    const std::function train = [&] {
      sgd.zero_grad();
      mean(square(net(x) - 1)).backward();
      sgd.step();
      schedule.step();
    };
    const std::function<void()> step = &net == &graph ? std::function<void()>(hybridize(train)) : train;
    for (int i = 0; i < 6; ++i) {
      if (i == 3) sgd.lr().assign(0.1);
      step();
    }
    return sgd.lr().value();
  });
}

TEST_F(FollowsEager, ThroughWeightsThatAreLoadedAfterTheFirstCall) {
  eager.eval();
  graph.eval();
  expect_same_call(x);
  TensorDict state = eager.state_dict();
  for (auto& [name, value] : state) value = is_floating(value.dtype()) ? value * 1.5 + 0.01 : value;
  eager.load_state_dict(state);
  graph.load_state_dict(state);
  expect_same_call(x);
}

TEST_F(FollowsEager, ThroughANewShapeAndANewDtype) {
  for (const Tensor& input : {x, randn({2, 3, 9, 21}), x}) expect_same_call(input);
  eager.to(float64);
  graph.to(float64);
  expect_same_call(x.astype(float64));
}

TEST_F(FollowsEager, ThroughTwoForwardsBeforeOneBackwardOfALayerUsedTwice) {
  const Tensor other = randn(x.shape());
  expect_same([&](const nn::Sequential& net) {
    const Tensor first = net(x);
    sum(first * net(other)).backward();
    return gradients_of(net);
  });
}

TEST_F(FollowsEager, WithAResultThatIsKeptAcrossCalls) {
  const auto untaped = no_grad();
  expect_same([&](const nn::Sequential& net) {
    Tensor kept = net(x);
    for (int i = 0; i < 3; ++i) net(x * i);
    return kept;
  });
}

TEST_F(FollowsEager, WhenFourThreadsMakeTheFirstCall) {
  eager.eval();
  graph.eval();
  Tensors results(4);
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] {
        const auto untaped = no_grad();
        results[i] = graph(x * i);
      });
    }
  }
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(close(results[i], eager(x * i), 1e-4));
}

}  // namespace
}  // namespace brim::testing
