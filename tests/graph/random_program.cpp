#include "random_program.h"

#include <random>

namespace brim::testing {

/// Makes the same choices at every call. Its steps are smooth, so that rounding cannot flip a gradient.
class RandomProgram::Builder {
 public:
  Builder(const RandomProgram& program, Tensors images)
      : program_(program), random_(program.seed_), values_(std::move(images)) {}

  Tensors build() {
    constexpr std::array steps{&Builder::padded,     &Builder::padded,    &Builder::sliced,   &Builder::mapped,
                               &Builder::combined,   &Builder::combined,  &Builder::reduced,  &Builder::convolved,
                               &Builder::convolved,  &Builder::convolved, &Builder::pooled,   &Builder::normalized,
                               &Builder::scaled,     &Builder::cast,      &Builder::enlarged, &Builder::shifted,
                               &Builder::multiplied, &Builder::looped,    &Builder::branched, &Builder::masked,
                               &Builder::as_volume,  &Builder::attended};
    for (int i = 0, count = 3 + below(10); i < count; ++i) {
      const Tensor x = below(4) == 0 ? any_value() : values_.back();
      values_.push_back((this->*steps[below(steps.size() - (program_.has_control_ ? 0 : 5))])(x));
    }
    Tensors outputs{values_.back(), any_value(), mean(square(any_value()))};
    outputs.insert(outputs.end(), halves_.begin(), halves_.end());
    program_.outputs_ = outputs.size();
    return outputs;
  }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  Tensor any_value() { return values_[below(values_.size())]; }

  Tensor weight(const Ints& sizes, double scale = 1) {
    Tensors& weights = program_.weights_;
    if (next_weight_ == weights.size()) weights.push_back(Parameter((randn(sizes) * scale).to(program_.device_)));
    return weights[next_weight_++];
  }
  Tensor per_channel(const Tensor& x) { return weight({x.sizes()[1], 1, 1}); }

  Tensor padded(const Tensor& x) {
    const auto mode = one_of({PadMode::constant, PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::symmetric,
                              PadMode::wrap, PadMode::mean});
    const auto width = [&](int axis) { return below(4) - (x.sizes()[axis] > 4 && below(6) == 0 ? 2 : 0); };
    PadOptions options{.mode = mode, .crop = true};
    if (mode == PadMode::constant && below(2) == 0) options.constant_values = 0.5;
    return pad(x, {{0, 0}, {0, below(8) == 0 ? 1 : 0}, {width(2), width(2)}, {width(3), width(3)}}, options);
  }

  Tensor shifted(const Tensor& x) {
    const Tensor wide =
        pad(x, {{0, 0}, {0, 0}, {1, 1}, {2, 0}}, {one_of({PadMode::edge, PadMode::reflect, PadMode::wrap})});
    return x + pad(wide, {{0, 0}, {0, 0}, {0, -2}, {0, -2}}, {.crop = true});
  }

  Tensor sliced(const Tensor& x) {
    const int axis = 1 + below(3);
    if (x.sizes()[axis] < 4) return swapaxes(x, 2, 3);
    const int start = below(2);
    if (below(6) == 0) return slice(x, axis, start, start + 1);
    return below(4) == 0 ? flip(x, axis) : slice(x, axis, start, {}, 1 + below(2));
  }

  Tensor mapped(const Tensor& x) {
    const int choice = below(5);
    if (choice < 2) return square(relu(x)) / (1 + abs(x) * abs(x));
    return choice == 2 ? tanh(x) : choice == 3 ? x * sigmoid(x) : softmax(x, 1 + below(3));
  }

  Tensor combined(const Tensor& x) {
    Tensor other = any_value();
    for (const int axis : {1, 2, 3}) {
      if (other.sizes()[axis] != x.sizes()[axis]) other = mean(other, axis, true);
    }
    return below(3) == 0 ? x * tanh(other) : x + other;
  }

  Tensor reduced(const Tensor& x) { return x - mean(x, one_of<Ints>({{0, 2, 3}, {2, 3}, {1}, {3}, {0}}), true) * 0.5; }

