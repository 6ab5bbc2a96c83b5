// Paddle's convention: `nn::pad(x, {left, right, top, bottom, front, back}, {.mode, .value, .data_format})`.

#include <algorithm>

#include "testing.h"

namespace brim::testing {
namespace {

using Complex = std::complex<double>;

constexpr std::array paddle_modes{PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular};
constexpr int64_t no_source = -1;

/// For widths that are less than the axis.
int64_t source_on_axis(PadMode mode, int64_t i, int64_t size) {
  if (i >= 0 && i < size) return i;
  if (mode == PadMode::reflect) return i < 0 ? -i : 2 * (size - 1) - i;
  if (mode == PadMode::replicate) return i < 0 ? 0 : size - 1;
  return mode == PadMode::circular ? (i + size) % size : no_source;
}

/// Which element of the input each element of the result copies, both counted in row-major order.
struct Reference {
  Ints shape;
  std::vector<int64_t> sources{0};

  Reference(const Ints& input_shape, const Ints& list, PadMode mode, const std::string& format) {
    for (size_t axis = 0; axis < format.size(); ++axis) {
      const size_t pair = std::string_view("WHD").find(format[axis] == 'L' ? 'W' : format[axis]);
      const bool is_spatial = pair != std::string_view::npos;
      const int64_t first = is_spatial ? -list[2 * pair] : 0;
      const int64_t size = input_shape[axis];
      const int64_t end = size + (is_spatial ? list[2 * pair + 1] : 0);
      shape.push_back(end - first);
      for (const int64_t outer : std::exchange(sources, {})) {
        for (int64_t i = first; i < end; ++i) {
          const int64_t inner = source_on_axis(mode, i, size);
          sources.push_back(outer == no_source || inner == no_source ? no_source : outer * size + inner);
        }
      }
    }
  }

  Tensor values(const Tensor& x, double value) const {
    const std::vector<Complex> data = x.to_vector<Complex>();
    std::vector<Complex> result;
    for (const int64_t source : sources) result.push_back(source == no_source ? value : data[source]);
    return reshape(tensor(result, x.dtype()), shape);
  }

