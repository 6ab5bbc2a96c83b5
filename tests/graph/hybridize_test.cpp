#include <thread>

#include "brim/framework/state/cell.h"
#include "testing.h"

namespace brim::testing {
namespace {

TEST(Hybridize, ServesEverySizeWithOneTrace) {
  int traces = 0;
  const auto eager = [](const Tensor& x) {
    const Tensor padded = pad(x, {{0, 0}, {0, -x.size(1) % 4}}, {.mode = PadMode::edge});
    return reshape(padded, {x.size(0), -1, 4}).mean(1) * arange(4) / x.numel();
  };
  const auto graph = hybridize([&](const Tensor& x) { return ++traces, eager(x); }, true);
  for (const Ints& sizes : {Ints{2, 5}, Ints{1, 8}, Ints{7, 3}}) {
    const Tensor x = randn(sizes).requires_grad_().value();
    EXPECT_TRUE(same(graph(x), eager(x)));
    EXPECT_TRUE(same(grad({graph(x).sum()}, {x})[0], grad({eager(x).sum()}, {x})[0]));
  }
  EXPECT_EQ(traces, 1);
}

TEST(Hybridize, UndoesABroadcastThatTheExampleDidNotHave) {
  const auto slope = hybridize([](const Tensor& x, Tensor y) {
    y.requires_grad_();
    return grad({(x * y).sum()}, {y})[0];
  });
  EXPECT_TRUE(same(slope(ones({2}), ones({2})), ones({2})));
  EXPECT_TRUE(same(slope(ones({5}), ones({1})), tensor({5.0})));
}

TEST(Hybridize, TracesAgainWhenAGuardFails) {
  int traces = 0;
  const auto graph = hybridize([&](const Tensor& x) { return ++traces, x.size(0) > 2 ? x + 1 : x - 1; });
  for (const int size : {1, 3, 2, 9, 1}) EXPECT_TRUE(same(graph(zeros({size})), full({size}, size > 2 ? 1.0 : -1.0)));
  EXPECT_EQ(traces, 2);
}

TEST(Hybridize, ReadsSizesFromIntegerTensors) {
  const auto head = hybridize([](const Tensor& x, const Tensor& count) { return slice(x, 0, 0, Dim(count * 2)); });
  EXPECT_TRUE(same(head(arange(9), tensor(1)), arange(2)));
  EXPECT_TRUE(same(head(arange(9), tensor(3)), arange(6)));
  const auto from_floats = hybridize([](const Tensor& x) { return zeros({Dim(x.sum().astype(int64))}); });
  for (const int count : {1, 3}) EXPECT_TRUE(same(from_floats(full({2}, count * 1.0)), zeros({2 * count})));
}

TEST(Hybridize, TakesNestedArgumentsAndPlainValues) {
  int traces = 0;
  const auto graph = hybridize([&](const TensorDict& in, double scale, const std::optional<Tensor>& bias) {
    ++traces;
    const Tensor y = in.at("x") * scale;
    return std::tuple(Tensors{bias ? y + *bias : y, Tensor()}, TensorDict{{"same", in.at("x")}}, scale + 1);
  });
  graph({{"x", tensor(1.0)}}, 2, {});
  const auto [list, dict, number] = graph({{"x", tensor(3.0)}}, 2, {});
  EXPECT_EQ(list[0].item<float>(), 6);
  EXPECT_FALSE(list[1].defined());
  EXPECT_EQ(dict.at("same").item<float>(), 3);
  EXPECT_EQ(number, 3);
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(std::get<0>(graph({{"x", tensor(3.0)}}, 4, tensor(1.0)))[0].item<float>(), 13);
  EXPECT_EQ(traces, 2);
}

TEST(Hybridize, FollowsCellsSettingsAndTheGenerator) {
  Buffer calls(tensor(0));
  const Parameter weight(tensor(2.0));
  Setting<double> offset = 0;
  const auto eager = [&](const Tensor& x) {
    calls += 1;
    return x * weight + offset.get() + rand(x.shape());
  };
  const auto graph = hybridize(eager);
  const Tensor x = ones({3});
  const Tensor kept = graph(x);
  const auto kept_values = kept.to_vector<float>();
  EXPECT_FALSE(array_equal(graph(x), kept));
  weight.assign(5);
  offset = 10;
  manual_seed(3);
  const Tensor result = graph(x);
  manual_seed(3);
  EXPECT_TRUE(same(result, eager(x)));
  EXPECT_EQ(calls.item<int>(), 4);
  EXPECT_EQ(kept.to_vector<float>(), kept_values);
}

TEST(Hybridize, FollowsEachChangeToTheFormOfACellAfterWarmCalls) {
  Parameter weight(ones({2}));
  const auto eager = [&](const Tensor& x) {
    const Tensor y = x * weight * (weight.requires_grad() ? 2 : 3);
    return weight.grad().defined() ? y + weight.grad() : y;
  };
  const auto graph = hybridize(eager);
  const std::vector<std::function<void()>> changes{[] {},
                                                   [&] { weight.set_grad(full({2}, 5.0)); },
                                                   [&] { weight.set_grad({}); },
                                                   [&] { weight.requires_grad_(false); },
                                                   [&] { detail::retype_cell(weight, full({2}, 7.0, float64)); },
                                                   [&] { weight.requires_grad_(true); }};
  for (const auto& change : changes) {
    change();
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(same(graph(ones({2})), eager(ones({2}))));
  }
}

TEST(Hybridize, RunsAWholeTrainingStep) {
  Parameter w(tensor({4.0, -8.0}));
  const auto step = hybridize([&](const Tensor& target) {
    w.set_grad({});
    Tensor loss = square(w - target).sum();
    loss.backward();
    w -= 0.25 * w.grad();
    return loss;
  });
  EXPECT_EQ(step(zeros({2})).item<float>(), 80);
  EXPECT_FALSE(step(zeros({2})).requires_grad());
  EXPECT_TRUE(same(w, tensor({1.0, -2.0})));
  EXPECT_TRUE(same(w.grad(), tensor({4.0, -8.0})));
}

TEST(Hybridize, UpdatesCellsThatAreArguments) {
  const auto descend = hybridize([](Tensor w) {
    square(w).sum().backward();
    w -= 0.25 * w.grad();
  });
  for (const double start : {4.0, 8.0}) {
    const Parameter w(tensor(start));
    descend(w);
    EXPECT_EQ(w.item<double>(), start / 2);
    descend(w);
    EXPECT_EQ(w.grad().item<double>(), 3 * start);
  }
}

TEST(Hybridize, GivesAParameterTheGradientOfItsAssignedValue) {
  const Parameter w(tensor(5.0));
  const auto graph = hybridize([&](const Tensor& x) {
    w.assign(clip(w, -1, 1));
    return w * w * x;
  });
  graph(tensor(3.0)).backward();
  EXPECT_EQ(w.grad().item<float>(), 6);
}

TEST(Hybridize, LeavesNoGradientBehindAnUnusedOutputOrNoGrad) {
  const Parameter a(tensor(2.0));
  const Parameter b(tensor(0.0));
  const auto graph = hybridize([&](const Tensor& x) {
    const Tensor frozen = [&] {
      const auto scope = no_grad();
      return a * x;
    }();
    return std::pair(a * frozen, log(b));
  });
  const auto first = graph(tensor(3.0));
  const auto second = graph(tensor(5.0));
  (first.first + second.first).backward();
  EXPECT_EQ(a.grad().item<float>(), 16);
  EXPECT_FALSE(b.grad().defined());
}

TEST(Hybridize, CanBeDifferentiatedTwiceAndNested) {
  const auto inner = hybridize([](const Tensor& a, const Tensor& b) { return sin(a) * b; });
  const auto outer = hybridize([&](const Tensor& x) { return inner(x, x * x); });
  const auto function = [&](const Tensors& x) { return Tensors{outer(x[0]), inner(x[0], x[0])}; };
  EXPECT_NO_THROW(gradcheck(function, {randn({3}, float64)}, {.order = 2}));
}

TEST(Hybridize, ExplainsWhatATraceCannotDoAndChangesNothing) {
  Buffer calls(tensor(0));
  const auto reads_data = hybridize([&](const Tensor& x) {
    calls += 1;
    return x.sum().item<float>() > 0 ? x : -x;
  });
  EXPECT_TRUE(fails_with("choose between tensors with `where`", [&] { reads_data(ones({2})); }));
  EXPECT_EQ(calls.item<int>(), 0);

  const Tensor outside = Parameter(ones({2})) * 2;
  const auto captures = hybridize([&](const Tensor& x) { return x * outside; });
  EXPECT_TRUE(fails_with("pass it as an argument", [&] { captures(ones({2})); }));
}

TEST(Hybridize, TakesFirstCallsFromSeveralThreads) {
  const Parameter w(tensor(2.0));
  const auto graph = hybridize([&](const Tensor& x) { return (x * w + 1).sum(); });
  std::vector<std::jthread> threads;
  for (int size = 1; size <= 4; ++size) {
    threads.emplace_back([&, size] {
      for (int call = 0; call < 50; ++call)
        EXPECT_EQ(graph(full({size}, call, float32)).item<int>(), size * (2 * call + 1));
    });
  }
}

TEST(Hybridize, NamesTheCauseOfFrequentTracing) {
  Tensor offset = ones({1});
  const auto shift = hybridize([&](const Tensor& x) { return x + offset; });
  ::testing::internal::CaptureStderr();
  for (int i = 0; i < 20; ++i) offset = shift(ones({1}));
  EXPECT_EQ(::testing::internal::GetCapturedStderr(),
            "hybridize: a function has been traced 8 times, which is slow, because a captured Tensor or layer keeps "
            "changing. Pass what changes as a tensor, or keep it in a Buffer\n");
}

}  // namespace
}  // namespace brim::testing
