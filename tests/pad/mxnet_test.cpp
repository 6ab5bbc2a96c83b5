// MXNet's convention is NumPy's: `pad(x, widths, {.mode})`, on any rank, with `hybridize` off and on.

#include <algorithm>

#include "testing.h"

namespace brim::testing {
namespace {

constexpr int64_t before = 2;
constexpr int64_t after = 3;

using Line = std::vector<double>;

/// Adds one element at each end, `ring` elements out from the original line of `size`.
void grow(Line& line, PadMode mode, int64_t ring, int64_t size) {
  const auto first = line.begin() + std::min(ring, before);
  const Line original(first, first + size);
  const auto beyond = [&](const Line& outwards) {
    // `outwards` ends at the edge. A reflection bounces between the two ends.
    Line cycle(outwards.rbegin(), outwards.rend());
    if (mode == PadMode::symmetric) cycle.insert(cycle.end(), outwards.begin(), outwards.end());
    if (mode == PadMode::reflect && size > 1) {
      cycle.erase(cycle.begin());
      cycle.insert(cycle.end(), outwards.begin() + 1, outwards.end());
    }
    if (mode == PadMode::constant) return 0.0;
    if (mode == PadMode::edge) return outwards.back();
    if (mode == PadMode::minimum) return std::ranges::min(outwards);
    return mode == PadMode::maximum ? std::ranges::max(outwards) : cycle[ring % cycle.size()];
  };
  if (ring < after) line.push_back(beyond(original));
  if (ring < before) line.insert(line.begin(), beyond(Line(original.rbegin(), original.rend())));
}

/// Pads row-major `data` one axis after another.
Line reference(Line data, const Ints& shape, PadMode mode) {
  int64_t outer = 1;
  for (const int64_t size : shape) {
    const int64_t inner = std::ssize(data) / outer / size;
    const int64_t padded_size = size + before + after;
    Line padded(outer * padded_size * inner);
    for (int64_t k = 0; k < outer * inner; ++k) {
      Line line;
      for (int64_t i = 0; i < size; ++i) line.push_back(data[(k / inner * size + i) * inner + k % inner]);
      for (int64_t ring = 0; ring < after; ++ring) grow(line, mode, ring, size);
      for (int64_t i = 0; i < padded_size; ++i) padded[(k / inner * padded_size + i) * inner + k % inner] = line[i];
    }
    data = padded;
    outer *= padded_size;
  }
  return data;
}

class PadBlock : public nn::Module {
 public:
  explicit PadBlock(PadMode mode) : mode_(mode) {}
  Tensor forward(const Tensor& x) const override { return pad(x, {before, after}, {.mode = mode_}); }

 private:
  PadMode mode_;
};

void check_block(const Ints& shape, DType dtype, PadMode mode, bool hybridized) {
  PadBlock block(mode);
  if (hybridized) block.hybridize();
  // 1 to n in a scrambled order. As no two are equal, each output names the input that it copies.
  const int64_t count = detail::element_count("test", shape);
  Tensor x = reshape(arange(count) * 7 % count + 1, shape).astype(dtype);
  const Line data = x.to_vector<double>();
  const Line expected = reference(data, shape, mode);
  if (is_floating(dtype)) x.requires_grad_();
  const Tensor y = block(x);
  Ints padded_shape = shape;
  for (int64_t& size : padded_shape) size += before + after;
  ASSERT_TRUE(same(y, reshape(tensor(expected, dtype), padded_shape)));
  if (!is_floating(dtype)) return;

  const Tensor incoming = randint(-4, 5, y.shape()).astype(dtype);
  y.backward(incoming);
  const Line weights = incoming.to_vector<double>();
  Line gradient(count);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (expected[i] != 0) gradient[std::ranges::find(data, expected[i]) - data.begin()] += weights[i];
  }
  EXPECT_TRUE(same(x.grad(), reshape(tensor(gradient, dtype), shape)));
}

TEST(MXNet, ValuesAndGradients) {
  manual_seed(1);
  for (const Ints& shape : {Ints{1, 5}, Ints{2, 2}, Ints{3, 3}, Ints{2, 3}, Ints{3, 4, 5}}) {
    for (const DType dtype : {int8, uint8, int32, int64, float16, float32, float64}) {
      for (const char* mode : {"constant", "reflect", "symmetric", "edge", "minimum", "maximum"}) {
        for (const bool hybridized : {false, true}) {
          SCOPED_TRACE(to_string(shape) + " " + to_string(dtype) + " " + mode + (hybridized ? ", hybridized" : ""));
          check_block(shape, dtype, parse_pad_mode(mode), hybridized);
        }
      }
    }
  }
}

TEST(MXNet, OptionsOfTheModes) {
  const Tensor x = tensor({1, 2, 3, 4, 5});
  EXPECT_TRUE(same(pad(x, {2, 3}, {.constant_values = {4, 6}}), tensor({4, 4, 1, 2, 3, 4, 5, 6, 6, 6})));
  EXPECT_TRUE(same(pad(x, {2, 3}, {.mode = PadMode::reflect, .reflect_type = ReflectType::odd}),
                   tensor({-1, 0, 1, 2, 3, 4, 5, 6, 7, 8})));
  EXPECT_TRUE(
      same(pad(x, {2, 3}, {.mode = PadMode::minimum, .stat_length = 2}), tensor({1, 1, 1, 2, 3, 4, 5, 4, 4, 4})));
  EXPECT_TRUE(fails_with("constant_values is an option of mode constant, not of edge",
                         [&] { pad(x, 1, {.mode = PadMode::edge, .constant_values = 1}); }));
}

}  // namespace
}  // namespace brim::testing
