// Ranges, sizes and random numbers.

#include "brim/onnx/operators/support.h"
#include "brim/ops/linalg.h"
#include "brim/ops/random.h"

namespace brim::detail::onnx {
namespace {

Tensor constant_of_shape(const Call& c) {
  if (!c.has("value")) return zeros(*c.list(0));
  const Tensor& value = c.attribute("value", Attribute::tensor).value;
  check(value.numel() == 1, "its value must have one element");
  return full(*c.list(0), Value::fixed(value).numbers()[0], value.dtype());
}

Value shape_of(const Call& c) {
  const Shape shape = c.value(0).shape();
  const auto rank = std::ssize(shape);
  const auto place = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = place(c.integer("start", 0));
  const int64_t end = std::max(start, place(c.integer("end", rank)));
  return Value::of_sizes(Shape(shape.begin() + start, shape.begin() + end), {end - start});
}

Tensor range(const Call& c) {
  const Tensor first = c[0];
  if (!is_floating(first.dtype())) return arange(c.size(0), c.size(1), c.size(2), first.dtype(), c.device());
  const Tensor step = widened(reshape(c[2], {}));
  const Tensor steps = ceil((c[1].astype(float64) - first.astype(float64)) / step.astype(float64));
  return (arange(maximum(Dim(steps.astype(int64)), 0), step.dtype(), c.device()) * step + reshape(first, {}))
      .astype(first.dtype());
}

Tensor eye_like(const Call& c) {
  require_rank(c[0], 2, 2);
  return eye(c[0].size(0), c[0].size(1), c.integer("k", 0), c.dtype("dtype", c[0].dtype()), c.device());
}

Tensor one_hot(const Call& c) {
  const Dim count = c.value(1).is_readable() ? c.size(1) : Dim(c[1].astype(int64));
  const int axis = axis_in(c.integer("axis", -1), c[0].ndim() + 1);
  const Tensor labels = expand_dims(c[0].astype(int64), axis);
  const Tensor classes = on_axis(arange(count, int64, c.device()), axis, labels.ndim());
  return where(where(labels < 0, labels + count, labels) == classes, at(c[2], 0, 1), at(c[2], 0, 0));
}

Tensor random_numbers(const Call& c) {
  refuse_seed(c);
  const Shape shape = c.has(0) ? c[0].shape() : Shape(c.integers("shape"));
  const DType dtype = c.dtype("dtype", c.has(0) ? c[0].dtype() : float32);
  if (c.node.op.starts_with("RandomNormal"))
    return randn(shape, dtype, c.device()) * c.number("scale", 1) + c.number("mean", 0);
  return rand(shape, dtype, c.device()) * (c.number("high", 1) - c.number("low", 0)) + c.number("low", 0);
}

Tensor coin_flips(const Call& c) {
  refuse_seed(c);
  return bernoulli(c[0]).astype(c.dtype("dtype", c[0].dtype()));
}

Tensor draw_classes(const Call& c) {
  refuse_seed(c);
  return multinomial(exp(widened(c[0] - max(c[0], -1, true))), c.integer("sample_size", 1), true)
      .astype(c.dtype("dtype", int32));
}

}  // namespace

BRIM_AT_STARTUP {
  imports("ConstantOfShape", "s", "value", constant_of_shape);
  imports("Shape", "t", "start end", shape_of);
  imports("Size", "t", "", [](const Call& c) { return Value::of_sizes({product(c.value(0).shape(), 0)}, {}); });
  imports("Range", "sss", "stash_type", range);
  imports("EyeLike", "t", "k dtype", eye_like);
  imports("OneHot", "tss", "axis", one_hot);
  imports("RandomNormal", "", "dtype mean scale seed shape", random_numbers);
  imports("RandomNormalLike", "s", "dtype mean scale seed", random_numbers);
  imports("RandomUniform", "", "dtype low high seed shape", random_numbers);
  imports("RandomUniformLike", "s", "dtype low high seed", random_numbers);
  imports("Bernoulli", "t", "dtype seed", coin_flips);
  imports("Multinomial", "t", "dtype sample_size seed", draw_classes);
}

}  // namespace brim::detail::onnx