  Tensor convolved(const Tensor& x) {
    const int64_t inputs = x.sizes()[1];
    const int64_t groups = one_of<int64_t>({1, 1, 1, 1, 1, 1, inputs % 2 == 0 ? 2 : 1, inputs});
    const int64_t outputs = groups * (groups > 2 ? one_of({1, 1, 2}) : one_of({2, 3, 16, 16, 16, 32, 20, 80}));
    const Ints kernel = one_of<Ints>({{1, 1}, {3, 3}, {3, 3}, {3, 3}, {2, 5}});
    ConvOptions options{{one_of({1, 1, 1, 2})}, {below(3)}, {one_of({1, 1, 1, 1, 2})}, groups};
    if (std::min(x.sizes()[2], x.sizes()[3]) < 9) options.padding = {4};
    const double scale = 1 / std::sqrt(static_cast<double>(inputs * kernel[0] * kernel[1]));
    if (below(6) == 0) {
      options.padding = {std::min(x.sizes()[2], x.sizes()[3]) > 4 ? below(2) : 0};
      return conv_transpose(x, weight({inputs, outputs / groups, kernel[0], kernel[1]}, scale), {}, options);
    }
    const Tensor filters = weight({outputs, inputs / groups, kernel[0], kernel[1]}, scale);
    return convolution(x, filters, below(2) == 0 ? weight({outputs}) : Tensor(), options);
  }

  /// With planes that are made of its channels.
  Tensor as_volume(const Tensor& x) {
    const int64_t channels = x.sizes()[1];
    const Tensor planes =
        pad(stack({x, tanh(x)}, 2), PadWidths::by_axis({{2, {1, 1}}}), {one_of({PadMode::edge, PadMode::constant})});
    const Tensor filters = weight({16, channels, 3, 3, 3}, 1 / std::sqrt(27.0 * static_cast<double>(channels)));
    return mean(convolution(planes, filters, {}, {.padding = {1}}), 2);
  }

  Tensor attended(const Tensor& x) {
    if (below(2) == 0) return x + nn::scaled_dot_product_attention(tanh(x), sin(x), x, {.is_causal = below(2) == 0});
    const Tensor scores = matmul(tanh(x), swapaxes(sin(x), 2, 3)) / 3;
    return x + matmul(softmax(below(2) == 0 ? scores : scores + weight({x.sizes()[2]})), x);
  }

  Tensor pooled(const Tensor& x) {
    if (std::min(x.sizes()[2], x.sizes()[3]) < 4) return x;
    if (below(2) == 0) return avg_pool(x, {.kernel_size = {3}, .stride = {2}, .padding = {1}});
    // The ranks within each window are fixed.
    const auto parity = [&](int axis) { return arange(x.sizes()[axis], float32, x.device()) % 2; };
    return max_pool(tanh(x) + 6 * expand_dims(parity(2), 1) + 3 * parity(3), {.kernel_size = {2}}) - 9;
  }

  Tensor normalized(const Tensor& x) {
    const Tensor scale = per_channel(x);
    return normalize(x, one_of<Ints>({{0, 2, 3}, {2, 3}}), 0.1, scale, per_channel(x)).output;
  }

  Tensor scaled(const Tensor& x) {
    const Tensor center = per_channel(x);
    const Tensor variance = square(per_channel(x));
    return normalize_with(x, center, variance, 0.5, per_channel(x));
  }

  Tensor cast(const Tensor& x) {
    const DType dtype = one_of({float64, float64, float16, bfloat16});
    const auto converted = [&] { return x.astype(dtype) * 0.75 + 0.25; };
    if (dtype == float64) return converted().astype(float32);
    // A half type magnifies the last bit of a float32. So its value is an output, with a tolerance of its own, and what
    // follows takes so little of it that float32's tolerance still holds.
    halves_.push_back(converted());
    return x * 0.75 + converted().astype(float32) * (dtype == float16 ? 0x1p-9 : 0x1p-12);
  }

  Tensor enlarged(const Tensor& x) {
    if (std::max(x.sizes()[2], x.sizes()[3]) > 20) return x;
    return rescale(x, {one_of({2.0, 1.5})}, {.mode = below(4) == 0 ? ResizeMode::linear : ResizeMode::nearest});
  }

  Tensor multiplied(const Tensor& x) {
    const int64_t width = x.sizes()[3];
    const Tensor matrix = weight({width + 2, width}, 1 / std::sqrt(static_cast<double>(width)));
    return nn::linear(x, matrix, weight({width + 2}));
  }

  /// A step that keeps the shape. It makes the same choices and takes the same weights, however often it is called.
  std::function<Tensor(const Tensor&)> repeatable(const Tensor& x) {
    const int64_t channels = x.sizes()[1];
    const Tensor filters = weight({channels, channels, 3, 3}, 1 / std::sqrt(9.0 * static_cast<double>(channels)));
    const Tensor scale = per_channel(x);
    const auto mode = one_of({PadMode::constant, PadMode::edge, PadMode::wrap});
    return [=, choice = below(3)](const Tensor& y) {
      if (choice == 0) return tanh(convolution(pad(y, {{0, 0}, {0, 0}, {1, 1}, {1, 1}}, {mode}), filters, {}, {}));
      return choice == 1 ? sin(y * scale) : softmax(y + scale, 1);
    };
  }

