// Functions of how floating numbers are stored, composed of exact arithmetic.

#include <cmath>

#include "brim/framework/catalog.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"

namespace brim {
namespace {

/// Both in the floating dtype that arithmetic on them has, and broadcast.
std::pair<Tensor, Tensor> as_floats(const char* op, const Operand& a, const Operand& b) {
  const Tensor is_first = equal(a, b) | true;
  const Tensor first = where(is_first, a, b);
  check<TypeError>(!is_complex(first.dtype()), "{}: takes real numbers, not {}", op, first.dtype());
  const DType dtype = promote_weak(first.dtype(), float32);
  return {first.astype(dtype), where(is_first, b, a).astype(dtype)};
}

BRIM_AT_STARTUP {
  detail::publish_unary("signbit", signbit, "Whether x is negative, or -0.0.");
  detail::publish_binary("copysign", copysign, "The magnitude of x1, with the sign of x2.");
  detail::publish_binary("nextafter", nextafter, "The floating number next to x1, on the side of x2.");
}

}  // namespace

Tensor signbit(const Tensor& x) {
  check<TypeError>(!is_complex(x.dtype()), "signbit: takes real numbers, not {}", x.dtype());
  return (x < 0) | (1 / x < 0);
}

Tensor copysign(const Operand& magnitude, const Operand& sign) {
  const auto [x, model] = as_floats("copysign", magnitude, sign);
  return where(signbit(model), -abs(x), abs(x));
}

Tensor nextafter(const Operand& from, const Operand& towards) {
  const auto [given, target] = as_floats("nextafter", from, towards);
  const DType dtype = given.dtype();
  const int digits = dtype == float64 ? 53 : dtype == float32 ? 24 : dtype == float16 ? 11 : 8;
  const int max_exponent = dtype == float64 ? 1023 : dtype == float16 ? 15 : 127;
  const double largest = std::ldexp(2 - std::ldexp(1, 1 - digits), max_exponent);
  const double smallest = std::ldexp(1, 2 - max_exponent - digits);

  // A little over half the spacing of the numbers rounds to the neighbour. Near the subnormal ones it may go one too
  // far.
  const Tensor x = given.detach();
  const Tensor size = abs(x).astype(compute_dtype(dtype));
  const Tensor step = size * (std::ldexp(1, -digits) * (1 + std::ldexp(1, 1 - digits))) + smallest;
  const Tensor far = (x + where(target > x, step, -step)).astype(dtype);
  const Tensor between = (x + (far - x).astype(step.dtype()) / 2).astype(dtype);
  const Tensor next = where(isinf(x), sign(x) * largest, where((between == x) | isinf(far), far, between));
  return where(isnan(target) | (x == target), target.detach(), copysign(next, where(next == 0, x, next)));
}

}  // namespace brim
