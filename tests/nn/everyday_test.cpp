// What only C++ has of the everyday library. The Python tests compare the shared parts with PyTorch.

#include "testing.h"

namespace brim::testing {
namespace {

struct TwoHeads : nn::Module {
  nn::Linear first = add_module("first", nn::Linear(3, 3));
  nn::Sequential rest = add_module("rest", nn::Sequential{nn::Linear(3, 3), nn::Dropout(0.25)});
  nn::Linear unlinked{3, 3};
  Parameter gain = add_parameter("gain", ones({3}));
  Setting<double> shift = 1;

  TwoHeads() {
    add_module("unlinked", unlinked);
    rest[0].set_parameter("weight", first.weight());
  }
  Tensor forward(const Tensor& x) const override { return unlinked(rest(first(x))) * gain + shift.get(); }
};

TEST(DeepCopy, SharesNothingAndKeepsTies) {
  TwoHeads original;
  original.eval();
  original.hybridize();
  original.gain.requires_grad_(false);
  const Tensor x = randn({2, 3});
  const Tensor before = original(x);
  TwoHeads copy = nn::deep_copy(original);
  EXPECT_TRUE(close(copy(x), before, 1e-6));
  EXPECT_FALSE(copy.training());
  EXPECT_FALSE(copy.gain.requires_grad());
  EXPECT_EQ(copy.parameters().size(), original.parameters().size());
  EXPECT_TRUE(copy.first.weight().is_same(copy.rest[0].find_parameter("weight")));

  for (const Tensor& parameter : copy.parameters()) parameter.assign(0);
  copy.shift = 5;
  EXPECT_TRUE(same(copy(x), full({2, 3}, 5.0)));
  copy.first = nn::Linear(7, 3);
  copy.gain = Parameter(ones({3}));
  EXPECT_EQ(copy.state_dict().at("first.weight").sizes(), (Ints{3, 7}));
  EXPECT_TRUE(same(copy(ones({2, 7})), full({2, 3}, 5.0)));
  copy.train();
  EXPECT_TRUE(same(original(x), before));
}

TEST(DeepCopy, RefusesWhatItCannotFollow) {
  const nn::Sequential net;
  net.add_module("0", std::make_shared<nn::Linear>(2, 2));
  EXPECT_TRUE(fails_with("added as a pointer", [&] { nn::deep_copy(net); }));
}

TEST(ForwardHooks, ChangeACallUntilTheyAreRemoved) {
  const nn::Identity inner;
  const nn::Sequential net{inner};
  net.hybridize();
  EXPECT_EQ(net(tensor(1)).item<int>(), 1);
  const HookHandle before =
      inner.register_forward_pre_hook([](const nn::Module&, Tensors& inputs) { inputs[0] = inputs[0] + 1; });
  inner.register_forward_hook(
      [](const nn::Module&, const Tensors& inputs, Tensors& outputs) { outputs[0] = outputs[0] * inputs[0]; });
  EXPECT_EQ(net(tensor(2)).item<int>(), 9);
  before.remove();
  EXPECT_EQ(net(tensor(2)).item<int>(), 4);
}

TEST(Summary, ListsShapesAndCountsAndChangesNothing) {
  const nn::Sequential net{nn::Linear(40, 30), nn::BatchNorm1d(30)};
  net[1].requires_grad_(false);
  EXPECT_EQ(nn::summary(net, {randn({2, 40})}),
            "layer  type         output   parameters\n"
            "0      Linear       (2, 30)       1,230\n"
            "1      BatchNorm1d  (2, 30)          60\n"
            "       Sequential   (2, 30)       1,290\n"
            "1,290 parameters, of which 1,230 are trained");
  EXPECT_EQ(net[1].find_buffer("num_batches_tracked").item<int>(), 0);
}

TEST(AveragedModel, FollowsTheWeights) {
  const nn::Linear net(1, 1, {.bias = false});
  const optim::AveragedModel ema(net, {.decay = 0.75});
  const auto update = hybridize([&] { ema.update_parameters(net); });
  for (const double weight : {4.0, 8.0}) {
    net.weight().assign(weight);
    update();
  }
  EXPECT_EQ(ema(ones({1})).item<double>(), 5);
  EXPECT_EQ(net(ones({1})).item<double>(), 8);
}

TEST(Transformer, GivesPyTorchsResults) {
  const TensorDict file = load_tensors(BRIM_TEST_DATA "/transformer.safetensors");
  for (const bool norm_first : {false, true}) {
    const nn::Transformer net(4, 2, 1, 2,
                              {.dim_feedforward = 6,
                               .activation = norm_first ? nn::Activation::gelu : nn::Activation::relu,
                               .batch_first = true,
                               .norm_first = norm_first});
    net.eval();
    EXPECT_TRUE(net.load_state_dict(file, false).missing_keys.empty());
    const std::string kind = norm_first ? "norm_first" : "norm_last";
    EXPECT_TRUE(close(net({file.at("src"), file.at("tgt")})[0], file.at(kind), 1e-5));
    const nn::Masks padding{.key_padding_mask = file.at("padding")};
    EXPECT_TRUE(close(net.transform(file.at("src"), file.at("tgt"), padding, {.is_causal = true}, padding),
                      file.at(kind + "_masked"), 1e-5));
  }
}

TEST(Transforms, TakeNestedTensors) {
  const Tensor x = tensor({{1, 2}, {3, 4}}, float64);
  const auto both = [](const Tensor& row, const Tensor& scale) { return std::pair(sum(row * scale), row + 1); };
  const auto [sums, rows] = vmap(both, {1, std::nullopt})(x, tensor({1, 10}));
  EXPECT_TRUE(same(sums, tensor({31, 42}, float64)));
  EXPECT_TRUE(same(rows, transpose(x) + 1));
  EXPECT_TRUE(same(vmap(grad([](const Tensor& row) { return sum(row * row); }))(x), 2 * x));
  const auto [y, tangent] = jvp([](const Tensors& v) { return v[0] * v[1]; }, {x, x}, {ones_like(x), x});
  EXPECT_TRUE(same(tangent, x + x * x));

  const Parameter weight(x);
  sum(recompute([&](const Tensor& input) { return square(input * weight); })(x)).backward();
  EXPECT_TRUE(same(weight.grad(), 2 * x * x * x));
}

TEST(Schedules, JoinAndTakeFunctions) {
  using namespace optim::lr_scheduler;
  const optim::SGD sgd({Parameter(ones({1}))}, {.lr = 8});
  const SequentialLR schedule(sgd,
                              {LinearLR(sgd, {.start_factor = 0.5, .total_iters = 2}),
                               LambdaLR(sgd, [](int64_t step) { return 1.0 / static_cast<double>(step + 1); })},
                              {2});
  for (const double expected : {4, 6, 8, 4}) {
    EXPECT_DOUBLE_EQ(sgd.lr().item<double>(), expected);
    schedule.step();
  }
}

/// Each sample is its index and a random number.
struct Noisy : data::Dataset {
  int64_t size() const override { return 11; }
  Tensors get(int64_t index) const override { return {tensor(index), rand({1 + index % 3})}; }
};

TEST(Dataset, GivesTheSameBatchesOnAnyThreadsAndAfterAResume) {
  const TemporaryFolder folder;
  const auto pass = [&](int64_t workers, bool resumes) {
    manual_seed(resumes ? 2 : 1);
    const data::DataLoader<2> loader(
        Noisy(),
        {.batch_size = 2, .shuffle = true, .num_workers = workers, .collate_fn = data::PadCollate{PadMode::edge}});
    if (resumes) load_checkpoint(folder / "run.ckpt", {{"loader", loader}});
    Tensors seen;
    for (const auto [index, noise] : loader) {
      seen.push_back(flatten(noise) + sum(index));
      if (!resumes && seen.size() == 2) save_checkpoint(folder / "run.ckpt", {{"loader", loader}});
    }
    return concatenate({seen.end() - 4, seen.end()});
  };
  const Tensor expected = pass(0, false);
  EXPECT_TRUE(same(pass(3, false), expected));
  EXPECT_TRUE(same(pass(2, true), expected));
  EXPECT_TRUE(
      fails_with("PadCollate", [] { *data::DataLoader<2>(Noisy(), {.batch_size = 2, .num_workers = 1}).begin(); }));
  EXPECT_TRUE(fails_with("a batch has 2 tensors", [] { *data::DataLoader<3>(Noisy()).begin(); }));
}

}  // namespace
}  // namespace brim::testing
