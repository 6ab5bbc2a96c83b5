// What a hybridized function in C++ makes of the things that it captures.

#include "testing.h"

namespace brim::testing {
namespace {

float number(const Tensor& x) { return x.item<float>(); }

TEST(Captures, FollowAHandleHoweverItGetsItsNewValue) {
  Tensor scale = tensor(2.0);
  Tensor other = tensor(7.0);
  int traces = 0;
  const auto graph = hybridize([&](const Tensor& x) { return ++traces, x * scale; });
  const auto result = [&] { return number(graph(tensor(1.0))); };
  EXPECT_EQ(result(), 2);
  const Tensor first = scale;
  EXPECT_EQ(number(nn::Sequential(nn::ReLU())(scale)), 2);
  EXPECT_EQ(result(), 2);
  EXPECT_EQ(traces, 1);

  scale = tensor(3.0);
  EXPECT_EQ(result(), 3);
  scale += 1;
  EXPECT_EQ(result(), 4);
  std::swap(scale, other);
  EXPECT_EQ(result(), 7);
  scale = first;
  EXPECT_EQ(result(), 2);
  EXPECT_EQ(traces, 4);
}

TEST(Captures, FollowContainersCellsNumbersOfTensorsAndUndefinedTensors) {
  const Tensors choices{tensor(1.0), tensor(2.0)};
  std::optional<Tensor> chosen = choices[0];
  Parameter weight(tensor(10.0));
  Tensor count = tensor({100});
  Tensor bias;
  const auto graph =
      hybridize([&] { return *chosen + weight + count.item<int>() + (bias.defined() ? bias : zeros({})); });
  EXPECT_EQ(number(graph()), 111);
  chosen.emplace(choices[1]);
  EXPECT_EQ(number(graph()), 112);
  const Parameter old = std::exchange(weight, Parameter(tensor(20.0)));
  EXPECT_EQ(number(graph()), 122);
  count[0] = 200;
  EXPECT_EQ(number(graph()), 222);
  bias = tensor(1000.0);
  EXPECT_EQ(number(graph()), 1222);
}

TEST(Captures, FollowALayerThatIsReplaced) {
  nn::Linear layer(2, 2);
  const auto graph = hybridize([&](const Tensor& x) { return layer(x); }, true);
  graph(ones({1, 2}));
  const nn::Linear old = layer;
  layer = nn::Linear(2, 2);
  EXPECT_TRUE(same(graph(ones({1, 2})), layer(ones({1, 2}))));
}

TEST(Captures, NeedNoNewTraceForArgumentsResultsAndLocals) {
  const nn::Sequential net{nn::Linear(2, 2), nn::BatchNorm1d(2), nn::Dropout()};
  const optim::Adam adam(net.parameters());
  const optim::lr_scheduler::StepLR schedule(adam, 2);
  const Tensor target = rand({4, 2});
  const auto inner = hybridize([&](const Tensor& x) { return nn::ReLU()(net(x)); });
  int traces = 0;
  const auto step = hybridize([&](const Tensors& batch, const Parameter& offset) {
    ++traces;
    adam.zero_grad();
    const Tensor loss = nn::mse_loss(inner(batch[0]) + offset.detach(), target);
    loss.backward();
    adam.step();
    schedule.step();
    return Tensors{loss, target};
  });
  for (int i = 0; i < 3; ++i) step({rand({4, 2})}, Parameter(zeros({2})));
  EXPECT_EQ(traces, 1);
}

TEST(Captures, CannotBeGivenATracedTensor) {
  Tensor total = zeros({});
  Tensors cache;
  const auto add = hybridize([&](const Tensor& x) { total += x; });
  EXPECT_TRUE(fails_with("assign it to a Buffer", [&] { add(ones({})); }));
  EXPECT_EQ(number(total), 0);
  const auto append = hybridize([&](const Tensor& x) { return cache.push_back(x), stack(cache); });
  EXPECT_TRUE(fails_with("assign it to a Buffer", [&] { append(ones({})); }));
  EXPECT_TRUE(fails_with("a trace that has ended", [&] { cache[0] + 1; }));
  const auto by_reference = hybridize([](Tensor& x) { x += 1; });
  EXPECT_TRUE(fails_with("takes by reference", [&] { by_reference(total); }));
}

TEST(Captures, AreSwappedAndSetByEachCall) {
  Tensor a = tensor(1.0);
  Tensor b = tensor(2.0);
  const auto alternate = hybridize([&] { return std::swap(a, b), a * 1; });
  for (const int expected : {2, 1, 2, 1}) EXPECT_EQ(number(alternate()), expected);

  Setting<bool> was_called = false;
  const auto mark = hybridize([&] { was_called = true; });
  for (int i = 0; i < 2; ++i) {
    was_called = false;
    mark();
    EXPECT_TRUE(was_called);
  }
}

TEST(Captures, OfACustomGradientAreFollowedOrRefused) {
  Setting<double> factor = 2;
  const Buffer cell(tensor(1.0));
  const auto slope = [](const GradientFunction& rule) {
    const TensorFunction function = custom_function("f", [](const Tensors& x) { return x; }, rule);
    return [graph = hybridize([=](const Tensor& x) { return function({x})[0]; })] {
      const Parameter x(tensor(1.0));
      return number(grad({graph(x)}, {x})[0]);
    };
  };
  const auto by_setting = slope([&](auto&, auto&, const Tensors& grads) { return Tensors{grads[0] * factor.get()}; });
  EXPECT_EQ(by_setting(), 2);
  factor = 3;
  EXPECT_EQ(by_setting(), 3);
  const auto by_cell = slope([&](auto&, auto&, const Tensors& grads) { return Tensors{grads[0] * cell}; });
  EXPECT_TRUE(fails_with("pass the tensor to the function as an input", [&] { by_cell(); }));
}

struct Masked : nn::Module {
  Tensor mask = tensor(2.0);
  Parameter bias = add_parameter("bias", zeros({}));
  double offset = 0;
  std::shared_ptr<int> traces = std::make_shared<int>();

