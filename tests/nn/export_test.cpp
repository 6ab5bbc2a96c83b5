#include <ctime>

#include "testing.h"

namespace brim::testing {
namespace {

class Export : public ::testing::Test {
 protected:
  TemporaryFolder folder;
  std::string path = folder / "net.brim";
  nn::Sequential net{nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::Dropout(), nn::Flatten(), nn::Linear(8, 3)};
  Tensor example = randn({2, 1, 4, 4});
};

TEST_F(Export, TrainsAndRunsFromTheFile) {
  const Tensor all_images = randn({12, 1, 28, 28});
  const Tensor all_labels = randint(0, 10, {12});
  const data::DataLoader loader({all_images, all_labels}, {.batch_size = 5, .shuffle = true});

  nn::Sequential model{nn::ReflectionPad2d(1), nn::Conv2d(1, 32, 3), nn::ReLU(), nn::Flatten(), nn::Linear(25088, 10)};
  optim::Adam adam(model.parameters(), {.lr = 1e-4});
  const auto loss = [&] { return nn::cross_entropy(model(all_images), all_labels).item<float>(); };
  const float untrained = loss();
  model.hybridize();
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (auto [images, labels] : loader) {
      adam.zero_grad();
      nn::cross_entropy(model(images), labels).backward();
      adam.step();
    }
  }
  EXPECT_LT(loss(), untrained / 2);
  model.eval();
  model.export_to(path, slice(all_images, 0, 0, 1));
  EXPECT_TRUE(close(load(path)(all_images), model(all_images), 1e-5));
}

TEST_F(Export, SavesEvalModeAndLeavesTheModuleAsItWas) {
  net(example + 1);
  net[4].eval();
  net.export_to(path, example);
  EXPECT_TRUE(fails_with("linear: expected 8 features", [&] { net.export_to(path, ones({2, 1, 5, 5})); }));
  EXPECT_TRUE(net.training() && net[2].training() && !net[4].training());
  EXPECT_EQ(net.state_dict().at("1.num_batches_tracked").item<int>(), 1);

  net.eval();
  const nn::LoadedModule loaded = load(path);
  for (const int batch : {1, 2, 7}) {
    const Tensor x = randn({batch, 1, 4, 4});
    EXPECT_TRUE(close(loaded(x), net(x), 1e-5));
  }
  EXPECT_FALSE(loaded(example).requires_grad());
}

TEST_F(Export, ALoadedModelCanBeTrainedAndExportedAgain) {
  {
    const auto scope = no_grad();
    net.export_to(path, example, {.input_names = {"image"}});
  }
  const nn::LoadedModule loaded = load(path);
  loaded.requires_grad_();
  net.eval();
  for (const nn::Module* model : std::initializer_list<const nn::Module*>{&net, &loaded}) {
    (*model)(example).sum().backward();
    optim::SGD(model->parameters(), {.lr = 0.1}).step();
  }
  loaded.export_to(path, example);
  const nn::LoadedModule again = load(path);
  EXPECT_EQ(again.input_names(), std::vector<std::string>{"image"});
  EXPECT_TRUE(close(again(example), net(example), 1e-5));
  EXPECT_NO_THROW(net.load_state_dict(again.state_dict()));
}

TEST_F(Export, NamesSeveralInputsAndOutputs) {
  struct SumAndProduct : nn::Module {
    Tensors forward_many(const Tensors& x) const override { return {x[0] + 2 * x[1], x[0] * x[1]}; }
  };
  const Tensors examples{ones({2}), ones({2})};
  const SumAndProduct both;
  both.export_to(path, examples, {.input_names = {"b", "a"}, .output_names = {"sum", "product"}});
  const nn::LoadedModule loaded = load(path);
  const TensorDict results = loaded.run({{"a", tensor({3.0})}, {"b", tensor({5.0})}});
  EXPECT_TRUE(same(results.at("sum"), tensor({11.0})));
  EXPECT_TRUE(same(results.at("product"), tensor({15.0})));

  EXPECT_TRUE(fails_with("the input 'b' is missing", [&] { loaded.run({{"a", ones({1})}}); }));
  EXPECT_TRUE(fails_with("no input 'c'; its inputs are b, a", [&] { loaded.run({{"c", ones({1})}}); }));
  EXPECT_TRUE(fails_with("has 1 names, but needs 2", [&] { both.export_to(path, examples, {.output_names = {"y"}}); }));
  EXPECT_TRUE(fails_with("has 'x' twice", [&] { both.export_to(path, examples, {.input_names = {"x", "x"}}); }));
}

TEST_F(Export, ManyWeightsTakeLinearTime) {
  const auto processor_time = [&](int count) {
    const nn::Identity wide;
    const Buffer shared(ones({1}));
    const std::clock_t start = std::clock();
    for (int i = 0; i < count; ++i) {
      const nn::Identity child;
      child.add_buffer("weight", shared);
      wide.add_module("child_" + std::to_string(i), child);
      wide.add_buffer("buffer_" + std::to_string(i), shared);
    }
    wide.export_to(path, example);
    const nn::LoadedModule loaded = load(path);
    loaded.add_parameter("moves_the_others", ones({1}));
    EXPECT_TRUE(same(loaded(example), example));
    EXPECT_EQ(loaded.state_dict().size(), 2 * count + 1);
    return std::clock() - start;
  };
  // 16 times as long if it is linear, and 256 times if it is quadratic.
  EXPECT_LT(processor_time(16'000), 64 * processor_time(1'000));
}

TEST_F(Export, ALoadedModelRefusesWrongInputs) {
  EXPECT_THROW(load(path), FileError);
  net.export_to(path, example);
  const nn::LoadedModule loaded = load(path);
  EXPECT_TRUE(fails_with("float64", [&] { loaded(example.astype(float64)); }));
  EXPECT_TRUE(fails_with("(4, 4)", [&] { loaded(ones({4, 4})); }));
  EXPECT_TRUE(fails_with("channels", [&] { loaded(ones({2, 3, 4, 4})); }));
  EXPECT_THROW(loaded(ones({2, 1, 5, 5})), ValueError);
}

}  // namespace
}  // namespace brim::testing
