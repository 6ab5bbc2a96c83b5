// Normalisation. Brim's statistics are always in float32 or wider, which is all that `stash_type` asks for.

#include "brim/nn/layers/batch_norm.h"
#include "brim/nn/layers/layer_norm.h"
#include "brim/onnx/interpreter.h"
#include "brim/onnx/operators/support.h"
#include "brim/ops/normalize.h"

namespace brim::detail::onnx {
namespace {

double epsilon_of(const Call& c) { return c.number("epsilon", 1e-5); }

Tensors batch_normalize(const Call& c) {
  // Unless it is spatial, each position is a channel of its own.
  const bool is_flat = c[0].ndim() == 1 || !c.flag("spatial", true);
  const Tensor x = is_flat ? reshape(c[0], {c[0].size(0), c[1].numel()}) : c[0];
  const auto vector = [&](size_t i) { return c[i].ndim() == 1 ? c[i] : flatten(c[i]); };
  const auto shaped = [&](const Tensor& y) { return is_flat ? reshape(y, c[0].shape()) : y; };
  const double momentum = c.number("momentum", 0.9);
  if (c.node.follows_mode && c.interpreter.is_training) {
    check(c[1].ndim() == 1, "statistics for each position cannot be trained; call eval(), which still has gradients");
    const bool is_tracked = c[3].is_cell() && c[4].is_cell();
    return {shaped(nn::batch_norm(x, is_tracked ? c[3] : Tensor(), is_tracked ? c[4] : Tensor(), c[1], c[2],
                                  {true, 1 - momentum, epsilon_of(c)}))};
  }
  if (c.node.follows_mode || !c.flag("training_mode"))
    return {shaped(nn::batch_norm(x, vector(3), vector(4), vector(1), vector(2), {.eps = epsilon_of(c)}))};
  Ints axes = axis_range(1, x.ndim());
  axes[0] = 0;
  const Tensors seen{mean(widened(x), axes), var(widened(x), axes)};
  const auto running = [&](size_t i) {
    return (vector(3 + i) * momentum + seen[i].detach() * (1 - momentum)).astype(c[3 + i].dtype());
  };
  return {shaped(nn::batch_norm(x, seen[0], seen[1], vector(1), vector(2), {.eps = epsilon_of(c)})), running(0),
          running(1)};
}

/// Not `instance_norm`, which refuses a single position.
Tensor instance_normalize(const Call& c) {
  require_rank(c[0], 2, max_rank);
  const int rank = c[0].ndim();
  return normalize(c[0], axis_range(2, rank), epsilon_of(c), on_axis(c[1], 1, rank), on_axis(c[2], 1, rank)).output;
}

Ints last_axes(const Call& c) { return axis_range(axis_in(c.integer("axis", -1), c[0].ndim()), c[0].ndim()); }

/// Whether it has the sizes of those axes, as Brim's layers want it, and does not broadcast.
bool spans(const Tensor& scale, const Ints& axes) {
  const Ints& sizes = array_of(scale).sizes;
  return sizes.size() == axes.size() && std::ranges::min(sizes) > 1;
}

Tensors layer_normalize(const Call& c) {
  const Tensor x = c[0];
  const Ints axes = last_axes(c);
  Tensor y;
  if (spans(c[1], axes) && (!c.has(2) || spans(c[2], axes))) {
    y = nn::layer_norm(x, c[1].sizes(), c[1], c[2], epsilon_of(c));
  } else {
    y = normalize(x, axes, epsilon_of(c)).output * c[1];
    if (c.has(2)) y = y + c[2];
  }
  if (c.node.outputs.size() == 1) return {y};
  const DType stashed = c.dtype("stash_type", float32);
  return {y, mean(widened(x), axes, true).astype(stashed),
          rsqrt(var(widened(x), axes, true) + epsilon_of(c)).astype(stashed)};
}

Tensor rms_normalize(const Call& c) {
  const Ints axes = last_axes(c);
  if (spans(c[1], axes) && c[1].dtype() == c[0].dtype()) return nn::rms_norm(c[0], c[1].sizes(), c[1], epsilon_of(c));
  return (c[0] * rsqrt(mean(square(widened(c[0])), axes, true) + epsilon_of(c))).astype(c[1].dtype()) * c[1];
}

/// Before opset 21, each group had one scale.
Tensor group_normalize(const Call& c) {
  const auto of_channels = [&](size_t i) {
    return c.node.opset >= 21 ? c[i] : repeat(c[i], c[0].size(1) / c[i].numel());
  };
  return nn::group_norm(c[0], c.integer("num_groups"), of_channels(1), of_channels(2), epsilon_of(c));
}

Tensor standardize(const Call& c) {
  Ints axes = c.integers("axes", Ints{0, 2, 3});
  if (axes.empty()) axes = axis_range(0, c[0].ndim());
  const Tensor x = widened(c[0]);
  return ((x - mean(x, axes, true)) / (root(var(x, axes, true), 2) + c.number("epsilon", 1e-9))).astype(c[0].dtype());
}

Tensor lp_normalize(const Call& c) {
  const int64_t p = c.integer("p", 2);
  check(p == 1 || p == 2, "p {} is not 1 or 2", p);
  const Tensor x = widened(c[0]);
  const Tensor total = sum(p == 1 ? abs(x) : square(x), c.integer("axis", -1), true);
  const Tensor divisor = where(total == 0, 1, total);
  return (x / (p == 1 ? divisor : sqrt(divisor))).astype(c[0].dtype());
}

Tensor local_response(const Call& c) {
  const int64_t size = c.integer("size");
  check(size >= 1 && size <= 1024, "size {} is not from 1 to 1024", size);
  const Tensor squares = pad(square(widened(c[0])), PadWidths::by_axis({{1, {(size - 1) / 2, size / 2}}}));
  Tensor total = slice(squares, 1, 0, c[0].size(1));
  for (int64_t i = 1; i < size; ++i) total = total + slice(squares, 1, i, i + c[0].size(1));
  return (c[0] / power(c.number("bias", 1) + c.number("alpha", 1e-4) / static_cast<double>(size) * total,
                       c.number("beta", 0.75)))
      .astype(c[0].dtype());
}

}  // namespace

BRIM_AT_STARTUP {
  imports("BatchNormalization", "ttttt", "epsilon is_test momentum spatial training_mode", batch_normalize);
  imports("InstanceNormalization", "ttt", "epsilon", instance_normalize);
  imports("LayerNormalization", "ttT", "axis epsilon stash_type", layer_normalize);
  imports("RMSNormalization SimplifiedLayerNormalization", "tt", "axis epsilon stash_type", rms_normalize);
  imports("GroupNormalization", "ttt", "epsilon num_groups stash_type", group_normalize);
  imports("MeanVarianceNormalization", "t", "axes epsilon", standardize);
  imports("LpNormalization", "t", "axis p", lp_normalize);
  imports("LRN", "t", "alpha beta bias size", local_response);
}

}  // namespace brim::detail::onnx
