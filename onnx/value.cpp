#include "brim/onnx/value.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim::detail::onnx {
namespace {

constexpr int64_t max_kept_sizes = 2 * max_rank;
constexpr int64_t max_read_numbers = 1 << 16;
/// Each becomes a few nodes of a graph.
constexpr int64_t max_traced_numbers = 1024;

}  // namespace

Value Value::fixed(Tensor tensor) {
  Value value(std::move(tensor));
  value.is_fixed_ = true;
  return value;
}

Value Value::of_sizes(const Shape& items, Ints shape) {
  if (std::ranges::none_of(items, &Dim::is_symbolic)) {
    const TracerScope untraced(nullptr);
    return fixed(from_bytes(items.hints().data(), shape, int64));
  }
  Value value;
  value.sizes_ = std::make_shared<std::pair<Shape, Ints>>(items, std::move(shape));
  return value;
}

Value Value::sequence(Tensors items) {
  Value value;
  value.sequence_ = std::make_shared<Tensors>(std::move(items));
  return value;
}

bool Value::is_readable() const { return is_fixed_ || current_tracer() == nullptr; }

bool Value::holds_sizes() const {
  return sizes_ || (is_fixed_ && tensor_.dtype() == int64 && array_of(tensor_).count() <= max_kept_sizes);
}

Tensor Value::tensor() const {
  check<TypeError>(!sequence_, "it takes a tensor, and was given a sequence");
  if (!sizes_) return tensor_;
  Tensors parts;
  for (const Dim& size : sizes_->first) parts.push_back(size.to_tensor());
  return sizes_->second.empty() ? parts[0] : reshape(stack(parts), sizes_->second);
}

const Tensors& Value::items() const {
  check<TypeError>(is_sequence(), "it takes a sequence, and was given a tensor");
  return *sequence_;
}

std::vector<Scalar> Value::numbers() const {
  check(is_readable(), "in a graph, this floating input must be a constant of the model; call the model eagerly");
  const TracerScope untraced(nullptr);
  const Tensor given = tensor();
  check(given.numel() <= max_read_numbers, "an input of shape {} is too large for a setting", given.shape());
  const Tensor dense = given.readable(given.dtype());
  std::vector<Scalar> found;
  for (int64_t i = 0; i < array_of(dense).count(); ++i)
    found.push_back(Scalar::load(dense.dtype(), array_of(dense).data + i * item_size(dense.dtype())));
  return found;
}

Shape Value::sizes() const {
  if (sizes_) return sizes_->first;
  // The least integer is no size. As the end of a slice, the next one means the same.
  constexpr int64_t least = any_size + 1;
  Shape found;
  if (is_readable() || is_inexact(tensor().dtype())) {
    for (const Scalar& number : numbers()) found.push_back(std::max(number.to<int64_t>(), least));
    return found;
  }
  const Tensor flat = maximum(reshape(tensor_, {-1}).astype(int64), least);
  const int64_t count = flat.numel();
  check(count <= max_traced_numbers, "an input of shape {} is too large for a setting", tensor_.shape());
  for (int64_t i = 0; i < count; ++i) found.push_back(Dim(flat[i]));
  return found;
}

Tensors Values::tensors() const {
  Tensors found;
  for (const Value& value : *this) found.push_back(value.tensor());
  return found;
}

}  // namespace brim::detail::onnx
