// Comparisons, logic and selection.

#include <limits>

#include "brim/framework/tensor_impl.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"
#include "brim/ops/named_after.h"

namespace brim {
namespace {

using namespace detail;

constexpr Elementwise equal_op{"equal", 2, Domain::all, binary<Opcode::equal>};
constexpr Elementwise not_equal_op{"not_equal", 2, Domain::all, binary<Opcode::not_equal>};
constexpr Elementwise less_op{"less", 2, Domain::all, binary<Opcode::less>};
constexpr Elementwise less_equal_op{"less_equal", 2, Domain::all, binary<Opcode::less_equal>};
constexpr Elementwise bitwise_and_op{"bitwise_and", 2, Domain::bits, binary<Opcode::bit_and>};
constexpr Elementwise bitwise_or_op{"bitwise_or", 2, Domain::bits, binary<Opcode::bit_or>};
constexpr Elementwise bitwise_xor_op{"bitwise_xor", 2, Domain::bits, binary<Opcode::bit_xor>};

constexpr Elementwise where_op{"where",
                               3,
                               Domain::all,
                               [](const Term* x) { return x[0].select(x[1], x[2]); },
                               Keeps::input(0),
                               [](const Backward& b, int i) {
                                 if (i == 0) return Tensor();
                                 return i == 1 ? where(b.input(), b.grad(), 0) : where(b.input(), 0, b.grad());
                               },
                               true};

template <Tensor (*Function)(const Tensor&, const Tensor&)>
Tensor on_truths(const Operand& a, const Operand& b) {
  const auto truth = [](const Operand& x) {
    return x.to_tensor("logical", is_complex(x.dtype()) ? complex128 : float64);
  };
  return Function(truth(a), truth(b));
}

BRIM_AT_STARTUP {
  register_elementwise({&equal_op, &not_equal_op, &less_op, &less_equal_op, &bitwise_and_op, &bitwise_or_op,
                        &bitwise_xor_op, &where_op});
  publish_unary("isnan", isnan, "True for NaN.");
  publish_unary("isinf", isinf, "True for either infinity.");
  publish_unary("isfinite", isfinite, "True for what is neither infinite nor NaN.");
  publish_unary("invert", invert, "~x");
  publish_unary("bitwise_not", invert, "The same as `invert`.");
  publish_unary("logical_not", logical_not, "True for zero.");
  publish_binary("equal", equal, "x1 == x2");
  publish_binary("not_equal", not_equal, "x1 != x2");
  publish_binary("less", less, "x1 < x2");
  publish_binary("less_equal", less_equal, "x1 <= x2");
  publish_binary("greater", greater, "x1 > x2");
  publish_binary("greater_equal", greater_equal, "x1 >= x2");
  publish_binary("bitwise_and", bitwise_and, "x1 & x2");
  publish_binary("bitwise_or", bitwise_or, "x1 | x2");
  publish_binary("bitwise_xor", bitwise_xor, "x1 ^ x2");
  publish_binary("logical_and", on_truths<logical_and>, "True where neither is zero.");
  publish_binary("logical_or", on_truths<logical_or>, "True where either is not zero.");
  publish_binary("logical_xor", on_truths<logical_xor>, "True where just one is zero.");
}

/// A number outside a tensor's range still compares, as in `bytes < 300`.
Tensor compare(const Elementwise& op, const Operand& a, const Operand& b) {
  const auto widen = [&](const Operand& x, const Operand& other) -> Operand {
    if (!is_integer(x.dtype()) || !is_integer(other.dtype()) || other.fits(x.dtype())) return x;
    return x.to_tensor(op.name, x.dtype()).astype(x.dtype() == uint64 || other.dtype() == uint64 ? float64 : int64);
  };
  return op(widen(a, b), widen(b, a));
}

}  // namespace

Tensor equal(const Operand& a, const Operand& b) { return compare(equal_op, a, b); }
Tensor not_equal(const Operand& a, const Operand& b) { return compare(not_equal_op, a, b); }
Tensor less(const Operand& a, const Operand& b) { return compare(less_op, a, b); }
Tensor less_equal(const Operand& a, const Operand& b) { return compare(less_equal_op, a, b); }
Tensor greater(const Operand& a, const Operand& b) {
  return named_after("greater", [&] { return less(b, a); });
}
Tensor greater_equal(const Operand& a, const Operand& b) {
  return named_after("greater_equal", [&] { return less_equal(b, a); });
}

Tensor isnan(const Tensor& x) { return not_equal(x, x); }
Tensor isinf(const Tensor& x) {
  if (is_complex(x.dtype())) return isinf(real(x)) | isinf(imag(x));
  return abs(x) == std::numeric_limits<double>::infinity();
}
Tensor isfinite(const Tensor& x) { return ~(isnan(x) | isinf(x)); }

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  broadcast_sizes("isclose", array_of(a).sizes, array_of(b).sizes);
  const Tensor expected = b.astype(is_inexact(b.dtype()) ? compute_dtype(b.dtype()) : float64);
  const Tensor close = (a == expected) | (isfinite(expected) & (abs(a - expected) <= atol + rtol * abs(expected)));
  return equal_nan ? close | (isnan(a) & isnan(b)) : close;
}

Tensor bitwise_and(const Operand& a, const Operand& b) { return bitwise_and_op(a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return bitwise_or_op(a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return bitwise_xor_op(a, b); }
Tensor invert(const Tensor& x) {
  return named_after("invert", [&] { return x ^ scalar_tensor(-1, x.dtype()); });
}
Tensor logical_and(const Tensor& a, const Tensor& b) {
  return named_after("logical_and", [&] { return a.astype(bool_) & b.astype(bool_); });
}
Tensor logical_or(const Tensor& a, const Tensor& b) {
  return named_after("logical_or", [&] { return a.astype(bool_) | b.astype(bool_); });
}
Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return named_after("logical_xor", [&] { return a.astype(bool_) ^ b.astype(bool_); });
}
Tensor logical_not(const Tensor& x) { return ~x.astype(bool_); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) { return where_op(condition, a, b); }

}  // namespace brim
