#include "toy.h"

#include "testing.h"

namespace brim::testing {
namespace {

/// The loss of each step, and then the first weight.
Tensors trained(Device device, bool hybridized) {
  manual_seed(0);
  const nn::Sequential net{nn::Linear(3, 8), nn::ReLU(), nn::Linear(8, 2)};
  net.to(device);
  const optim::Adam adam(net.parameters(), {.lr = 0.05});
  const auto step = [&](const Tensor& x) {
    adam.zero_grad();
    Tensor loss = nn::mse_loss(net(x), slice(x, 1, 0, 2) * 2);
    loss.backward();
    adam.step();
    return loss;
  };
  const auto graph = hybridize(step);
  const Tensor x = randn({16, 3}).to(device);
  Tensors results;
  for (int i = 0; i < 10; ++i) results.push_back((hybridized ? graph(x) : step(x)).detach().to("cpu"));
  results.push_back(net.parameters()[0].detach().to("cpu"));
  return results;
}

TEST(Toy, TrainsAsTheCpuDoesAndFusesItsPrograms) {
  toy::counts = {};
  const Tensors expected = trained("cpu", true);
  EXPECT_LT(expected[9].item<double>(), expected[0].item<double>() / 2);
  EXPECT_EQ(toy::counts.plans, 0);
  std::vector<int64_t> programs;
  for (const bool hybridized : {false, true}) {
    const Tensors results = trained("toy", hybridized);
    for (size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(close(results[i], expected[i], 1e-5)) << i;
    programs.push_back(std::exchange(toy::counts.programs, 0));
  }
  EXPECT_GT(toy::counts.plans, 0);
  EXPECT_LT(programs[1], programs[0]);
  EXPECT_EQ(toy::counts.buffers, 0);
}

TEST(Toy, RunsAFileThatTheCpuWrote) {
  const TemporaryFolder folder;
  const nn::Sequential net{nn::Linear(3, 4), nn::Tanh()};
  const Tensor x = randn({5, 3});
  net.export_to(folder / "net.brim", x);
  const auto loaded = load(folder / "net.brim");
  loaded.to("toy");
  const Tensor y = loaded(x.to("toy"));
  EXPECT_EQ(to_string(y.device()), "toy");
  EXPECT_TRUE(close(y.to("cpu"), net(x), 1e-6));
}

TEST(Toy, NamesAKernelThatItLacks) {
  EXPECT_TRUE(fails_with("cumsum: there is no kernel for device toy", [] { cumsum(ones({3}).to("toy")); }));
  EXPECT_TRUE(fails_with("the devices are cpu, cuda, toy", [] { Device("tpu"); }));
}

}  // namespace
}  // namespace brim::testing
