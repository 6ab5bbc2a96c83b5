// Runs on two ranks at once.

#include <brim/graph/runtime/plan.h>
#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>

#include "cuda/on_gpu.h"

namespace brim::testing {
namespace {

using distributed::rank;

class TwoRanks : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!distributed::is_available()) GTEST_SKIP() << "skipped: no MPI";
    ASSERT_EQ(distributed::world_size(), 2);
  }
};

class TwoRanksOnGpu : public OnGpu {
 protected:
  void SetUp() override {
    if (!distributed::is_available() || !cuda::is_available()) GTEST_SKIP() << "this needs MPI and a GPU";
    OnGpu::SetUp();
  }
};

/// The weights after two shuffled epochs, in batches of 8 samples in all.
TensorDict trained(bool is_shared, bool is_hybridized, Device device) {
  manual_seed(0);
  const Tensor points = randn({20, 3}).to(device);
  const Tensor values = randn({20, 1}).to(device);
  manual_seed(is_shared ? rank() : 0);
  const nn::Sequential net{nn::Linear(3, 4), nn::Tanh(), nn::Linear(4, 1)};
  net.to(device);
  data::DataLoader loader({points, values}, {.batch_size = is_shared ? 4 : 8, .shuffle = true});
  if (is_shared) {
    loader = distributed::shard(loader);
    distributed::broadcast(net);
  }
  const optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const auto step = [&](const Tensor& x, const Tensor& y) {
    sgd.zero_grad();
    nn::mse_loss(net(x), y).backward();
    if (is_shared) distributed::average_gradients(net.parameters());
    sgd.step();
    return y;
  };
  const auto graph = hybridize(step);
  while (loader.epoch() < 2) {
    for (auto [x, y] : loader) is_hybridized ? graph(x, y) : step(x, y);
  }
  return net.state_dict();
}

TEST_F(TwoRanks, MatchOneProcessAtTwiceTheBatch) {
  const TensorDict expected = trained(false, false, "cpu");
  for (const bool is_hybridized : {false, true}) {
    for (const auto& [name, weight] : trained(true, is_hybridized, "cpu")) {
      EXPECT_TRUE(close(weight, expected.at(name), 1e-6)) << name;
    }
  }
}

TEST_F(TwoRanksOnGpu, MatchItOnTheGpuToo) {
  const TensorDict expected = trained(false, false, "cpu");
  for (const auto& [name, weight] : trained(true, true, "cuda")) expect_agrees(weight, expected.at(name), name);
}

TEST_F(TwoRanksOnGpu, ExchangeInAPlanThatHasNoKernelThere) {
  const auto mean_on_cpu = hybridize([](const Tensor& x) { return distributed::average(x).to("cpu"); });
  EXPECT_TRUE(same(mean_on_cpu(full({3}, 2 * rank(), float32).to("cuda")), ones({3})));
}

TEST_F(TwoRanksOnGpu, KeepAnExchangeOutOfRecordedCudaGraphs) {
  const TensorFunction function = [](const Tensors& in) {
    Tensor y = in[0];
    for (int i = 0; i < 4; ++i) y = cumsum(y, 0);
    return Tensors{distributed::average(y)};
  };
  const Tensor example = zeros({2}).to("cuda");
  const detail::Runner runner(detail::trace(function, {example}));
  for (int call = 0; call < 6; ++call) {
    const Tensor x = (tensor({2.F, 0.F}) * (rank() + call)).to("cuda");
    expect_same(runner.call({x})[0], tensor({1.F, 4.F}) * (2 * call + 1));
  }
  EXPECT_FALSE(runner.plan_for({example})->is_replayed());
}

}  // namespace
}  // namespace brim::testing
