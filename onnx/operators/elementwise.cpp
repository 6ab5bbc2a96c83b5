// Arithmetic, comparisons, logic and casts.

#include "brim/framework/catalog.h"
#include "brim/framework/invoke.h"
#include "brim/onnx/operators/support.h"

namespace brim::detail::onnx {
namespace {

using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;

Converter unary(Tensor (*function)(const Tensor&)) {
  return {"t", "", [=](const Call& c) { return function(c[0]); }};
}

/// Before opset 7, the second operand could be lined up with any axis of the first.
Converter binary(const Binary& function) {
  return {"tt", "broadcast axis", [=](const Call& c) {
            const int rank = c[0].ndim();
            return function(c[0], c.flag("broadcast") && c.has("axis")
                                      ? on_axis(c[1], axis_in(c.integer("axis"), rank), rank)
                                      : c[1]);
          }};
}

Tensor quotient(const Tensor& a, const Tensor& b) { return is_inexact(a.dtype()) ? a / b : truncated_quotient(a, b); }

Tensor fold_inputs(const Call& c, const Binary& function) {
  Tensor result = c[0];
  for (size_t i = 1; i < c.count(); ++i) result = function(result, c[i]);
  return result;
}

/// The exponent may have another dtype, and the result has the base's.
Tensor raise(const Tensor& base, const Tensor& exponent) {
  if (is_floating(base.dtype())) return power(base, exponent).astype(base.dtype());
  const DType common = is_floating(exponent.dtype()) ? float64 : base.dtype();
  return power(base.astype(common), exponent.astype(common)).astype(base.dtype());
}

Tensor raise_to_number(const Call& c) {
  // Given a number, Brim can square by a product.
  const bool is_number = is_floating(c[0].dtype()) && c.value(1).is_fixed() && c[1].ndim() == 0;
  return is_number ? power(c[0], c.value(1).numbers()[0]) : raise(c[0], c[1]);
}

Tensor modulus(const Call& c) {
  const Tensor a = c[0];
  const Tensor b = c[1];
  if (!c.flag("fmod")) return a % b;
  if (!is_floating(a.dtype())) return a - truncated_quotient(a, b) * b;
  return where(a < 0, -(abs(a) % abs(b)), abs(a) % abs(b));
}

Tensor clip_to(const Call& c) {
  const auto bound = [&](size_t i, const char* name) -> std::optional<Operand> {
    if (c.has(name)) return c.number(name);
    return c.has(i) ? std::optional<Operand>(c[i]) : std::nullopt;
  };
  return clip(c[0], bound(1, "min"), bound(2, "max"));
}

/// The unsigned integers of the same width that have these numbers' bits. A NaN loses its sign and its payload.
Tensor bits_of(const Tensor& x, int fraction_bits) {
  const int exponent_bits = 8 * static_cast<int>(item_size(x.dtype())) - 1 - fraction_bits;
  const int64_t bias = (int64_t{1} << (exponent_bits - 1)) - 1;
  const Tensor size = where(isfinite(x), abs(x), 1).astype(float64);
  const Tensor guess = clip(floor(log2(size)), 1 - bias, bias);
  const Tensor exponent = maximum(guess - (size < power(2.0, guess)) + (size / 2 >= power(2.0, guess)), 1 - bias);
  const Tensor fraction = (size / power(2.0, exponent) * std::ldexp(1.0, fraction_bits)).astype(int64);
  const Tensor finite = left_shift((exponent + (bias - 1)).astype(int64), fraction_bits) + fraction;
  const Tensor other = left_shift(isnan(x).astype(int64) + 2 * (2 * bias + 1), fraction_bits - 1);
  return where(isfinite(x), finite, other) | left_shift(signbit(x).astype(int64), fraction_bits + exponent_bits);
}

Tensor from_bits(const Tensor& bits, DType dtype, int fraction_bits) {
  const int exponent_bits = 8 * static_cast<int>(item_size(dtype)) - 1 - fraction_bits;
  const int64_t highest = (int64_t{1} << exponent_bits) - 1;
  const Tensor exponent = right_shift(bits, fraction_bits) & highest;
  const Tensor fraction = (bits & ((int64_t{1} << fraction_bits) - 1)).astype(float64) / std::ldexp(1.0, fraction_bits);
  const Tensor finite = (fraction + (exponent > 0)) * power(2.0, (maximum(exponent, 1) - highest / 2).astype(float64));
  const Tensor size = where(exponent < highest, finite, where(fraction > 0, NAN, HUGE_VAL));
  return where((right_shift(bits, fraction_bits + exponent_bits) & 1) == 1, -size, size).astype(dtype);
}

Tensor bit_cast_to(const Call& c) {
  const DType from = c[0].dtype();
  const DType to = c.dtype("to");
  check(item_size(from) == item_size(to) && !is_complex(from) && !is_complex(to), "it cannot make {} of {}", to, from);
  const auto fraction_bits = [](DType dtype) {
    return dtype == float64 ? 52 : dtype == float32 ? 23 : dtype == float16 ? 10 : 7;
  };
  if (from == to) return c[0];
  const Tensor bits = is_floating(from) ? bits_of(c[0], fraction_bits(from)) : c[0].astype(int64);
  return is_floating(to) ? from_bits(bits, to, fraction_bits(to)) : bits.astype(to);
}

/// For an operator that has the inputs, attributes and meaning of one in ONNX.
Values invoke_alike(std::string_view name, const Call& c) {
  AttributeValues attributes;
  for (const auto& [key, given] : c.node.attributes) {
    const bool is_list = given.type > Attribute::graph;
    if (given.type == Attribute::word) attributes.emplace_back(key, given.strings[0]);
    if (given.type == Attribute::integer || given.type == Attribute::integers)
      attributes.emplace_back(key, is_list ? AttributeValue(given.ints) : given.ints[0]);
    if (given.type == Attribute::number || given.type == Attribute::numbers)
      attributes.emplace_back(key, is_list
                                       ? AttributeValue(std::vector<Scalar>(given.floats.begin(), given.floats.end()))
                                       : given.floats[0]);
  }
  return brim::invoke(name, c.tensors(), attributes);
}

}  // namespace

Converter converter_of(const Entry& entry) {
  if (entry.unary != nullptr) return unary(entry.unary);
  if (entry.binary != nullptr) return binary(entry.binary);
  return {"t*", any_attributes, [&entry](const Call& c) { return invoke_alike(entry.name, c); }};
}

BRIM_AT_STARTUP {
  const auto add_all = [](std::string_view ops, const Converter& converter) {
    imports(ops, converter.inputs, converter.attributes, converter.convert);
  };
  for (const auto& [op, function] :
       std::initializer_list<std::pair<const char*, Tensor (*)(const Tensor&)>>{{"BitwiseNot", invert},
                                                                                {"Expm1", expm1},
                                                                                {"IsNaN", isnan},
                                                                                {"Log1p", log1p},
                                                                                {"Not", logical_not},
                                                                                {"Reciprocal", reciprocal},
                                                                                {"Round", round}}) {
    add_all(op, unary(function));
  }
  for (const auto& [ops, function] :
       std::initializer_list<std::pair<const char*, Tensor (*)(const Operand&, const Operand&)>>{
           {"And BitwiseAnd", bitwise_and},
           {"Or BitwiseOr", bitwise_or},
           {"Xor BitwiseXor", bitwise_xor},
           {"Equal", equal},
           {"Greater", greater},
           {"GreaterOrEqual", greater_equal},
           {"Less", less},
           {"LessOrEqual", less_equal}}) {
    add_all(ops, binary(function));
  }
  add_all("Div", binary(quotient));
  imports(
      "Div", "tt", "",
      [](const Call& c) {
        // The angle of 0 is 0. A runtime whose Fourier transform leaves some noise never meets it.
        return quotient(c[0], c.node.is_slope ? where((c[0] == 0) & (c[1] == 0), 1, c[1]) : c[1]);
      },
      7);
  add_all("Pow", binary(raise));
  imports("Pow", "tt", "", raise_to_number, 7);
  imports("Erf", "t", "", [](const Call& c) { return erf(c[0]).astype(c[0].dtype()); });
  imports("Identity OptionalGetElement", "t", "", [](const Call& c) { return c.value(0); });
  imports("OptionalHasElement", "T", "", [](const Call& c) { return Value::fixed(scalar_tensor(c.has(0), bool_)); });
  imports("Max", "t*", "",
          [](const Call& c) { return fold_inputs(c, [](const Tensor& a, const Tensor& b) { return maximum(a, b); }); });
  imports("Min", "t*", "",
          [](const Call& c) { return fold_inputs(c, [](const Tensor& a, const Tensor& b) { return minimum(a, b); }); });
  imports("Sum", "t*", "", [](const Call& c) { return fold_inputs(c, add); });
  imports("Mean", "t*", "", [](const Call& c) { return fold_inputs(c, add) / c.count(); });
  imports("Mod", "tt", "fmod", modulus);
  imports("BitShift", "tt", "direction", [](const Call& c) {
    return (c.choice("direction", "LEFT RIGHT") == "LEFT" ? left_shift : right_shift)(c[0], c[1]);
  });
  imports("Clip", "tSS", "min max", clip_to);
  imports("Where", "ttt", "", [](const Call& c) { return where(c[0], c[1], c[2]); });
  imports("IsInf", "t", "detect_negative detect_positive", [](const Call& c) {
    return isinf(c[0]) & where(c[0] < 0, c.flag("detect_negative", true), c.flag("detect_positive", true));
  });
  // `saturate` and `round_mode` concern 8-bit floats alone.
  imports("Cast", "t", "to saturate round_mode", [](const Call& c) { return c[0].astype(c.dtype("to")); });
  imports("CastLike", "tt", "saturate round_mode", [](const Call& c) { return c[0].astype(c[1].dtype()); });
  imports("BitCast", "t", "to", bit_cast_to);
}

}  // namespace brim::detail::onnx
