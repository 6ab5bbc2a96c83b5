#include "reference.h"

namespace brim::testing {
namespace {

static_assert(!std::is_constructible_v<nn::Module, nn::Linear> && !std::is_assignable_v<nn::Module&, nn::Linear>);

struct Block : nn::Module {
  nn::Linear fc = add_module("fc", nn::Linear(4, 8));
  Parameter scale = add_parameter("scale", ones({8}));
  Buffer shift = add_buffer("shift", zeros({8}));
  Tensor forward(const Tensor& x) const override { return fc(x) * scale + shift; }
};

template <class Items>
std::string names_of(const Items& items) {
  std::string names;
  for (const auto& [name, item] : items) names += name + " ";
  return names;
}

TEST(Module, ListsItsCellsInPyTorchsOrder) {
  const nn::Sequential net{Block(), nn::ReLU(), nn::BatchNorm1d(8)};
  EXPECT_EQ(names_of(net.named_parameters()), "0.scale 0.fc.weight 0.fc.bias 2.weight 2.bias ");
  EXPECT_EQ(names_of(net.named_buffers()), "0.shift 2.running_mean 2.running_var 2.num_batches_tracked ");
  EXPECT_EQ(net.state_dict().size(), 9);
  EXPECT_EQ(net[-1].parameters().size(), 2);
}

TEST(Module, CopiesShareTheirState) {
  const Block block;
  const nn::Sequential net{block};
  block.scale.assign(0);
  EXPECT_TRUE(same(net(ones({4})), zeros({8})));
  net.eval();
  EXPECT_FALSE(block.fc.training());
}

TEST(Module, TiedWeightsCountOnce) {
  const nn::Linear first(1, 1, {.bias = false});
  const nn::Linear second(1, 1, {.bias = false});
  const nn::Sequential net{first, second};
  net.hybridize();
  net(ones({1}));
  second.set_parameter("weight", first.weight());
  first.weight().assign(3);
  EXPECT_EQ(names_of(net.named_parameters()), "0.weight ");
  EXPECT_EQ(names_of(net.state_dict()), "0.weight 1.weight ");
  net(ones({1})).backward();
  EXPECT_TRUE(same(first.weight().grad(), tensor({{6.0}})));
  net.zero_grad(false);
  EXPECT_TRUE(same(first.weight().grad(), zeros({1, 1})));
  net.zero_grad();
  EXPECT_FALSE(first.weight().grad().defined());
}

TEST(Module, LoadsAWholeStateOrNone) {
  const Block block;
  const TensorDict before = block.state_dict();
  TensorDict state = before;
  state["scale"] = full({8}, 2, float64);
  state["fc.bias"] = zeros({7});
  EXPECT_TRUE(fails_with("'fc.bias' has shape (7", [&] { block.load_state_dict(state); }));
  state["fc.bias"] = zeros({8}, complex64);
  EXPECT_TRUE(fails_with("complex64, which float32 cannot hold", [&] { block.load_state_dict(state); }));
  state.erase("fc.bias");
  state["extra"] = zeros({});
  EXPECT_TRUE(fails_with("missing keys: fc.bias; unexpected keys: extra", [&] { block.load_state_dict(state); }));
  EXPECT_TRUE(same(block.scale, ones({8})));

  const nn::IncompatibleKeys keys = block.load_state_dict(state, false);
  EXPECT_EQ(keys.missing_keys, std::vector<std::string>{"fc.bias"});
  EXPECT_EQ(keys.unexpected_keys, std::vector<std::string>{"extra"});
  EXPECT_TRUE(same(block.scale, full({8}, 2.0)));
  EXPECT_TRUE(block.scale.requires_grad());
  EXPECT_TRUE(same(before.at("scale"), ones({8})));
}

TEST(Module, ConvertsItsFloatingCellsInPlace) {
  const nn::BatchNorm1d layer(2);
  const Parameter weight = layer.weight();
  layer.hybridize();
  layer(randn({3, 2})).sum().backward();
  layer.to(float64);
  EXPECT_EQ(weight.dtype(), float64);
  EXPECT_EQ(weight.grad().dtype(), float64);
  EXPECT_EQ(layer.num_batches_tracked().dtype(), int64);
  EXPECT_EQ(layer(randn({3, 2}, float64)).dtype(), float64);
  EXPECT_TRUE(fails_with("not int32", [&] { layer.to(int32); }));
}

TEST(Module, TracesAgainOnlyAfterAChange) {
  struct Counted : nn::Module {
    std::shared_ptr<int> calls = std::make_shared<int>(0);
    Tensor forward(const Tensor& x) const override {
      ++*calls;
      return training() ? x + 1 : x - 1;
    }
  };
  const Counted counted;
  const nn::Sequential inner{counted};
  const nn::Sequential net{nn::Identity(), inner};
  net.hybridize();
  EXPECT_TRUE(same(net(zeros({2})), ones({2})));
  EXPECT_TRUE(same(net(zeros({3})), ones({3})));
  EXPECT_EQ(*counted.calls, 1);
  counted.eval();
  EXPECT_TRUE(same(net(zeros({2})), -ones({2})));
  inner.append(nn::ReLU());
  EXPECT_TRUE(same(net(zeros({2})), zeros({2})));
  EXPECT_EQ(*counted.calls, 3);
  net.hybridize(false);
  net(zeros({2}));
  EXPECT_EQ(*counted.calls, 4);
}

TEST(Module, Prints) {
  const nn::Sequential net{nn::ReflectionPad2d(1), nn::Conv2d(1, 4, 3, {.stride = 2, .bias = false}), Block()};
  EXPECT_EQ(to_string(net),
            "Sequential(\n"
            "  (0): ReflectionPad2d((1, 1, 1, 1))\n"
            "  (1): Conv2d(1, 4, kernel_size=(3, 3), stride=2, bias=false)\n"
            "  (2): Block(\n"
            "    (fc): Linear(4, 8)\n"
            "  )\n"
            ")");
}

TEST(Module, PrintsTheOptionsThatDifferFromTheirDefaults) {
  EXPECT_EQ(to_string(nn::Conv1d(1, 2, 3, {.padding = "same", .padding_mode = PadMode::circular})),
            "Conv1d(1, 2, kernel_size=(3,), padding=same, padding_mode=circular)");
  EXPECT_EQ(to_string(nn::BatchNorm2d(3, {.momentum = std::nullopt})), "BatchNorm2d(3, momentum=none)");
  EXPECT_EQ(to_string(nn::InstanceNorm1d(3, {.affine = true})), "InstanceNorm1d(3, affine=true)");
  EXPECT_EQ(to_string(nn::Upsample({.scale_factor = 2, .mode = ResizeMode::cubic})),
            "Upsample(scale_factor=(2), mode=bicubic)");
}

TEST(Module, ListsAndDictsHoldChildren) {
  const nn::ModuleList list{nn::Linear(2, 3), nn::ReLU(), nn::Linear(3, 1)};
  list.remove("1");
  list.append(nn::Tanh());
  EXPECT_EQ(names_of(list.named_children()), "0 2 3 ");
  Tensor x = ones({2});
  for (const nn::Module& layer : list) x = layer(x);
  EXPECT_TRUE(same(x, tanh(list[1](list[0](ones({2}))))));

  const nn::ModuleDict heads;
  heads.add_module("left", list);
  EXPECT_EQ(heads["left"].parameters().size(), 4);
  EXPECT_TRUE(fails_with("no module 'right'", [&] { heads["right"]; }));
}

TEST(Module, LoadsWeightsThatLackBatchNormsCounter) {
  const nn::Sequential net{nn::BatchNorm1d(2)};
  net(randn({3, 2}));
  TensorDict state = net.state_dict();
  state.erase("0.num_batches_tracked");
  EXPECT_TRUE(net.load_state_dict(state).missing_keys.empty());
  EXPECT_EQ(net.state_dict().at("0.num_batches_tracked").item<int>(), 1);
  state.erase("0.running_var");
  EXPECT_TRUE(fails_with("missing keys: 0.running_var", [&] { net.load_state_dict(state); }));
}

TEST(Module, ALossIsAModuleWhoseWeightIsABuffer) {
  const nn::NLLLoss loss({.weight = tensor({1.0, 3.0}), .reduction = nn::Reduction::sum});
  loss.to(float64);
  EXPECT_TRUE(same(loss(tensor({-2.0, -5.0}, float64), tensor(1)), tensor(15.0, float64)));
  EXPECT_TRUE(same(nn::MSELoss()(ones({2}), tensor({1.0, 3.0})), tensor(2.0)));
  EXPECT_TRUE(fails_with("L1Loss: takes an input and a target", [] { nn::L1Loss()(ones({2})); }));
}

TEST(Module, RefusesMisuse) {
  struct Empty : nn::Module {};
  struct Special : nn::ReLU {};
  const Block block;
  const Special special;
  EXPECT_TRUE(fails_with("'fc' is already taken", [&] { block.add_buffer("fc", ones({})); }));
  EXPECT_TRUE(fails_with("hold a dot", [&] { block.add_module("a.b", nn::ReLU()); }));
  EXPECT_TRUE(fails_with("contain itself", [&] { block.fc.add_module("parent", block); }));
  EXPECT_TRUE(fails_with("Special was passed as its base", [&] { block.add_module<nn::ReLU>("special", special); }));
  EXPECT_TRUE(fails_with("Empty: has no forward", [] { Empty()(ones({})); }));
  EXPECT_TRUE(fails_with("Block: takes 1 input, but got 2", [&] { block({ones({4}), ones({4})}); }));
  EXPECT_TRUE(fails_with("index 0 is outside its 0 layers", [] { nn::Sequential()[0]; }));
}

}  // namespace
}  // namespace brim::testing
