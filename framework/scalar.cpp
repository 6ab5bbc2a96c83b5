#include "brim/framework/scalar.h"

#include <cmath>
#include <cstring>

#include "brim/framework/util/check.h"
#include "brim/framework/util/dispatch.h"

namespace brim {

Scalar Scalar::load(DType dtype, const void* element) {
  return detail::with_element_type(dtype, [&]<class T>() { return Scalar(*static_cast<const T*>(element)); });
}

void Scalar::store(DType dtype, void* element) const {
  detail::with_element_type(dtype, [&]<class T>() {
    const T converted = std::visit([](auto value) { return detail::convert<T>(value); }, value_);
    std::memcpy(element, &converted, sizeof(T));
  });
}

DType Scalar::default_dtype() const {
  constexpr std::array dtypes{bool_, int64, uint64, float32, complex64};
  return dtypes[value_.index()];
}

bool Scalar::fits(DType dtype) const {
  const auto number = to<std::complex<double>>();
  if (!is_complex(dtype) && number.imag() != 0) return false;
  if (!is_integer(dtype)) return true;
  if (std::holds_alternative<uint64_t>(value_)) return dtype == uint64;
  const bool is_signed = is_signed_integer(dtype);
  if (const auto* whole = std::get_if<int64_t>(&value_); whole != nullptr && item_size(dtype) == 8) {
    return is_signed || *whole >= 0;
  }
  const double limit = std::ldexp(1.0, static_cast<int>(8 * item_size(dtype)) - (is_signed ? 1 : 0));
  const double truncated = std::trunc(number.real());
  return truncated >= (is_signed ? -limit : 0) && truncated < limit;
}

std::string to_string(const Scalar& scalar) {
  return std::visit(
      []<class T>(T value) {
        if constexpr (ComplexElement<T>) {
          return text("{}{:+}j", value.real(), value.imag());
        } else {
          return text("{}", value);
        }
      },
      scalar.value());
}

}  // namespace brim
