#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <variant>

#include "brim/framework/dtype.h"

namespace brim {

/// One number that keeps its kind and all its digits: 2^64 - 1, NaN, -0.0 and 1+2j stay what they are.
class Scalar {
 public:
  /// An integer is held as uint64_t only if int64_t cannot hold it.
  using Value = std::variant<bool, int64_t, uint64_t, double, std::complex<double>>;

  Scalar() = default;
  template <Element T>
  Scalar(T value) {
    if constexpr (std::is_same_v<T, bool>) {
      value_ = value;
    } else if constexpr (std::is_integral_v<T>) {
      const bool huge = std::is_unsigned_v<T> && static_cast<int64_t>(value) < 0;
      value_ = huge ? Value(static_cast<uint64_t>(value)) : Value(static_cast<int64_t>(value));
    } else if constexpr (ComplexElement<T>) {
      value_ = std::complex<double>(value);
    } else {
      value_ = static_cast<double>(value);
    }
  }

  static Scalar load(DType dtype, const void* element);
  /// Writes one element of `dtype`, converting as `astype` does.
  void store(DType dtype, void* element) const;

  template <Element T>
  T to() const {
    T result{};
    store(dtype_of<T>(), &result);
    return result;
  }

  const Value& value() const { return value_; }
  /// The dtype that the number takes when nothing else decides: bool, int64, float32 or complex64.
  DType default_dtype() const;
  /// False for a number outside an integer dtype's range and for a non-real number in a real dtype.
  bool fits(DType dtype) const;

  friend bool operator==(const Scalar& a, const Scalar& b) = default;

 private:
  Value value_ = int64_t{0};
};

std::string to_string(const Scalar& scalar);

}  // namespace brim