  Tensor looped(const Tensor& x) {
    const auto body = repeatable(x);
    if (below(2) == 0) {
      const auto step = [&](const Tensor& h, const Tensor& row) { return std::pair(body(h) + row, mean(h, 3, true)); };
      const auto [last, means] = scan(step, x, weight({1 + below(3), x.sizes()[3]}), below(2) == 0);
      return last + sum(means, 0);
    }
    using State = std::pair<Tensor, Tensor>;
    const auto step = [&](const State& state) { return State(body(state.first), state.second - 1); };
    return while_loop([](const State& state) { return state.second > 0; }, step, State(x, tensor(below(3)))).first;
  }

  // These two decide by a weight, on which rounding has no effect.
  Tensor branched(const Tensor& x) {
    const auto first = repeatable(x);
    const auto second = repeatable(x);
    return cond(weight({1}) > 0, first, second, x);
  }

  Tensor masked(const Tensor& x) {
    const Tensor chosen = index(x, {Slice{}, weight({x.sizes()[1]}) > 0});
    return x + tanh(sum(sin(chosen), 1, true));
  }

  const RandomProgram& program_;
  std::mt19937 random_;
  Tensors values_;
  Tensors halves_;
  size_t next_weight_ = 0;
};

RandomProgram::RandomProgram(uint32_t seed, Device device, bool has_control)
    : seed_(seed), device_(device), has_control_(has_control) {
  manual_seed(seed);
  const Ints sizes{1 + seed % 3, seed % 2 == 0 ? 16 : 3, 7 + seed % 11, 9 + seed % 7};
  const Tensor channels_last = moveaxis(randn({sizes[0], sizes[2], sizes[3], sizes[1]}), 3, 1);
  for (const Tensor& image : {randn(sizes), channels_last}) images_.push_back(Parameter(image.to(device)));
  const auto untaped = no_grad();
  (*this)(images_);
}

Tensors RandomProgram::operator()(const Tensors& images) const { return Builder(*this, images).build(); }

Tensors RandomProgram::results(const std::function<Tensors(const Tensors&)>& function, bool gradients) const {
  for (Tensor cell : weights_) cell.requires_grad_(gradients);
  const GradMode mode(gradients);
  Tensors found = function({images_[0].value(), images_[1].value()});
  if (!gradients) return found;
  Tensor loss = zeros({}, float32, device_);
  for (const Tensor& y : found) {
    const Tensor places = reshape(arange(y.numel(), float32, device_), y.shape());
    // A half type holds these exactly, so its gradient has no rounding to flip.
    loss = loss + sum(y * (y.dtype() == float32 ? cos(places) : (places % 23 - 11) / 8));
  }
  Tensors leaves = images_;
  leaves.insert(leaves.end(), weights_.begin(), weights_.end());
  for (const Tensor& leaf : leaves) leaf.set_grad({});
  loss.backward();
  for (const Tensor& leaf : leaves) found.push_back(leaf.grad().defined() ? leaf.grad() : zeros_like(leaf));
  return found;
}

double relative_error(const Tensor& actual, const Tensor& expected, double min_scale) {
  const auto untaped = no_grad();
  if (actual.sizes() != expected.sizes() || actual.dtype() != expected.dtype()) return INFINITY;
  const auto difference = max(abs(actual.to(expected.device()) - expected)).item<double>();
  if (std::isnan(difference)) return INFINITY;
  return difference == 0 ? 0 : difference / std::max(min_scale, max(abs(expected)).item<double>());
}

double RandomProgram::worst_error(const Tensors& actual, const Tensors& expected) const {
  double gradient_scale = 1;
  for (size_t i = outputs_; i < expected.size(); ++i) {
    gradient_scale = std::max(gradient_scale, max(abs(expected[i])).item<double>() / 10);
  }
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const DType dtype = expected[i].dtype();
    const double tolerance = dtype == float32 ? 1e-4 : dtype == float16 ? 4e-3 : 3e-2;
    worst = std::max(worst, relative_error(actual.at(i), expected[i], i < outputs_ ? 1 : gradient_scale) / tolerance);
  }
  return worst;
}

}  // namespace brim::testing