  Tensor forward(const Tensor& x) const override { return ++*traces, x * mask + bias + offset; }
};

TEST(Captures, FollowThePlainMemberOfEachCopyOfAModule) {
  Masked net;
  net.hybridize();
  const auto by_value = [](Masked copy) { return number(copy(ones({}))); };  // NOLINT(performance-*)
  for (int i = 0; i < 3; ++i) EXPECT_EQ(by_value(net), 2);
  EXPECT_EQ(*net.traces, 1);
  net.mask = tensor(3.0);
  EXPECT_EQ(by_value(net), 3);

  Masked direct;
  direct.hybridize();
  EXPECT_EQ(number(direct(ones({}))), 2);
  Masked twin = direct;
  twin.mask = tensor(5.0);
  EXPECT_EQ(number(twin(ones({}))), 5);
  direct.mask = tensor(4.0);
  EXPECT_EQ(number(direct(ones({}))), 4);
}

TEST(Captures, OfPlainNumbersAreFoundByCheckConsistency) {
  Masked net;
  net.hybridize();
  check_consistency(net, ones({}));
  net.offset = 1;
  EXPECT_TRUE(fails_with("stale", [&] { check_consistency(net, ones({})); }));

  double step = 1;
  const Buffer total(zeros({}));
  const auto add = hybridize([&] { total += step; });
  {
    const auto untaped = no_grad();
    add();
  }
  step = 2;
  EXPECT_TRUE(fails_with("under no_grad, the next call differs from eager code in the new value of a cell",
                         [&] { check_consistency(add); }));
  EXPECT_EQ(number(total), 1);
}

TEST(Captures, ThatOnlyTheExportFreezesAreFoundByCheckConsistency) {
  struct Drifting : nn::Module {
    mutable int evaluations = 0;
    Tensor forward(const Tensor& x) const override { return training() ? x : x * ++evaluations; }
  };
  EXPECT_TRUE(fails_with("the module and its export differ", [] { check_consistency(Drifting(), ones({2})); }));
}

}  // namespace
}  // namespace brim::testing
