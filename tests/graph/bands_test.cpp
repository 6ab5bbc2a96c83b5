// Chains of convolutions that take an image in bands of rows, against the same kernels on whole images.

#include <brim/backends/cpu/matmul/panel.h>
#include <brim/framework/runtime/thread_limit.h>

#include "chooser.h"
#include "ops/instruction_sets.h"
#include "testing.h"

namespace brim::testing {
namespace {

using Layer = std::function<Tensor(const Tensor&)>;

class RandomChain : Chooser {
 public:
  RandomChain(uint32_t seed, DType dtype) : Chooser(seed), dtype_(dtype) {
    manual_seed(seed);
    channels_ = one_of({3, 24});
    image = randn({one_of({1, 1, 2, 3}), channels_, one_of({61, 80}), one_of({200, 257})}).astype(dtype);
    if (seed % 3 == 0) image = where(rand(image.shape()) < 1e-5, seed % 2 == 0 ? NAN : 1e25, image);
    for (int count = one_of({2, 3, 5}); count > 0; --count)
      layers_.push_back(one_of({false, false, true}) ? residual() : layer());
  }

  Tensor operator()(Tensor x) const {
    for (const Layer& each : layers_) x = each(x);
    return x;
  }

  Tensor image;

 private:
  Tensor weight(int64_t outputs, int64_t inputs, int64_t rows, int64_t columns) const {
    return (randn({outputs, inputs, rows, columns}) / std::sqrt(inputs * rows * columns)).astype(dtype_);
  }

  Layer layer() {
    const int64_t groups = one_of<int64_t>({1, channels_});
    const int64_t inputs = std::exchange(channels_, groups > 1 ? groups : one_of({4, 24, 40}));
    const Tensor filters = weight(channels_, inputs / groups, one_of({1, 2, 3, 5}), one_of({1, 3}));
    // With the widest padding, whole bands see nothing else.
    const ConvOptions options{{one_of({1, 1, 1, 2}), 1}, {one_of({0, 1, 2, 30}), 1}, {one_of({1, 1, 2}), 1}, groups};
    const auto mode = one_of<std::optional<PadMode>>({{}, {}, {}, PadMode::constant, PadMode::reflect, PadMode::wrap});
    const bool is_resized = one_of({false, false, false, false, true});
    const Layer activation =
        one_of<Layer>({[](const Tensor& y) { return relu(y); }, [](const Tensor& y) { return tanh(y); }});
    return [=](Tensor x) {
      if (is_resized) x = nn::interpolate(x, {.size = Shape{2 * x.size(2), x.size(3)}});
      if (mode) x = pad(x, PadWidths::by_axis({{2, {3, 2}}}), {*mode});
      return activation(convolution(x, filters, {}, options));
    };
  }

  Layer residual() {
    const Tensor spatial = weight(channels_, 1, 3, 3);
    const Tensor mixing = weight(channels_, channels_, 1, 1);
    return [=, groups = channels_](const Tensor& x) {
      return x + convolution(relu(convolution(x, spatial, {}, {.padding = {1}, .groups = groups})), mixing);
    };
  }

  DType dtype_;
  int64_t channels_;
  std::vector<Layer> layers_;
};

TEST(Bands, GiveTheBitsOfWholeImages) {
  if (!detail::cpu::panel_kernels().is_fast) GTEST_SKIP() << "this processor has no fused multiply-add";
  const auto untaped = no_grad();
  const int threads = get_num_threads();
  int banded = 0;
  for (uint32_t seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RandomChain chain(seed, seed % 4 == 0 ? bfloat16 : float32);
    const Layer function = std::cref(chain);
    set_num_threads(1 + static_cast<int>(seed % 3));
    const auto compare = [&] {
      experimental::set_pass_enabled("bands", false);
      const Tensor expected = hybridize(function)(chain.image);
      experimental::set_pass_enabled("bands", true);
      const Profile profile;
      const Tensor found = hybridize(function)(chain.image);
      const std::string plan = profile.plans().back().text;
      EXPECT_TRUE(allclose(found, expected, 0, 0, true)) << plan;
      return plan.find("banded_convolutions") != std::string::npos;
    };
    banded += compare() ? 1 : 0;
    if (seed < 4) for_each_instruction_set([&] { compare(); });
  }
  set_num_threads(threads);
  EXPECT_GE(banded, 8);
}

TEST(Bands, LeaveAnImageThatWrapsAroundWhole) {
  if (!detail::cpu::panel_kernels().is_fast) GTEST_SKIP() << "this processor has no fused multiply-add";
  const Tensor mixing = randn({32, 8, 1, 1});
  const Tensor spatial = randn({32, 1, 3, 3});
  const auto is_banded = [&](PadMode mode) {
    const ThreadLimit alone(1);
    const Profile profile;
    hybridize([&](const Tensor& x) {
      const PadWidths rows = PadWidths::by_axis({{2, 2}});
      return convolution(pad(pad(convolution(x, mixing), rows), PadWidths::by_axis({{2, 3}}), {mode}), spatial, {},
                         {.groups = 32});
    })(randn({1, 8, 128, 128}));
    return profile.plans().back().text.find("banded_convolutions") != std::string::npos;
  };
  EXPECT_TRUE(is_banded(PadMode::reflect));
  EXPECT_FALSE(is_banded(PadMode::wrap));
}

}  // namespace
}  // namespace brim::testing
