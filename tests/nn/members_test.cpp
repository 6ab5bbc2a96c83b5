// A module's members and its list of them stay the same, and no write to a temporary is lost.

#include "testing.h"

namespace brim::testing {
namespace {

struct Net : nn::Module {
  nn::Linear fc = add_module("fc", nn::Linear(4, 3));
  Parameter scale = add_parameter("scale", ones({}));
  Buffer shift = add_buffer("shift", zeros({}));

  Tensor forward(const Tensor& x) const override { return fc(x) * scale + shift; }
};

struct Outer : nn::Module {
  Net net = add_module("net", Net());
  std::vector<nn::Linear> layers;

  Outer() {
    for (const char* name : {"a", "b", "c"}) layers.push_back(add_module(name, nn::Linear(4, 4)));
  }
  Tensor forward(const Tensor& x) const override { return net(layers[2](layers[1](layers[0](x)))); }
};

/// `forward` computes what the listed state says, and so does the file.
void expect_agreement(const nn::Module& module, const std::string& prefix, int64_t outputs) {
  const Tensor x = ones({2, 4});
  TensorDict state = module.state_dict();
  Tensor input = x;
  for (const std::string name : {"a", "b", "c"}) {
    if (state.contains(name + ".weight")) input = nn::linear(input, state[name + ".weight"], state[name + ".bias"]);
  }
  const Tensor expected =
      nn::linear(input, state.at(prefix + "fc.weight"), state.at(prefix + "fc.bias")) * state.at(prefix + "scale") +
      state.at(prefix + "shift");
  EXPECT_EQ(expected.size(1), outputs);
  EXPECT_TRUE(close(module(x), expected, 1e-5));
  const TemporaryFolder folder;
  module.export_to(folder / "net.brim", x);
  const nn::LoadedModule loaded = load(folder / "net.brim");
  EXPECT_TRUE(close(loaded(x), expected, 1e-5));
  for (const auto& [name, value] : loaded.state_dict()) EXPECT_TRUE(same(value, state.at(name))) << name;
}

TEST(Members, AreReplacedByAssignmentOrByName) {
  for (const bool is_hybridized : {false, true}) {
    Net net;
    net.hybridize(is_hybridized);
    const nn::Sequential holder{net};
    expect_agreement(net, "", 3);
    net.fc = nn::Linear(4, 2);
    net.scale = Parameter(tensor(2.0));
    net.shift = Buffer(tensor(3.0));
    expect_agreement(net, "", 2);
    expect_agreement(holder, "0.", 2);
    EXPECT_EQ(net.state_dict().at("scale").item<float>(), 2);

    holder[0].set_module("fc", nn::Linear(4, 5));
    net.set_parameter("scale", tensor(4.0));
    net.set_buffer("shift", tensor(5.0));
    expect_agreement(net, "", 5);
    expect_agreement(holder, "0.", 5);
    EXPECT_EQ(net.scale.item<float>(), 4);
  }
}

TEST(Members, LeaveAloneACopyThatWasTakenOut) {
  Net net;
  const nn::Linear old = net.fc;
  nn::Linear spare = net.fc;
  Parameter scale = net.scale;
  spare = nn::Linear(4, 9);
  scale = Parameter(tensor(9.0));
  expect_agreement(net, "", 3);
  net.fc = nn::Linear(4, 2);
  EXPECT_EQ(old.weight().size(0), 3);
  EXPECT_EQ(net.state_dict().at("scale").item<float>(), 1);
}

TEST(Members, AreFollowedInNestedModulesAndVectors) {
  Outer outer;
  outer.net.fc = nn::Linear(4, 2);
  outer.layers[1] = nn::Linear(4, 4);
  outer.set_module("c", nn::Linear(4, 4));
  expect_agreement(outer, "net.", 2);

  const Net old = outer.net;
  outer.net = Net();
  expect_agreement(outer, "net.", 3);
  outer.net.fc = nn::Linear(4, 6);
  expect_agreement(outer, "net.", 6);
  expect_agreement(old, "", 2);

  std::swap(outer.layers[0], outer.layers[2]);
  expect_agreement(outer, "net.", 6);
}

TEST(Members, AreFollowedWhenTheirModuleIsCopiedMovedOrOverwritten) {
  std::vector<Outer> all(1);
  Outer copy = all[0];
  all.resize(9);
  all[0].net.fc = nn::Linear(4, 2);
  all[0].layers[0] = nn::Linear(4, 4);
  expect_agreement(all[0], "net.", 2);
  expect_agreement(copy, "net.", 2);

  copy = all[1];
  copy.net.fc = nn::Linear(4, 7);
  copy.layers[2] = nn::Linear(4, 4);
  expect_agreement(all[0], "net.", 2);
  expect_agreement(all[1], "net.", 7);
}

TEST(Members, MayBeNamedThroughOneVariable) {
  const nn::Identity net;
  nn::Linear layer = net.add_module("a", nn::Linear(1, 2));
  layer = net.add_module("b", nn::Linear(1, 3));
  EXPECT_EQ(net.state_dict().at("a.bias").numel(), 2);
  EXPECT_EQ(net.state_dict().at("b.bias").numel(), 3);
}

TEST(Members, ThatAreOnlyCopiesOfAChildAreNoticedOnceTheyDiffer) {
  struct Copying : nn::Module {
    nn::Linear fc{2, 2};
    Copying() { add_module("fc", fc); }
    Tensor forward(const Tensor& x) const override { return fc(x); }
  };
  Copying assigned;
  assigned.fc = nn::Linear(2, 2);
  const Copying named;
  named.set_module("fc", nn::Linear(2, 2));
  EXPECT_TRUE(fails_with("the handle that add_module returns", [&] { assigned(ones({2})); }));
  EXPECT_TRUE(fails_with("the handle that add_module returns", [&] { named(ones({2})); }));
  assigned.set_module("fc", assigned.fc);
  EXPECT_TRUE(same(assigned(zeros({2})), assigned.parameters()[1]));
}

TEST(Members, KeepTheirType) {
  const Net net;
  EXPECT_TRUE(fails_with("keep it in an nn::Sequential", [&] { net.set_module("fc", nn::Identity()); }));
  expect_agreement(net, "", 3);
  const nn::Sequential stack{nn::Linear(4, 4)};
  stack.set_module("0", nn::Identity());
  EXPECT_TRUE(same(stack(ones({4})), ones({4})));
}

TEST(Members, KeptInAPlainTensorRefuseToBeReplaced) {
  struct Plain : nn::Module {
    Tensor scale = add_parameter("scale", full({}, 2.0));
    Tensors shifts;
    Plain() { shifts.push_back(add_buffer("shift", ones({}))); }
    Tensor forward(const Tensor& x) const override { return x * scale + shifts[0]; }
  };
  const Plain net;
  EXPECT_TRUE(fails_with("as a Parameter", [&] { net.set_parameter("scale", zeros({})); }));
  EXPECT_TRUE(fails_with("as a Buffer", [&] { net.set_buffer("shift", zeros({})); }));
  net.load_state_dict({{"scale", tensor(3.0)}, {"shift", tensor(4.0)}});
  EXPECT_EQ(net(ones({})).item<float>(), 7);
}

TEST(Members, ThatAreRebuiltInPlaceAreNoticed) {
  struct Optional : nn::Module {
    std::optional<nn::Linear> fc = add_module("fc", nn::Linear(4, 3));
    Tensor forward(const Tensor& x) const override { return nn::ReLU()((*fc)(x)); }
  };
  const Tensor x = ones({1, 4});
  Optional net;
  const nn::Sequential holder{net};
  EXPECT_EQ(net(x).size(1), 3);
  net.fc.emplace(4, 2);
  EXPECT_TRUE(fails_with("add_module", [&] { net(x); }));
  EXPECT_EQ(holder(x).size(1), 3);

  Outer outer;
  outer.layers.pop_back();
  outer.layers.emplace_back(4, 4);
  EXPECT_TRUE(fails_with("add_module", [&] { outer(x); }));
  outer.remove("c");
  outer.layers.back() = outer.add_module("c", outer.layers.back());
  expect_agreement(outer, "net.", 3);
}

TEST(Members, ThatWereNeverAddedAreNoticedInEvalMode) {
  struct Forgetful : nn::Module {
    nn::Dropout dropout;
    Tensor forward(const Tensor& x) const override { return dropout(x); }
  };
  const Forgetful net;
  const TemporaryFolder folder;
  const Tensor x = ones({64});
  EXPECT_TRUE(fails_with("add_module", [&] { net.export_to(folder / "net.brim", x); }));
  net.eval();
  EXPECT_TRUE(fails_with("add_module", [&] { net(x); }));
  net.dropout.eval();
  EXPECT_TRUE(same(net(x), x));
}

template <class T>
concept TakesWrites = requires(T&& target, const std::remove_cvref_t<T>& value) { std::forward<T>(target) = value; } ||
                      requires(T&& target) { std::forward<T>(target) += 1; };
template <class T>
concept TakesRows = requires(T&& target, const Tensor& value) { std::forward<T>(target)[0] = value; };

// What `index`, `slice` and `grad()` return is a temporary.
static_assert(TakesWrites<Tensor&> && TakesRows<Tensor&> && !TakesWrites<Tensor> && !TakesRows<Tensor>);
static_assert(!TakesRows<const Tensor&> && !std::is_assignable_v<Parameter, Parameter>);

TEST(Members, TakeWritesThroughATemporaryHandle) {
  const nn::Linear layer(2, 2);
  layer.weight()[0] = tensor({1.0, 2.0});
  layer.weight()[1] = 0;
  layer.weight()[1][1] += 3;
  layer.weight() *= 2;
  EXPECT_TRUE(same(layer.weight(), tensor({{2.0, 4.0}, {0.0, 6.0}})));
}

}  // namespace
}  // namespace brim::testing
