// Functions that work element by element.

#include "brim/ops/elementwise.h"
#include "brim/ops/index.h"
#include "brim/ops/reduce.h"
#include "functions.h"

namespace brim::python {
namespace {

Tensor positive(const Tensor& x) { return x.value(); }

constexpr Documented<Tensor(const Tensor&)> unary_functions[] = {
    {"negative", negative, "-x"},
    {"positive", positive, "+x"},
    {"absolute", abs, "The same as `abs`."},
    {"sign", sign, "-1, 0 or 1, and x / |x| for a complex number."},
    {"floor", floor, "Rounds down."},
    {"ceil", ceil, "Rounds up."},
    {"trunc", trunc, "Rounds towards zero."},
    {"reciprocal", reciprocal, "1 / x, which for integers is float32."},
    {"conjugate", conj, "The same as `conj`."},
    {"real", real, "The real part."},
    {"imag", imag, "The imaginary part."},
    {"angle", angle, "The argument of a complex number, in radians."},
    {"rsqrt", rsqrt, "1 / sqrt(x)"},
    {"exp2", exp2, "2 ** x"},
    {"expm1", expm1, "exp(x) - 1, accurate near 0."},
    {"log2", log2, "The logarithm to base 2."},
    {"log10", log10, "The logarithm to base 10."},
    {"log1p", log1p, "log(1 + x), accurate near 0."},
    {"tan", tan, "The tangent."},
    {"arcsin", arcsin, "The inverse sine."},
    {"arccos", arccos, "The inverse cosine."},
    {"arctan", arctan, "The inverse tangent."},
    {"sinh", sinh, "The hyperbolic sine."},
    {"cosh", cosh, "The hyperbolic cosine."},
    {"arcsinh", arcsinh, "The inverse hyperbolic sine."},
    {"arccosh", arccosh, "The inverse hyperbolic cosine."},
    {"arctanh", arctanh, "The inverse hyperbolic tangent."},
    {"deg2rad", deg2rad, "Degrees to radians."},
    {"rad2deg", rad2deg, "Radians to degrees."},
    {"erf", erf, "The error function."},
    {"isnan", isnan, "True for NaN."},
    {"isinf", isinf, "True for either infinity."},
    {"isfinite", isfinite, "True for what is neither infinite nor NaN."},
    {"invert", invert, "~x"},
    {"bitwise_not", invert, "The same as `invert`."},
    {"logical_not", logical_not, "True for zero."},
};

/// Those that NumPy has as methods too, and those that PyTorch code most often calls so.
constexpr Documented<Tensor(const Tensor&)> unary_methods[] = {
    {"abs", abs, "The magnitude."},
    {"conj", conj, "The complex conjugate."},
    {"square", square, "x * x"},
    {"sqrt", sqrt, "The square root."},
    {"exp", exp, "e ** x"},
    {"log", log, "The natural logarithm."},
    {"sin", sin, "The sine."},
    {"cos", cos, "The cosine."},
    {"tanh", tanh, "The hyperbolic tangent."},
    {"sigmoid", sigmoid, "1 / (1 + exp(-x))"},
    {"relu", relu, "maximum(x, 0)"},
};

template <Tensor (*Function)(const Tensor&, const Tensor&)>
Tensor on_truths(const Operand& a, const Operand& b) {
  const auto truth = [](const Operand& x) {
    return x.to_tensor("logical", is_complex(x.dtype()) ? complex128 : float64);
  };
  return Function(truth(a), truth(b));
}

constexpr Documented<Tensor(const Operand&, const Operand&)> binary_functions[] = {
    {"add", add, "x1 + x2"},
    {"subtract", subtract, "x1 - x2"},
    {"multiply", multiply, "x1 * x2"},
    {"divide", divide, "x1 / x2, which for integers is float32."},
    {"true_divide", divide, "The same as `divide`."},
    {"floor_divide", floor_divide, "x1 // x2"},
    {"remainder", remainder, "x1 % x2, with the sign of x2."},
    {"mod", remainder, "The same as `remainder`."},
    {"power", power, "x1 ** x2"},
    {"maximum", maximum, "The greater of each pair. NaN wins."},
    {"minimum", minimum, "The lesser of each pair. NaN wins."},
    {"arctan2", arctan2, "The angle of the point (x2, x1)."},
    {"hypot", hypot, "sqrt(x1 ** 2 + x2 ** 2), without overflow."},
    {"logaddexp", logaddexp, "log(exp(x1) + exp(x2)), without overflow."},
    {"equal", equal, "x1 == x2"},
    {"not_equal", not_equal, "x1 != x2"},
    {"less", less, "x1 < x2"},
    {"less_equal", less_equal, "x1 <= x2"},
    {"greater", greater, "x1 > x2"},
    {"greater_equal", greater_equal, "x1 >= x2"},
    {"bitwise_and", bitwise_and, "x1 & x2"},
    {"bitwise_or", bitwise_or, "x1 | x2"},
    {"bitwise_xor", bitwise_xor, "x1 ^ x2"},
    {"left_shift", left_shift, "x1 << x2"},
    {"right_shift", right_shift, "x1 >> x2"},
    {"logical_and", on_truths<logical_and>, "True where neither is zero."},
    {"logical_or", on_truths<logical_or>, "True where either is not zero."},
    {"logical_xor", on_truths<logical_xor>, "True where just one is zero."},
};

template <auto Compare>
void bind_closeness(Scopes& scopes, const char* name, const char* doc) {
  scopes.root.def(
      name,
      [](nb::handle a, nb::handle b, double rtol, double atol, bool equal_nan) {
        const auto [first, second] = tensor_pair(a, b);
        return Compare(first, second, rtol, atol, equal_nan);
      },
      "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false, doc);
}

}  // namespace

void bind_elementwise(Scopes& scopes) {
  for (const auto& [name, function, doc] : unary_functions) scopes.root.def(name, function, "x"_a, doc);
  for (const auto& [name, function, doc] : unary_methods) scopes.function_and_method(name, function, "x"_a, doc);
  for (const auto& [name, function, doc] : binary_functions) scopes.root.def(name, function, "x1"_a, "x2"_a, doc);
  scopes.tensor.def_prop_ro("real", real, "The real part.").def_prop_ro("imag", imag, "The imaginary part.");

  scopes.function_and_method("round", nb::overload_cast<const Tensor&, int64_t>(round), "a"_a, "decimals"_a = 0,
                             "To the nearest, and a tie to the even neighbour.");
  scopes.function_and_method("clip", clip, "a"_a, "min"_a = nb::none(), "max"_a = nb::none(),
                             "Limits the elements. One that lies on a bound keeps its whole gradient.");
  scopes.root.def("nan_to_num", nan_to_num, "x"_a, nb::kw_only(), "nan"_a = 0.0, "posinf"_a = nb::none(),
                  "neginf"_a = nb::none(), "Replaces NaN, and the infinities by default with the largest numbers.");
  scopes.root.def("where", where, "condition"_a, "x"_a, "y"_a, "`x` where the condition holds, and `y` elsewhere.");
  scopes.root.def(
      "where", [](const Tensor& condition) { return nb::tuple(nb::cast(nonzero(condition))); }, "condition"_a,
      "The same as `nonzero`.");

  bind_closeness<isclose>(scopes, "isclose", "|a - b| <= atol + rtol * |b|");
  bind_closeness<allclose>(scopes, "allclose", "Whether `isclose` holds everywhere, as a Python bool.");
  scopes.root.def(
      "array_equal",
      [](nb::handle a, nb::handle b, bool equal_nan) {
        const auto [first, second] = tensor_pair(a, b);
        return array_equal(first, second, equal_nan);
      },
      "a1"_a, "a2"_a, "equal_nan"_a = false, "Whether the shapes and the elements are equal, as a Python bool.");
}

}  // namespace brim::python
