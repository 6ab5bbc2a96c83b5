#include "brim/ops/creation.h"

#include <cmath>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/kernels.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim {
namespace {

using namespace detail;

void check_fits(std::string_view op, const Scalar& value, DType dtype) {
  check(value.fits(dtype), "{}: {} is out of range for {}", op, value, dtype);
}

struct Full {
  static constexpr std::string_view name = "full";
  static constexpr Traits traits{.min_inputs = 0, .has_gradient = false};
  Shape shape;
  Scalar value;
  DType dtype = float32;
  Device device;

  Attributes attributes() { return {{"shape", &shape}, {"value", &value}, {"dtype", &dtype}, {"device", &device}}; }
  Outputs infer(Arrays /*inputs*/) const {
    check_fits(name, value, dtype);
    return {dense_array(name, dtype, device, shape.hints())};
  }
  void run(Arrays /*inputs*/, Arrays outputs) const { fill_array(outputs[0], value); }
};

struct FullLike {
  static constexpr std::string_view name = "full_like";
  static constexpr Traits traits{.has_gradient = false};
  Scalar value;

  Attributes attributes() { return {{"value", &value}}; }
  Outputs infer(Arrays inputs) const {
    check_fits(name, value, inputs[0].dtype);
    return {broadcast_layout(name, inputs, inputs[0].dtype)};
  }
  void run(Arrays /*inputs*/, Arrays outputs) const { fill_array(outputs[0], value); }
};

struct Arange {
  static constexpr std::string_view name = "arange";
  static constexpr Traits traits{.min_inputs = 0, .has_gradient = false};
  Dim start = 0;
  Dim stop = 0;
  Dim step = 1;
  Device device;

  Attributes attributes() { return {{"start", &start}, {"stop", &stop}, {"step", &step}, {"device", &device}}; }
  Outputs infer(Arrays /*inputs*/) const {
    check(step.hint() != 0, "arange: the step must not be 0");
    const int64_t span = add_sizes(name, stop.hint(), multiply_sizes(name, start.hint(), -1));
    if (span == any_size || step.hint() == any_size) return {dense_array(name, int64, device, {any_size})};
    const int64_t count = step.hint() > 0 ? divide_up(span, step.hint()) : divide_up(-span, -step.hint());
    return {dense_array(name, int64, device, {std::max<int64_t>(count, 0)})};
  }
  void run(Arrays /*inputs*/, Arrays outputs) const { kernels::arange[device](start.hint(), step.hint(), outputs[0]); }
};

BRIM_AT_STARTUP { register_ops<Full, FullLike, Arange>(); }

void flatten_literal(const Literal& literal, const Ints& sizes, size_t axis, std::vector<Scalar>& numbers) {
  const bool regular =
      axis == sizes.size() ? literal.number.has_value() : !literal.number && std::ssize(literal.items) == sizes[axis];
  check(regular, "tensor: the lists are ragged on axis {}; the first ones give shape {}", axis, sizes);
  if (literal.number) numbers.push_back(*literal.number);
  for (const Literal& item : literal.items) flatten_literal(item, sizes, axis + 1, numbers);
}

}  // namespace

Tensor tensor(const Literal& data, std::optional<DType> dtype, Device device) {
  Ints sizes;
  for (const Literal* level = &data; level != nullptr && !level->number;) {
    sizes.push_back(std::ssize(level->items));
    level = level->items.empty() ? nullptr : level->items.data();
  }
  std::vector<Scalar> numbers;
  flatten_literal(data, sizes, 0, numbers);
  DType widest = numbers.empty() ? float32 : bool_;
  for (const Scalar& number : numbers) widest = std::max(widest, number.default_dtype());

  const Tensor result = allocate(dense_array("tensor", dtype.value_or(widest), Device(), sizes));
  std::byte* element = array_of(result).data;
  for (const Scalar& number : numbers) {
    check_fits("tensor", number, result.dtype());
    number.store(result.dtype(), element);
    element += item_size(result.dtype());
  }
  return result.to(device);
}

Tensor from_bytes(const void* data, const Ints& shape, DType dtype, Device device) {
  check(element_count("from_bytes", shape) != any_size, "from_bytes: shape {} has an unknown size", shape);
  const Tensor result = allocate(dense_array("from_bytes", dtype, Device(), shape));
  const Array& array = array_of(result);
  const auto* bytes = static_cast<const uint8_t*>(data);
  if (dtype == bool_) {  // kernels rely on 0 and 1
    std::transform(bytes, bytes + array.count(), array.as<bool>(), [](uint8_t byte) { return byte != 0; });
  } else {
    std::copy_n(bytes, array.bytes(), array.as<uint8_t>());
  }
  return result.to(device);
}

Tensor full(const Shape& shape, const Scalar& value, std::optional<DType> dtype, Device device) {
  return call(Full{shape, value, dtype.value_or(value.default_dtype()), device}, {});
}

Tensor zeros(const Shape& shape, DType dtype, Device device) { return full(shape, 0, dtype, device); }
Tensor ones(const Shape& shape, DType dtype, Device device) { return full(shape, 1, dtype, device); }

Tensor full_like(const Tensor& x, const Scalar& value) { return call(FullLike{value}, {x}); }
Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor arange(const Dim& stop, DType dtype, Device device) { return arange(0, stop, 1, dtype, device); }

Tensor arange(const Dim& start, const Dim& stop, const Dim& step, DType dtype, Device device) {
  return call(Arange{start, stop, step, device}, {}).astype(dtype);
}

Tensor detail::fractional_range(double start, double stop, double step, DType dtype, Device device) {
  const double count = std::ceil((stop - start) / step);
  check(step != 0 && count < 0x1p62, "arange: steps of {} do not lead from {} to {}", step, start, stop);
  return (start + arange(static_cast<int64_t>(std::max(count, 0.0)), float64, device) * step).astype(dtype);
}

Tensor linspace(double start, double stop, const Dim& num, DType dtype, Device device, bool endpoint) {
  check(num.hint() >= 0 || num.hint() == any_size, "linspace: cannot make {} points", num.hint());
  const Tensor index = arange(num, float64, device);
  const Dim steps = maximum(endpoint ? num - 1 : num, 1);
  const Tensor points = where(index == steps, stop, start + index * (stop - start) / steps);
  return (is_integer(dtype) ? floor(points) : points).astype(dtype);
}

Tensor eye(const Dim& size, DType dtype, Device device) { return eye(size, size, 0, dtype, device); }

Tensor eye(const Dim& rows, const Dim& columns, const Dim& k, DType dtype, Device device) {
  check_count("eye", rows);
  check_count("eye", columns);
  return (reshape(arange(rows, int64, device), {rows, 1}) + k == arange(columns, int64, device)).astype(dtype);
}

Tensor detail::broadcast_zeros(const Shape& shape, DType dtype, Device device) {
  return broadcast_to(scalar_tensor(0, dtype).to(device), shape);
}

}  // namespace brim
