#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "brim/framework/tensor.h"

namespace brim {

namespace detail {

/// A number, or lists of numbers nested to any depth.
struct Literal {
  template <Element T>
  Literal(T value) : number(value) {}
  Literal(const Scalar& value) : number(value) {}
  Literal(std::initializer_list<Literal> values) : items(values) {}

  std::optional<Scalar> number;
  std::vector<Literal> items;
};

Tensor fractional_range(double start, double stop, double step, DType dtype, Device device);

}  // namespace detail

/// `tensor({{1, 2}, {3, 4}})`. With no dtype the result is bool, int64, float32 or complex64.
Tensor tensor(const detail::Literal& data, std::optional<DType> dtype = {}, Device device = {});

/// Copies row-major elements of `dtype` from host memory.
Tensor from_bytes(const void* data, const Ints& shape, DType dtype, Device device = {});

/// A 1-D copy that keeps the vector's element type.
template <Element T>
Tensor tensor(const std::vector<T>& data, std::optional<DType> dtype = {}, Device device = {}) {
  const Ints shape{static_cast<int64_t>(data.size())};
  if constexpr (std::is_same_v<T, bool>) {
    return tensor(std::vector<uint8_t>(data.begin(), data.end()), dtype.value_or(bool_), device);
  } else {
    return from_bytes(data.data(), shape, dtype_of<T>(), device).astype(dtype.value_or(dtype_of<T>()));
  }
}

Tensor full(const Shape& shape, const Scalar& value, std::optional<DType> dtype = {}, Device device = {});
Tensor zeros(const Shape& shape, DType dtype = float32, Device device = {});
Tensor ones(const Shape& shape, DType dtype = float32, Device device = {});

// These keep the layout of `x` too.
Tensor full_like(const Tensor& x, const Scalar& value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);

Tensor arange(const Dim& stop, DType dtype = int64, Device device = {});
Tensor arange(const Dim& start, const Dim& stop, const Dim& step = 1, DType dtype = int64, Device device = {});
/// With a fractional step: `arange(0, 1, 0.25)`.
template <std::floating_point T>
Tensor arange(double start, double stop, T step, DType dtype = float32, Device device = {}) {
  return detail::fractional_range(start, stop, step, dtype, device);
}
/// Without `endpoint`, `stop` is where the next point would be.
Tensor linspace(double start, double stop, const Dim& num = 50, DType dtype = float32, Device device = {},
                bool endpoint = true);
Tensor eye(const Dim& size, DType dtype = float32, Device device = {});
/// Ones on the diagonal that lies `k` above the main one.
Tensor eye(const Dim& rows, const Dim& columns, const Dim& k = 0, DType dtype = float32, Device device = {});

namespace detail {

/// Zeros that take no memory: one element, broadcast.
Tensor broadcast_zeros(const Shape& shape, DType dtype, Device device);

}  // namespace detail
}  // namespace brim
