#include <cmath>
#include <numbers>

#include "nn/reference.h"

namespace brim::testing {
namespace {

using namespace optim;
using namespace optim::lr_scheduler;

class Optimizers : public BothModes {
 protected:
  template <class Method, class Options>
  static void expect_as_pytorch(const std::string& name, Options options) {
    SCOPED_TRACE(name);
    const TensorDict expected = reference(name);
    const Parameter parameter(expected.at("start"));
    const Parameter unused(ones({2}));
    options.lr = 0.1;
    const Method optimizer({parameter, unused}, options);
    const auto step = in_this_mode([&](const Tensor& gradient) {
      parameter.set_grad(gradient);
      optimizer.step();
      return parameter.detach();
    });
    for (int i = 0; i < 5; ++i) step(expected.at("gradients")[i]);
    EXPECT_TRUE(close(parameter, expected.at("end"), 1e-6));
    EXPECT_TRUE(same(unused, ones({2})));
  }

  static Tensor rates(const LRScheduler& schedule, int count) {
    const auto step = in_this_mode([&] {
      schedule.step();
      return schedule.get_last_lr();
    });
    Tensors seen;
    for (int i = 0; i < count; ++i) seen.push_back(step());
    return stack(seen);
  }
};
INSTANTIATE_TEST_SUITE_P(Nn, Optimizers, ::testing::Bool(), mode_name);

TEST_P(Optimizers, MatchPyTorch) {
  expect_as_pytorch<SGD>("SGD", SGDOptions{});
  expect_as_pytorch<SGD>("SGDDampened", SGDOptions{.momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1});
  expect_as_pytorch<SGD>("SGDNesterov", SGDOptions{.momentum = 0.9, .nesterov = true, .maximize = true});
  expect_as_pytorch<Adam>("Adam", AdamOptions{});
  expect_as_pytorch<Adam>(
      "AdamAmsgrad",
      AdamOptions{.betas = {0.8, 0.5}, .eps = 0.01, .weight_decay = 0.1, .amsgrad = true, .maximize = true});
  expect_as_pytorch<Adam>("AdamComplex", AdamOptions{.betas = {0.8, 0.5}, .amsgrad = true});
  expect_as_pytorch<AdamW>("AdamW", AdamWOptions{});
}

TEST_P(Optimizers, GroupsHaveOptionsOfTheirOwn) {
  const Parameter first(ones({1}));
  const Parameter second(ones({1}));
  const SGD sgd({first}, {.lr = 1});
  const auto step = in_this_mode([&] {
    for (const Tensor& parameter : sgd.parameters()) parameter.set_grad(ones({1}));
    sgd.step();
    return concatenate({first, second});
  });
  EXPECT_TRUE(close(step(), tensor({0, 1}), 0));
  sgd.add_param_group({second}, {.lr = 4});
  EXPECT_TRUE(close(step(), tensor({-1, -3}), 0));
  sgd.set_options(1, {.lr = 2, .maximize = true});
  EXPECT_TRUE(close(step(), tensor({-2, -1}), 0));
  EXPECT_TRUE(fails_with("listed twice", [&] { sgd.add_param_group({first}, {}); }));
}

TEST_P(Optimizers, Schedules) {
  const SGD sgd({Parameter(ones({1}))}, {.lr = 8});
  EXPECT_TRUE(close(rates(StepLR(sgd, 2, {.gamma = 0.5}), 5), tensor({8, 4, 4, 2, 2}), 0));
  // As in PyTorch, a later schedule falls from the present rate, and rises to the optimizer's first one.
  sgd.lr().assign(5);
  EXPECT_TRUE(close(rates(CosineAnnealingLR(sgd, 3, {.eta_min = 1}), 9),
                    tensor({4.0, 2.0, 1.0, 2.75, 6.25, 8.0, 6.25, 2.75, 1.0}), 1e-12));
  sgd.lr().assign(1);
  const Tensor wave = (1 + cos(arange(1, 401, 1, float64) * (std::numbers::pi / 400))) / 2;
  EXPECT_TRUE(close(rates(CosineAnnealingLR(sgd, 400), 400), wave, 1e-12));
}

TEST_P(Optimizers, ClipGradients) {
  const Tensors parameters{Parameter(zeros({2})), Parameter(zeros({1})), Parameter(zeros({1}))};
  const auto clip_norm = in_this_mode([&] { return nn::clip_grad_norm_(parameters, 6.5); });
  parameters[0].set_grad(tensor({3.0, -4.0}));
  parameters[1].set_grad(tensor({12.0}));
  EXPECT_TRUE(close(clip_norm(), tensor(13), 1e-6));
  EXPECT_TRUE(close(parameters[0].grad(), tensor({1.5, -2.0}), 1e-6));
  EXPECT_TRUE(close(nn::clip_grad_norm_(parameters, 100, INFINITY), tensor(6), 1e-6));
  EXPECT_TRUE(close(nn::clip_grad_norm_(parameters, 100, 1), tensor(9.5), 1e-6));
  nn::clip_grad_value_(parameters, 1.75);
  EXPECT_TRUE(close(parameters[0].grad(), tensor({1.5, -1.75}), 1e-6));
  EXPECT_FALSE(parameters[2].grad().defined());
}

TEST_P(Optimizers, StateFollowsAModuleToAnotherDtype) {
  const nn::Linear layer(1, 1);
  const Adam adam(layer.parameters(), {.lr = 0.25});
  const auto step = in_this_mode([&](const Tensor& x) {
    adam.zero_grad();
    layer(x).sum().backward();
    adam.step();
    return layer.bias().detach();
  });
  const Tensor first = step(ones({1}));
  layer.to(float64);
  EXPECT_TRUE(close(step(ones({1}, float64)), first - 0.25, 1e-6));
  EXPECT_EQ(adam.state_dict().at("state.0.exp_avg").dtype(), float64);
}

struct Training {
  nn::Sequential net{nn::Linear(3, 8, {.bias = false}), nn::BatchNorm1d(8), nn::Tanh(), nn::Dropout(0.25),
                     nn::Linear(8, 2)};
  AdamW adam{net.parameters(), {.lr = 0.05}};
  CosineAnnealingLR schedule{adam, 10};

