// A file gives the same results on the machine that exported it and on any other.
// With BRIM_EXPORT_TO, the files stay in that folder. With BRIM_LOAD_FROM, those of another build are run.

#include <cstdlib>

#include "testing.h"

namespace brim::testing {
namespace {

class Function : public nn::Module {
 public:
  explicit Function(std::function<Tensor(const Tensor&)> body) : body_(std::move(body)) {}
  Tensor forward(const Tensor& x) const override { return body_(x); }

 private:
  std::function<Tensor(const Tensor&)> body_;
};

template <class Model>
void check_export(const Model& model, const Tensor& x, double tolerance) {
  const TemporaryFolder folder;
  const char* from = std::getenv("BRIM_LOAD_FROM");
  const char* to = std::getenv("BRIM_EXPORT_TO");
  const std::string place = from != nullptr ? from : to != nullptr ? to : folder.path();
  const std::string stem = place + "/" + ::testing::UnitTest::GetInstance()->current_test_info()->name();
  const auto untaped = no_grad();
  if (from == nullptr) {
    model.eval();
    model.export_to(stem + ".brim", x);
    manual_seed(1);
    save_tensors(stem + ".safetensors", {{"x", x}, {"y", model(x)}});
  }
  TensorDict expected = load_tensors(stem + ".safetensors");
  manual_seed(1);
  const Tensor y = load(stem + ".brim")(expected["x"]);
  EXPECT_TRUE(tolerance == 0 ? same(y, expected["y"]) : close(y, expected["y"], tolerance));
}

nn::Sequential convolutions() {
  return nn::Sequential{nn::ReflectionPad2d(1),
                        nn::Conv2d(3, 32, 3),
                        nn::BatchNorm2d(32),
                        nn::ReLU(),
                        nn::Conv2d(32, 32, 3, {.padding = 1}),
                        nn::MaxPool2d(2),
                        nn::Conv2d(32, 32, 3, {.groups = 32}),
                        nn::GELU(),
                        nn::ConvTranspose2d(32, 3, 4, {.stride = 2})};
}

TEST(Portable, Convolutions) { check_export(convolutions(), randn({2, 3, 32, 32}), 1e-5); }

TEST(Portable, Bfloat16) {
  nn::Sequential net = convolutions();
  net.to(bfloat16);
  check_export(net, randn({2, 3, 32, 32}, bfloat16), 3e-2);
}

TEST(Portable, Transformer) {
  check_export(nn::Sequential{nn::Embedding(100, 64), nn::TransformerEncoderLayer(64, 4, {.batch_first = true})},
               randint(0, 100, {2, 40}), 1e-5);
}

TEST(Portable, Recurrence) {
  const nn::LSTM lstm(8, 32);
  check_export(Function([&](const Tensor& x) { return lstm(Tensors{x})[0]; }), randn({30, 2, 8}), 1e-5);
}

TEST(Portable, SmallWeights) {
  nn::Sequential net{nn::Linear(64, 128), nn::SiLU(), nn::Linear(128, 10)};
  nn::quantize(net, 4);
  check_export(net, randn({5, 64}), 1e-4);
}

TEST(Portable, Signals) {
  check_export(Function([](const Tensor& x) { return abs(fft::rfft(pad(x, 7, {.mode = PadMode::reflect}))) / 10; }),
               randn({3, 100}), 1e-5);
}

TEST(Portable, ArithmeticAndUniformNumbersHaveTheSameBits) {
  check_export(Function([](const Tensor& x) { return sort(sqrt(abs(x * x + x) / 3) + rand(x.shape())); }),
               randn({4, 100}), 0);
}

}  // namespace
}  // namespace brim::testing
