// Depthwise and shallow convolutions as machine code, against plain loops in float64.

#include <brim/backends/cpu/convolution/algorithms.h>
#include <brim/backends/cpu/convolution/tiled.h>
#include <sys/mman.h>
#include <unistd.h>

#include "chooser.h"
#include "ops/instruction_sets.h"
#include "testing.h"

namespace brim::testing {
namespace {

/// A copy that starts or ends at a page that cannot be read, since no sanitizer sees into machine code.
Tensor beside_a_guard(const Tensor& x, bool is_at_end) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t bytes = x.numel() * item_size(x.dtype());
  const int64_t room = detail::divide_up(bytes, page) * page;
  const std::shared_ptr<void> pages(mmap(nullptr, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                                    [=](void* start) { munmap(start, room + 2 * page); });
  std::byte* inside = static_cast<std::byte*>(pages.get()) + page;
  EXPECT_EQ(mprotect(inside, room, PROT_READ | PROT_WRITE), 0);
  void* data = inside + (is_at_end ? room - bytes : 0);
  x.dtype() == float32 ? x.copy_to(std::span(static_cast<float*>(data), x.numel()))
                       : x.copy_to(std::span(static_cast<BFloat16*>(data), x.numel()));
  return from_buffer(data, x.sizes(), {.dtype = x.dtype(), .owner = pages});
}

/// Its numbers are whole, so that sums are exact in any order, and have more digits than bfloat16.
class ThinLayer : Chooser {
 public:
  ThinLayer(uint32_t seed, DType dtype) : Chooser(seed), dtype_(dtype) {
    manual_seed(seed);
    const bool is_depthwise = one_of({false, true});
    const int64_t inputs = is_depthwise ? one_of({3, 8, 16, 40, 72, 136}) : one_of({1, 3, 4, 6, 13, 16});
    const int64_t outputs = is_depthwise ? inputs : one_of({8, 9, 16, 24, 48, 72, 136});
    const int64_t taps = is_depthwise ? one_of({1, 3, 3, 5, 7, 20}) : one_of({1, 1, 2, 3, 5});
    const int64_t rows = one_of({1, 2, 3});
    options_ = {{one_of({1, 2}), one_of({1, 1, 2, 4})},
                {one_of({0, 1, 3}), one_of<int64_t>({0, taps / 2, 20})},
                {1, one_of({1, 1, 3})},
                is_depthwise ? inputs : 1};
    const int64_t windows = one_of({6, 7, 15, 17, 33, 50, inputs < 20 ? 530 : 28});
    const int64_t width = (windows - 1) * options_.stride[1] + (taps - 1) * options_.dilation[1] + 1;
    mode_ = one_of<std::optional<PadMode>>({{}, {}, PadMode::constant, PadMode::reflect, PadMode::wrap});
    resized_width_ = one_of<int64_t>({0, 0, 0, 2 * width, width + 11});
    steps_ = one_of({0, 1, 2, 3});
    image = whole_numbers({one_of({1, 2}), inputs, rows + one_of({0, 2}), width});
    constants = {whole_numbers({outputs, is_depthwise ? 1 : inputs, rows, taps}), guarded(whole_numbers({outputs})),
                 whole_numbers({outputs, 1, 1})};
    const double wild = one_of<double>({NAN, INFINITY, -INFINITY});
    Tensor& spoiled = one_of({false, true}) ? image : constants[0];
    if (one_of({false, false, true})) spoiled = where(rand(spoiled.shape()) < 0.01, wild, spoiled);
    image = in_any_layout(image);
    addend = in_any_layout(whole_numbers(convolved(image, constants).sizes()));
  }

  /// Only the convolution is in the dtype of `x` and `given`.
  Tensor operator()(const Tensor& x, const Tensor& added, const Tensors& given) const {
    Tensor y = convolved(x, given).astype(dtype_);
    if (steps_ == 3) y = (y * constants[2] - constants[2]) / 4;
    return steps_ == 0 ? y : relu(steps_ == 1 ? y : y + added);
  }

