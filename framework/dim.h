#pragma once

#include <concepts>
#include <memory>
#include <string>

#include "brim/framework/util/ints.h"

namespace brim {

class Tensor;
namespace detail {
struct TensorImpl;
}

/// A size. It acts as an integer, and under a trace it also remembers how it was computed, so that the graph serves
/// other sizes. Comparing it, or converting it to a plain integer, records a guard.
/// `/` and `%` round towards minus infinity, as on tensors.
class Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T value) : hint_(static_cast<int64_t>(value)) {}
  /// The value of an integer tensor with one element.
  explicit Dim(const Tensor& scalar);

  operator int64_t() const { return symbol_ ? pin() : hint_; }

  bool is_symbolic() const { return symbol_ != nullptr; }
  /// As a 0-d int64 tensor.
  Tensor to_tensor() const;

  /// The value for the current inputs, or `any_size`, with no guard. For inference, kernels and messages only.
  int64_t hint() const { return hint_; }
  /// For tracers: the size that `symbol`, a 0-d int64 tensor, stands for.
  static Dim from_symbol(const Tensor& symbol, int64_t hint);

 private:
  int64_t pin() const;

  int64_t hint_ = 0;
  std::shared_ptr<detail::TensorImpl> symbol_;
};

namespace detail {

enum class DimOp : uint8_t { add, subtract, multiply, divide, remainder, minimum, maximum, equal, less };
Dim combine(DimOp op, const Dim& a, const Dim& b);

template <class T>
concept DimOrInteger = std::same_as<T, Dim> || std::integral<T>;
// Exact matches, which win over the built-in operators that the conversion to int64_t would reach.
template <class A, class B>
concept DimOperands = DimOrInteger<A> && DimOrInteger<B> && (std::same_as<A, Dim> || std::same_as<B, Dim>);

}  // namespace detail

// clang-format off
template <class A, class B> requires detail::DimOperands<A, B>
Dim operator+(const A& a, const B& b) { return detail::combine(detail::DimOp::add, a, b); }
template <class A, class B> requires detail::DimOperands<A, B>
Dim operator-(const A& a, const B& b) { return detail::combine(detail::DimOp::subtract, a, b); }
template <class A, class B> requires detail::DimOperands<A, B>
Dim operator*(const A& a, const B& b) { return detail::combine(detail::DimOp::multiply, a, b); }
template <class A, class B> requires detail::DimOperands<A, B>
Dim operator/(const A& a, const B& b) { return detail::combine(detail::DimOp::divide, a, b); }
template <class A, class B> requires detail::DimOperands<A, B>
Dim operator%(const A& a, const B& b) { return detail::combine(detail::DimOp::remainder, a, b); }
template <class A, class B> requires detail::DimOperands<A, B>
bool operator==(const A& a, const B& b) { return int64_t{detail::combine(detail::DimOp::equal, a, b)} != 0; }
template <class A, class B> requires detail::DimOperands<A, B>
bool operator!=(const A& a, const B& b) { return !(a == b); }
template <class A, class B> requires detail::DimOperands<A, B>
bool operator<(const A& a, const B& b) { return int64_t{detail::combine(detail::DimOp::less, a, b)} != 0; }
template <class A, class B> requires detail::DimOperands<A, B>
bool operator>(const A& a, const B& b) { return b < a; }
template <class A, class B> requires detail::DimOperands<A, B>
bool operator<=(const A& a, const B& b) { return !(b < a); }
template <class A, class B> requires detail::DimOperands<A, B>
bool operator>=(const A& a, const B& b) { return !(a < b); }
// Unlike std::min and std::max, these record no guard.
template <class A, class B> requires detail::DimOperands<A, B>
Dim minimum(const A& a, const B& b) { return detail::combine(detail::DimOp::minimum, a, b); }
template <class A, class B> requires detail::DimOperands<A, B>
Dim maximum(const A& a, const B& b) { return detail::combine(detail::DimOp::maximum, a, b); }
// clang-format on

template <std::same_as<Dim> D>
Dim operator-(const D& a) {
  return 0 - a;
}
inline Dim& operator+=(Dim& a, const Dim& b) { return a = a + b; }
inline Dim& operator-=(Dim& a, const Dim& b) { return a = a - b; }
inline Dim& operator*=(Dim& a, const Dim& b) { return a = a * b; }
inline Dim& operator/=(Dim& a, const Dim& b) { return a = a / b; }

/// A list of sizes, any of which may be symbolic. The widths of a 4-D pad fit inline.
class Shape : public SmallVector<Dim, 8> {
 public:
  using SmallVector::SmallVector;
  Shape() = default;
  Shape(const Ints& sizes) : SmallVector(sizes.begin(), sizes.end()) {}

  /// The elements of an integer tensor, in row-major order.
  static Shape from_tensor(const Tensor& values);

  /// See `Dim::hint`.
  Ints hints() const;
};

std::string to_string(const Shape& shape);

}  // namespace brim
