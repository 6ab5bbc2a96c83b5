// Whole steps and models on cuda, and their files.

#include "on_gpu.h"

namespace brim::testing {
namespace {

using Models = OnGpu;

TEST_F(Models, CarryGradientsBetweenDevices) {
  const auto loss_of = [](const Tensor& x, const Tensor& scale) {
    return sum((square((x + 1).to("cuda")) * scale).to("cpu") * 3);
  };
  for (const bool hybridized : {false, true}) {
    const Tensor x = tensor({1.0, 2.0}).requires_grad_();
    const Tensor scale = tensor(2.0).requires_grad_();
    const Tensors grads = grad({hybridized ? hybridize(loss_of)(x, scale) : loss_of(x, scale)}, {x, scale});
    EXPECT_TRUE(grads[0].device().is_cpu() && grads[1].device().is_cpu());
    EXPECT_TRUE(same(grads[0], tensor({24.0, 36.0})));
    EXPECT_TRUE(same(grads[1], tensor(39.0)));
  }
  EXPECT_TRUE(fails_with("move one with `to`", [] { ones({2}) + ones({2}).to("cuda"); }));
}

TEST_F(Models, LoadACheckpointOnAnotherDevice) {
  const TemporaryFolder folder;
  const nn::Linear on_cpu(3, 2);
  const nn::Linear on_gpu(3, 2);
  const optim::Adam adam_on_cpu(on_cpu.parameters());
  const optim::Adam adam_on_gpu(on_gpu.parameters());
  on_gpu.to("cuda");
  on_cpu(randn({4, 3})).sum().backward();
  adam_on_cpu.step();
  save_checkpoint(folder / "cpu", {{"model", on_cpu}, {"optimizer", adam_on_cpu}});
  load_checkpoint(folder / "cpu", {{"model", on_gpu}, {"optimizer", adam_on_gpu}});
  save_checkpoint(folder / "gpu", {{"model", on_gpu}, {"optimizer", adam_on_gpu}});
  EXPECT_EQ(read_file(folder / "gpu"), read_file(folder / "cpu"));
  expect_same(on_gpu.weight().grad(), on_cpu.weight().grad());
  expect_same(adam_on_gpu.state_dict().at("state.0.exp_avg"), adam_on_cpu.state_dict().at("state.0.exp_avg"));
}

nn::Sequential small_net() {
  manual_seed(3);
  return nn::Sequential{nn::ReflectionPad2d(1), nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::ReLU(),
                        nn::MaxPool2d(2),       nn::Flatten(),       nn::Dropout(0.25),  nn::Linear(36, 5)};
}

/// The loss of each step, and then the last layer's weight.
template <class Optimizer>
Tensors trained(Device device, bool hybridized, const Optimizer& make_optimizer) {
  const nn::Sequential net = small_net();
  net.to(device);
  const auto optimizer = make_optimizer(net.parameters());
  const optim::lr_scheduler::CosineAnnealingLR schedule(optimizer, 10);
  const auto step = [&](const Tensor& images, const Tensor& labels) {
    optimizer.zero_grad();
    Tensor loss = nn::cross_entropy(net(images), labels);
    loss.backward();
    optimizer.step();
    schedule.step();
    return loss;
  };
  const auto planned = hybridize(step);
  Tensors results;
  for (int i = 0; i < 7; ++i) {
    const Tensor images = randn({8, 2, 6, 6}).to(device);
    const Tensor labels = randint(0, 5, {8}).to(device);
    results.push_back(hybridized ? planned(images, labels) : step(images, labels));
  }
  results.push_back(net.parameters().end()[-2].value());
  return results;
}

TEST_F(Models, TrainAsOnTheCpu) {
  const auto verify = [&](const auto& make_optimizer) {
    const Tensors expected = trained("cpu", false, make_optimizer);
    EXPECT_FALSE(close(expected.back(), small_net().parameters().end()[-2], 1e-3));
    for (const bool hybridized : {false, true}) {
      const Tensors results = trained("cuda", hybridized, make_optimizer);
      for (size_t i = 0; i < results.size(); ++i) expect_agrees(results[i], expected[i], "step " + std::to_string(i));
    }
  };
  verify([](const Tensors& parameters) { return optim::SGD(parameters, {.lr = 0.05, .momentum = 0.9}); });
  verify([](const Tensors& parameters) { return optim::AdamW(parameters, {.lr = 0.01, .eps = 1e-3}); });
}

TEST_F(Models, RunFromAFileOnEitherDevice) {
  const TemporaryFolder folder;
  const nn::Sequential net = small_net();
  net.eval();
  const Tensor x = randn({3, 2, 6, 6});
  const Tensor expected = net(x);
  net.to("cuda");
  net.export_to(folder / "net.brim", x.to("cuda"));
  const auto loaded = load(folder / "net.brim");
  EXPECT_TRUE(close(loaded(x), expected, 1e-6));
  EXPECT_TRUE(fails_with("a weight is on cpu", [&] { loaded(x.to("cuda")); }));
  loaded.to("cuda");
  expect_agrees(loaded(x.to("cuda")), expected);
}

TEST_F(Models, TakeTwoKernelsForAConvolutionWithItsNormAndActivation) {
  const nn::Sequential net{nn::Conv2d(4, 4, 3), nn::BatchNorm2d(4), nn::ReLU()};
  net.eval();
  const auto untaped = no_grad();
  const Tensor x = transpose(randn({2, 5, 5, 4}), {0, 3, 1, 2});
  const Tensor expected = net(x);
  net.to("cuda");
  net.hybridize();
  net(x.to("cuda"));
  const Profile profile;
  expect_agrees(net(x.to("cuda")), expected);
  ASSERT_EQ(profile.plans().size(), 1);
  EXPECT_EQ(profile.plans()[0].kernel_count, 2) << profile.plans()[0].text;
  EXPECT_NE(profile.plans()[0].text.find("add, scale_shift, relu"), std::string::npos) << profile.plans()[0].text;
}

TEST_F(Models, RunAGraphBuiltByHand) {
  const Graph graph;
  const Tensor x = graph.input("x", {any_size});
  const Tensor y = x * tensor({2.0}) + arange(x.size(0), float32);
  expect_same(Executor(graph, "cuda").run({{"x", tensor({1.0, 2.0})}}, {y})[0], tensor({2.0, 5.0}));
}

}  // namespace
}  // namespace brim::testing
