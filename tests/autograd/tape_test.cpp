#include <thread>

#include "testing.h"

namespace brim::testing {
namespace {

TEST(Tape, AddsUpOverUsesAndCalls) {
  const Tensor x = tensor({1.0, 2.0}).requires_grad_();
  (x * x + x * ones({3, 1})).sum().backward();
  EXPECT_TRUE(same(x.grad(), tensor({9.0, 15.0})));
  (x * 2).backward(tensor({1.0, -1.0}));
  EXPECT_TRUE(same(x.grad(), tensor({11.0, 13.0})));
  EXPECT_TRUE(same(grad({x.sum()}, {x})[0], ones({2})));
  EXPECT_TRUE(same(x.grad(), tensor({11.0, 13.0})));
}

TEST(Tape, GivesThirdDerivatives) {
  const Tensor x = tensor(2.0).requires_grad_();
  Tensor y = power(x, 4);
  for (const double expected : {32.0, 48.0, 48.0}) {
    y = grad({y}, {x}, {}, true)[0];
    EXPECT_EQ(y.item<double>(), expected);
  }
}

TEST(Tape, ReachesIntermediatesAndGivesZerosForTheUnused) {
  const Tensor x = tensor(3.0).requires_grad_();
  const Tensor unused = ones({2}).requires_grad_();
  const Tensor middle = x * 2;
  const Tensors grads = grad({middle * middle}, {middle, x, unused});
  EXPECT_EQ(grads[0].item<float>(), 12);
  EXPECT_EQ(grads[1].item<float>(), 24);
  EXPECT_TRUE(same(grads[2], zeros({2})));
}

TEST(Tape, FollowsPyTorchOnComplexNumbersAndTies) {
  const Tensor z = tensor(std::complex(3.0, 4.0)).requires_grad_();
  real(z * conj(z)).backward();
  EXPECT_TRUE(same(z.grad(), tensor(std::complex(6.0, 8.0))));
  const Tensor x = tensor({5.0, 5.0, 0.0}).requires_grad_();
  (x.max() + relu(x).sum()).backward();
  EXPECT_TRUE(same(x.grad(), tensor({1.5, 1.5, 0.0})));
}

TEST(Tape, KeepsTheValueThatItSaw) {
  Parameter w(tensor(3.0));
  const Tensor y = w * w;
  w -= 1;
  y.backward();
  EXPECT_EQ(w.grad().item<float>(), 6);
}

TEST(Tape, KeepsOnlyWhatARuleReadsAndFreesIt) {
  const Tensor x = ones({1 << 18}).requires_grad_();
  const auto megabytes = [start = memory_stats().used_bytes] { return (memory_stats().used_bytes - start) >> 20; };
  const Tensor y = exp((x + 1) * 2 - x).sum();
  EXPECT_EQ(megabytes(), 1);  // the result of exp
  grad({y}, {x}, {}, false, true);
  EXPECT_EQ(megabytes(), 1);
  grad({y}, {x});
  EXPECT_EQ(megabytes(), 0);
  EXPECT_TRUE(fails_with("pass retain_graph", [&] { y.backward(); }));
}

TEST(Tape, KeepsOnlySomeOutputsOfAnOperator) {
  const Tensor x = ones({1, 1, 1024, 1024}).requires_grad_();
  const int64_t start = memory_stats().used_bytes;
  const Tensor y = max_pool(normalize(x, {2, 3}, 1e-5).output, {.kernel_size = {2}}).sum();
  EXPECT_EQ(memory_stats().used_bytes - start, 512 * 512 * 4);  // the int32 positions of the maxima
}

TEST(Tape, RunsAndFreesALongChain) {
  const Tensor x = tensor(1.0).requires_grad_();
  Tensor y = x.value();
  for (int i = 0; i < 1'000'000; ++i) y = -y;
  y.backward({}, true);  // which leaves the whole chain to its destructor
  EXPECT_EQ(x.grad().item<float>(), 1);
}

TEST(Tape, IsSwitchedOffPerThread) {
  const Tensor x = tensor(1.0).requires_grad_();
  const auto scope = no_grad();
  EXPECT_FALSE((x * 2).requires_grad());
  std::thread([&] { EXPECT_TRUE((x * 2).requires_grad()); }).join();
}

TEST(Tape, ExplainsMistakes) {
  const Tensor x = ones({2}).requires_grad_();
  EXPECT_TRUE(fails_with("shape (2,) needs a gradient to start from", [&] { x.backward(); }));
  EXPECT_TRUE(fails_with("the gradient has shape (3,)", [&] { x.backward(ones({3})); }));
  EXPECT_TRUE(fails_with("does not require a gradient", [&] { x.detach().sum().backward(); }));
  EXPECT_TRUE(fails_with("input 0 does not require", [&] { grad({x.sum()}, {ones({2})}); }));
  EXPECT_TRUE(fails_with("int64 cannot have a gradient", [] { tensor(1).requires_grad_(); }));
  EXPECT_TRUE(fails_with("is undefined", [&] { x.grad() + 1; }));
}

TensorFunction cube_with_slope(double factor) {
  return custom_function(
      "cube", [](const Tensors& x) { return Tensors{x[0] * x[0] * x[0]}; },
      [=](const Tensors& x, const Tensors&, const Tensors& grads) {
        return Tensors{grads[0] * factor * square(x[0])};
      });
}

TEST(CustomFunction, UsesItsOwnRuleInBothModes) {
  const Tensor x = tensor({2.0}).requires_grad_();
  const TensorFunction cube = cube_with_slope(5);
  EXPECT_EQ(grad(cube({x}), {x})[0].item<float>(), 20);
  EXPECT_EQ(grad(hybridize(cube)({x}), {x})[0].item<float>(), 20);
}

TEST(Gradcheck, PassesARightRuleAndNamesAWrongOne) {
  const Tensors inputs{tensor({1.0, 2.0}, float64)};
  EXPECT_NO_THROW(gradcheck(cube_with_slope(3), inputs, {.order = 3}));
  EXPECT_TRUE(fails_with("derivative 1 for element 0 of input 0", [&] { gradcheck(cube_with_slope(3.001), inputs); }));
  const TensorFunction once_only = custom_function(
      "square", [](const Tensors& x) { return Tensors{square(x[0])}; },
      [](const Tensors& x, const Tensors&, const Tensors& grads) { return Tensors{grads[0] * 2 * x[0].detach()}; });
  EXPECT_TRUE(fails_with("derivative 2", [&] { gradcheck(once_only, inputs, {.order = 2}); }));
  EXPECT_TRUE(fails_with("no input is float64", [&] { gradcheck(once_only, {ones({2})}); }));
}

}  // namespace
}  // namespace brim::testing