  Tensor step(const Tensor& x) const {
    adam.zero_grad();
    const Tensor loss = nn::cross_entropy(net(x), (x.sum(1) > 0).astype(uint8));
    loss.backward();
    nn::clip_grad_norm_(net.parameters(), 0.5);
    adam.step();
    schedule.step();
    return loss.detach();
  }
};

TEST(TrainingStep, ResumesHybridizedFromAnEagerState) {
  const Training original;
  const Tensors batches{randn({8, 3}), randn({8, 3}), randn({5, 3})};
  for (const Tensor& x : batches) original.step(x);
  const Training resumed;
  resumed.net.load_state_dict(original.net.state_dict());
  resumed.adam.load_state_dict(original.adam.state_dict());
  resumed.schedule.load_state_dict(original.schedule.state_dict());

  manual_seed(1);
  Tensors losses;
  for (const Tensor& x : batches) losses.push_back(original.step(x));
  manual_seed(1);
  int traces = 0;
  const auto step = hybridize([&](const Tensor& x) {
    ++traces;
    return resumed.step(x);
  });
  for (size_t i = 0; i < batches.size(); ++i) EXPECT_TRUE(close(step(batches[i]), losses[i], 1e-5));
  EXPECT_EQ(traces, 1);
  const TensorDict state = resumed.net.state_dict();
  for (const auto& [name, value] : original.net.state_dict()) EXPECT_TRUE(close(state.at(name), value, 1e-5)) << name;
}

TEST(HalfParameters, KeepFloat32Moments) {
  const Parameter parameter(ones({2}, float16));
  const Adam adam({parameter}, {.lr = 0.25});
  parameter.set_grad(tensor({0.0, 1e-3}, float16));
  adam.step();
  EXPECT_TRUE(same(parameter, tensor({1.0, 0.75}, float16)));
}

TEST(OptimizerErrors, NameTheCause) {
  const Parameter p(ones({1}));
  EXPECT_TRUE(fails_with("SGD: the list of parameters is empty", [] { SGD(Tensors{}); }));
  EXPECT_TRUE(fails_with("parameter 1 is a plain value", [&] { Adam({p, ones({1})}); }));
  EXPECT_TRUE(fails_with("parameter 1 is listed twice", [&] { Adam({p, p}); }));
  EXPECT_TRUE(fails_with("AdamW: lr must be at least 0", [&] { AdamW({p}, {.lr = -1}); }));
  EXPECT_TRUE(fails_with("betas must be", [&] { Adam({p}, {.betas = {0.9, 1}}); }));
  EXPECT_TRUE(fails_with("nesterov needs a momentum", [&] { SGD({p}, {.nesterov = true}); }));
  EXPECT_TRUE(fails_with("step_size must be at least 1", [&] { StepLR(SGD({p}), 0); }));
  EXPECT_TRUE(fails_with("missing keys: state.0.step", [&] { Adam({p}).load_state_dict(SGD({p}).state_dict()); }));
}

}  // namespace
}  // namespace brim::testing
