#include "brim/framework/dtype.h"

#include <algorithm>

#include "brim/framework/util/check.h"

namespace brim {
namespace {

constexpr std::array<std::string_view, all_dtypes.size()> names{
    "bool",   "int8",    "int16",    "int32",   "int64",   "uint8",     "uint16",    "uint32",
    "uint64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};

int kind(DType dtype) {
  if (dtype == bool_) return 0;
  if (is_integer(dtype)) return 1;
  return is_floating(dtype) ? 2 : 3;
}

}  // namespace

std::string to_string(DType dtype) { return std::string(names[static_cast<size_t>(dtype)]); }

DType parse_dtype(std::string_view name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail<TypeError>("unknown dtype '{}'; the dtypes are {}", name, comma_separated(names));
  return all_dtypes[found - names.begin()];
}

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (a > b) std::swap(a, b);
  if (is_half(a) && is_half(b)) return float32;
  if (a == float64 && b == complex64) return complex128;
  if (is_signed_integer(a) && is_unsigned_integer(b)) {
    check<TypeError>(b != uint64, "no integer dtype holds both {} and {}; convert one with astype", a, b);
    const auto holds_b = static_cast<DType>(static_cast<int>(int16) + static_cast<int>(b) - static_cast<int>(uint8));
    return std::max(a, holds_b);
  }
  return b;
}

DType promote_weak(DType strong, DType weak) {
  if (kind(weak) <= kind(strong)) return strong;
  if (is_floating(strong)) return strong == float64 ? complex128 : complex64;
  return weak;
}

}  // namespace brim
