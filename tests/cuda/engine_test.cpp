// Large, strided and awkward cases on the GPU, against the CPU.

#include <cmath>
#include <thread>

#include "on_gpu.h"

namespace brim::testing {
namespace {

void expect_as_on_cpu(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  const Tensor result = function(x.to("cuda"));
  EXPECT_FALSE(result.device().is_cpu());
  EXPECT_TRUE(agrees(result, function(x)));
}

Tensor edge_values() {
  return tensor({0.0,   -0.0,    0.5,  -1.0, 1.0,  2.5,  -3.0,  7.0,      127.0,     -128.0,
                 300.0, 65520.0, 1e-7, 3e9,  -3e9, 1e19, -1e30, HUGE_VAL, -HUGE_VAL, std::nan("")},
                float64);
}

TEST_F(OnGpu, CastsBetweenAllDtypes) {
  for (const DType from : all_dtypes) {
    const Tensor x = edge_values().astype(from);
    for (const DType to : all_dtypes) EXPECT_TRUE(same(x.to("cuda").astype(to), x.astype(to))) << from << " to " << to;
  }
}

TEST_F(OnGpu, DoesArithmeticOnEdgeValuesExactly) {
  for (const DType dtype : all_dtypes) {
    if (dtype == bool_ || is_complex(dtype)) continue;
    const Tensor row = edge_values().astype(dtype);
    const Tensor column = reshape(row, {-1, 1});
    std::vector<std::string> ops{"add", "multiply", "floor_divide", "remainder", "maximum", "less_equal"};
    ops.emplace_back(is_integer(dtype) ? "power" : "divide");
    for (const std::string& op : ops) {
      EXPECT_TRUE(same(invoke(op, {row.to("cuda"), column.to("cuda")})[0], invoke(op, {row, column})[0]))
          << op << " in " << dtype;
    }
  }
}

TEST_F(OnGpu, ReadsLargeStridedAndBroadcastInputs) {
  for (const DType dtype : {uint8, int64, float16, bfloat16, float32, complex128}) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor x = randint(0, 9, {70'001, 5, 13}).astype(dtype);
    expect_as_on_cpu(x, [](const Tensor& t) { return flip(t, {0, 2}) * slice(t, 1, 2, 3) + 1; });
    expect_as_on_cpu(x, [](const Tensor& t) { return reshape(transpose(t, {2, 0, 1}), {-1}); });
    expect_as_on_cpu(x, [](const Tensor& t) { return slice(t, 0, 1, 70'000, 7); });
    expect_as_on_cpu(x, [](const Tensor& t) { return concatenate({slice(t, 2, 3, 5), t}, 2); });
    const Tensor strided = transpose(flip(slice(x, 0, 0, 99, 2), {1}), {1, 2, 0});
    EXPECT_TRUE(same(strided.to("cuda").to("cpu"), strided));
  }
}

TEST_F(OnGpu, ReducesOverAnyAxes) {
  for (const DType dtype : {int32, float16, float32, complex128}) {
    for (const Ints& shape : {Ints{70'001, 3, 5}, Ints{3, 5, 70'001}, Ints{33, 130, 257}}) {
      // Small integers, whose sums are exact in any order.
      const Tensor x = randint(-4, 5, shape).astype(dtype);
      const Tensor moved = x.to("cuda");
      for (const Ints& axes : {Ints{0}, Ints{1}, Ints{2}, Ints{0, 1}, Ints{0, 2}, Ints{0, 1, 2}}) {
        SCOPED_TRACE(to_string(dtype) + " " + to_string(shape) + " over " + to_string(axes));
        EXPECT_TRUE(same(sum(moved, axes), sum(x, axes)));
        EXPECT_TRUE(same(max(flip(moved, {1}), axes), max(flip(x, {1}), axes)));
      }
      EXPECT_TRUE(same(argmin(moved, 0), argmin(x, 0)));
    }
  }
  expect_as_on_cpu(zeros({0, 3}), [](const Tensor& t) { return prod(t, {0}); });
}

TEST_F(OnGpu, SumsAccuratelyAndRepeatably) {
  const Tensor x = rand({20'000'003}, float32, "cuda");
  const Tensor first = sum(x);
  EXPECT_TRUE(close(first, sum(x.to("cpu").astype(float64)), 1e-6));
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(same(sum(x), first));
}

TEST_F(OnGpu, NormalizesLargeInputs) {
  for (const DType dtype : {bfloat16, float32, float64}) {
    const Tensor x = randn({40, 6, 20'000}, dtype);
    expect_as_on_cpu(x, [](const Tensor& t) { return log_softmax(t, 2); });
    expect_as_on_cpu(x, [](const Tensor& t) { return normalize(t, {0, 2}, 1e-5).output; });
  }
}

TEST_F(OnGpu, IndexesPastFourBillionElements) {
  const int64_t rows = (int64_t{1} << 22) + 3;
  const Tensor x = reshape(arange(rows, uint8, "cuda"), {rows, 1}) + ones({1024}, uint8, "cuda");
  EXPECT_TRUE(same(slice(x, 0, rows - 1, rows), full({1, 1024}, 3, uint8)));
  EXPECT_EQ(sum(x).item().to<int64_t>(), ((rows / 256) * (255 * 256 / 2) + 1 + 2 + 3) * 1024);
}

TEST_F(OnGpu, DrawsTheSameRandomNumbers) {
  for (const DType dtype : {float16, float32, float64}) {
    manual_seed(0x123456789abcdef);
    const Tensor expected = rand({1001, 3}, dtype);
    manual_seed(0x123456789abcdef);
    EXPECT_TRUE(same(rand({1001, 3}, dtype, "cuda"), expected));
  }
}

TEST_F(OnGpu, CarriesGradientsBetweenDevices) {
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

template <class Optimizer>
Tensor trained_weight(Device device, bool hybridized, const Optimizer& make_optimizer) {
  manual_seed(3);
  const Tensor x = randn({64, 10}).to(device);
  const Tensor target = randn({64, 10}).to(device);
  nn::LayerNorm layer(Ints{10});
  layer.to(device);
  const auto optimizer = make_optimizer(layer.parameters());
  const auto step = [&](const Tensor& batch) {
    optimizer.zero_grad();
    mean(square(softmax(nn::dropout(layer(batch), 0.25)) - target)).backward();
    optimizer.step();
  };
  const auto planned = hybridize(step);
  for (int i = 0; i < 5; ++i) hybridized ? planned(x) : step(x);
  return layer.parameters()[0].detach();
}

TEST_F(OnGpu, TrainsAsOnTheCpu) {
  const auto verify = [](const auto& make_optimizer) {
    for (const bool hybridized : {false, true}) {
      const Tensor weight = trained_weight("cuda", hybridized, make_optimizer);
      EXPECT_FALSE(weight.device().is_cpu());
      EXPECT_TRUE(agrees(weight, trained_weight("cpu", false, make_optimizer)));
      EXPECT_FALSE(agrees(weight, ones({10})));
    }
  };
  verify([](const Tensors& parameters) { return optim::SGD(parameters, {.lr = 1, .momentum = 0.9}); });
  verify([](const Tensors& parameters) { return optim::AdamW(parameters, {.lr = 0.01}); });
}

TEST_F(OnGpu, WorksFromAnyThread) {
  const Tensor x = arange(1000, int64, "cuda");
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back([&, i] { EXPECT_EQ(sum(x * i).item().to<int64_t>(), 499'500 * i); });
}

TEST_F(OnGpu, SurvivesRunningOutOfMemory) {
  EXPECT_THROW(zeros({int64_t{1} << 39}, uint8, "cuda"), MemoryError);
  empty_cache();
  EXPECT_TRUE(same(sum(ones({5}, float32, "cuda")), tensor(5.0)));
}

}  // namespace
}  // namespace brim::testing