  Tensor gradient(const Tensor& x, const Tensor& incoming) const {
    const std::vector<Complex> weights = incoming.to_vector<Complex>();
    std::vector<Complex> result(int64_t{x.numel()});
    for (size_t i = 0; i < sources.size(); ++i) {
      if (sources[i] != no_source) result[sources[i]] += weights[i];
    }
    return reshape(tensor(result, x.dtype()), x.shape());
  }
};

/// Whole parts, so that every sum is exact until it is rounded once.
Tensor whole_numbers(const Ints& shape, DType dtype) {
  return (randint(-99, 100, shape) + randint(-99, 100, shape) * Complex(0, 1)).astype(dtype);
}

TEST(Paddle, ValuesAndGradients) {
  manual_seed(1);
  const Ints widths{1, 2, 2, 0, 0, 1};
  const Ints sizes{2, 3, 4, 5, 3};
  for (const std::string format : {"NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC"}) {
    const Ints shape(sizes.begin(), sizes.begin() + format.size());
    const Ints list(widths.begin(), widths.begin() + 2 * (format.size() - 2));
    const Tensor list_tensor = tensor(std::vector(list.begin(), list.end()), int32);
    for (const PadMode mode : paddle_modes) {
      const Reference reference(shape, list, mode, format);
      const nn::PadOptions options{.mode = mode, .value = 100, .data_format = format};
      for (const DType dtype : {float16, bfloat16, float32, float64, complex64, complex128}) {
        SCOPED_TRACE(format + " " + to_string(mode) + " " + to_string(dtype));
        const Tensor x = whole_numbers(shape, dtype).requires_grad_();
        const Tensor incoming = whole_numbers(reference.shape, dtype);
        for (const Tensor& y : {nn::pad(x, list, options), nn::pad(x, list_tensor, options)}) {
          EXPECT_TRUE(same(y, reference.values(x, 100)));
          EXPECT_TRUE(same(grad({y}, {x}, {incoming})[0], reference.gradient(x, incoming)));
        }
      }
    }
  }
}

TEST(Paddle, AGraphWithOneFeedAndThreeFetches) {
  const Ints list{1, 2, 1, 1, 2, 0};
  for (const PadMode mode : paddle_modes) {
    const Graph graph;
    const Tensor x = graph.input("x", {any_size, 3, 4, 5, 3});
    const Tensor channels_first = nn::pad(x, list, {.mode = mode, .value = 7, .data_format = "NCDHW"});
    const Tensor channels_last = nn::pad(x, list, {.mode = mode, .value = 7, .data_format = "NDHWC"});
    const Tensor gradient = graph.gradients(square(channels_last), {x})[0];

    const Tensor data = whole_numbers({2, 3, 4, 5, 3}, float32);
    const Tensors fetched = Executor(graph).run({{"x", data}}, {channels_first, channels_last, gradient});
    const Reference last(data.sizes(), list, mode, "NDHWC");
    EXPECT_TRUE(same(fetched[0], Reference(data.sizes(), list, mode, "NCDHW").values(data, 7)));
    EXPECT_TRUE(same(fetched[1], last.values(data, 7)));
    EXPECT_TRUE(same(fetched[2], last.gradient(data, 2 * last.values(data, 7))));
  }
}

TEST(Paddle, LayersTakeAListATensorOrOneNumber) {
  const Tensor x = whole_numbers({2, 4, 5, 3}, float32);
  const nn::PadLayerOptions options{.mode = PadMode::reflect, .data_format = "NHWC"};
  const Tensor expected = Reference(x.sizes(), {2, 2, 2, 2}, PadMode::reflect, "NHWC").values(x, 0);
  for (const nn::Padding& padding :
       {nn::Padding(2), nn::Padding{2, 2, 2, 2}, nn::Padding(full({4}, 2)), nn::Padding(tensor(2))}) {
    EXPECT_TRUE(same(nn::Pad2d(padding, options)(x), expected));
    EXPECT_TRUE(same(nn::Pad2d(padding, options)(x[1]), expected[1]));
  }
  EXPECT_TRUE(fails_with("data_format must be NCL or NLC", [&] { nn::Pad1d(1, options); }));
  EXPECT_TRUE(fails_with("a list of 6", [] { nn::Pad3d({1, 1, 1, 1}); }));
  EXPECT_TRUE(fails_with("not mean", [] { nn::Pad3d(1, {.mode = PadMode::mean}); }));
}

TEST(Paddle, AReflectionMustBeNarrowerThanItsAxis) {
  const std::array messages{"5 on axis 4 (width, left side) must be less than its size 5",
                            "5 on axis 4 (width, right side) must be less than its size 5",
                            "5 on axis 3 (height, top side) must be less than its size 4",
                            "5 on axis 3 (height, bottom side) must be less than its size 4",
                            "5 on axis 2 (depth, front side) must be less than its size 3",
                            "5 on axis 2 (depth, back side) must be less than its size 3"};
  for (size_t side = 0; side < messages.size(); ++side) {
    Ints list(6, 1);
    list[side] = 5;
    EXPECT_TRUE(fails_with(messages[side], [&] {
      nn::pad(zeros({1, 2, 3, 4, 5}), list, {.mode = PadMode::reflect, .data_format = "NCDHW"});
    }));
  }
}

TEST(Paddle, TheDataFormatMustSuitTheRank) {
  const auto pad_as = [](const char* format) { nn::pad(zeros({1, 2, 3, 4}), {1, 1}, {.data_format = format}); };
  EXPECT_TRUE(fails_with("NCL is for 3 axes, and the input has 4", [&] { pad_as("NCL"); }));
  EXPECT_TRUE(fails_with("NDHWC is for 5 axes, and the input has 4", [&] { pad_as("NDHWC"); }));
  EXPECT_TRUE(fails_with("'CHWN' is not one of NCL, NLC", [&] { pad_as("CHWN"); }));
}

}  // namespace
}  // namespace brim::testing