  Tensor image, addend;
  /// The weight, the bias and a factor for each channel.
  Tensors constants;

 private:
  Tensor whole_numbers(const Ints& sizes) const { return round(randn(sizes) * 9).astype(dtype_); }
  Tensor guarded(const Tensor& x) { return beside_a_guard(x, one_of({false, true, true})); }

  /// Mostly channels-last, and at times backwards or with gaps.
  Tensor in_any_layout(const Tensor& x) {
    const Tensor pixels = moveaxis(x, 1, -1);
    switch (one_of({0, 1, 2, 3, 3})) {
      case 0:
        return guarded(x);
      case 1:
        return flip(moveaxis(guarded(pixels), -1, 1), {2, 3});
      case 2:
        return slice(moveaxis(guarded(concatenate({pixels, pixels}, -1)), -1, 1), 1, x.size(1), {});
      default:
        return moveaxis(guarded(pixels), -1, 1);
    }
  }

  Tensor convolved(Tensor x, const Tensors& given) const {
    if (resized_width_ > 0) x = resize(x, {x.size(2), resized_width_});
    if (mode_) x = pad(x, PadWidths::by_axis({{2, {1, 0}}, {3, {2, 3}}}), {*mode_});
    return convolution(x, given[0], given[1], options_);
  }

  DType dtype_;
  ConvOptions options_;
  std::optional<PadMode> mode_;
  int64_t resized_width_;
  int steps_;
};

TEST(Strips, GiveExactSumsAndReadNothingPastTheirInputs) {
  const auto untaped = no_grad();
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const ThinLayer layer(seed, seed % 3 == 0 ? bfloat16 : float32);
    Tensors wide;
    for (const Tensor& x : layer.constants) wide.push_back(x.astype(float64));
    const Tensor expected = layer(layer.image.astype(float64), layer.addend, wide);
    for_each_instruction_set([&] {
      // Without vectors a graph uses oneDNN, which may multiply its padding by a weight that is not finite.
      if (!detail::cpu::panel_kernels().is_fast && !all(isfinite(layer.constants[0])).item<bool>()) return;
      const auto graph =
          hybridize([&](const Tensor& x, const Tensor& added) { return layer(x, added, layer.constants); });
      EXPECT_TRUE(allclose(graph(layer.image, layer.addend), expected, 0, 0, true));
    });
  }
}

TEST(Strips, RectifyANegativeZero) {
  const auto untaped = no_grad();
  const Tensor weight = full({16, 1, 1, 1}, 1e-30F);
  const auto graph = hybridize([&](const Tensor& x) { return relu(convolution(x, weight)); });
  for (const float y : graph(full({1, 1, 2, 16}, -1e-30F)).to_vector<float>()) EXPECT_FALSE(std::signbit(y));
}

TEST(Strips, TakeDepthwiseAndShallowLayers) {
  using namespace detail;
  if (!HWY_ARCH_X86_64 || !cpu::panel_kernels().is_fast) GTEST_SKIP() << "machine code needs AVX2";
  const auto takes = [](cpu::Algorithm algorithm, int64_t channels) {
    const Array image = dense_array("test", float32, {}, {1, channels, 20, 20}, channels_last_order(4));
    const WindowAxis axis{3, 1, 1, 1, 1};
    const cpu::TiledConvolution op{algorithm, cpu::tiled_axes({axis, axis}, image.sizes), channels};
    return cpu::strip_convolution(op, Arrays::List{&image}, image) != nullptr;
  };
  EXPECT_TRUE(takes(cpu::Algorithm::depthwise, 256));
  EXPECT_TRUE(takes(cpu::Algorithm::direct, 24));
  EXPECT_FALSE(takes(cpu::Algorithm::direct, 256));
}

}  // namespace
}  // namespace brim::testing
