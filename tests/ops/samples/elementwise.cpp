#include "ops/samples.h"

namespace brim::testing {
namespace {

Tensor inside_unit(const Shape& shape) { return rand(shape, float64) * 1.2 - 0.6; }

/// Off the branch cuts of every function.
Tensor gentle_complex(const Shape& shape) { return positive(shape) * 0.5 + positive(shape) * std::complex(0.0, 0.4); }

Samples real_function() {
  return {{{{positive({2, 3})}}, {{positive({})}}, {{positive({0, 2})}}, {{integers({3})}}},
          {{{complex_values({2})}, {}, "takes real numbers"}}};
}

Samples any_function() {
  return {{{{positive({2, 3})}}, {{positive({})}}, {{positive({0, 2})}}, {{gentle_complex({3})}}, {{integers({3})}}}};
}

Samples bounded_function() { return {{{{inside_unit({2, 3})}}, {{gentle_complex({3})}}}}; }

Samples signed_function() {
  return {{{{values({2, 3})}}, {{integers({4}, int8) - 5}}, {{integers({4}, uint16)}}, {{complex_values({3})}}}};
}

Samples stepped_function() {
  return {{{{values({2, 3}) * 3}}, {{integers({4}, int32) - 5}}}, {{{tensor({true})}, {}, "takes numbers"}}};
}

Samples complex_function() { return {{{{complex_values({2, 3})}}}, {{{values({2})}, {}, "takes complex numbers"}}}; }

Samples real_pair() {
  return {{{{positive({2, 3}) * 2, positive({2, 3})}},
           {{positive({2, 1, 3}), positive({2, 1})}},
           {{positive({3}), positive({})}},
           {{positive({0, 3}), positive({3})}},
           {{integers({4}, uint8), positive({4})}},
           {{integers({2, 3}, int8), integers({3}, uint8)}}},
          {{{values({2, 3}), values({2})}, {}, "shapes (2, 3) and (2,) do not broadcast"},
           {{integers({2}, uint64), integers({2})}, {}, "no integer dtype holds both"}}};
}

Samples any_pair() {
  Samples samples = real_pair();
  samples.valid.push_back({{gentle_complex({3}), gentle_complex({2, 1})}});
  samples.valid.push_back({{positive({3}), gentle_complex({3})}});
  return samples;
}

Samples bit_pair() {
  return {{{{integers({2, 3}, int16), integers({3}, int16)}}, {{values({5}) > 0, values({5}) > 0}}},
          {{{values({2}), values({2})}, {}, "takes bools or integers"}}};
}

std::vector<OpSamples> for_ops(std::initializer_list<const char*> ops, Samples (*make)()) {
  std::vector<OpSamples> listed;
  for (const char* op : ops) listed.emplace_back(op, make);
  return listed;
}

const std::array listed{
    for_ops({"expm1", "log1p", "erf", "arcsinh", "gelu", "gelu_tanh", "silu"}, real_function),
    for_ops({"gelu_slope", "gelu_tanh_slope", "silu_slope"}, real_function),
    for_ops({"sqrt", "rsqrt", "exp", "log", "sin", "cos", "arctan", "sinh", "cosh", "tanh", "sigmoid"}, any_function),
    for_ops({"log2", "log10"}, any_function),
    for_ops({"tan", "arcsin", "arccos"}, bounded_function),
    for_ops({"negative", "abs", "sign"}, signed_function),
    for_ops({"floor", "ceil", "round", "trunc", "relu"}, stepped_function),
    for_ops({"conj", "imag"}, complex_function),
    for_ops({"floor_divide", "remainder", "arctan2", "relu_gradient", "maximum", "minimum"}, real_pair),
    for_ops({"hypot", "logaddexp", "clip_min", "clip_max"}, real_pair),
    for_ops({"add", "subtract", "multiply", "divide", "power", "equal", "not_equal", "less", "less_equal"}, any_pair),
    for_ops({"masked_multiply"}, any_pair),
    for_ops({"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"}, bit_pair),
};

const OpSamples negative_samples("negative", [] { return Samples{{}, stepped_function().errors}; });
const OpSamples arccosh_samples("arccosh", [] {
  return Samples{{{{positive({2, 3}) + 1}}, {{integers({3})}}}, real_function().errors};
});
const OpSamples arctanh_samples("arctanh", [] { return Samples{{{{inside_unit({2, 3})}}}, real_function().errors}; });

const OpSamples where_samples("where", [] {
  return Samples{
      {{{values({2, 3}) > 0, values({3}), values({2, 1})}}, {{values({4}) > 0, integers({4}), complex_values({})}}},
      {{{values({2}) > 0, values({3}), values({3})}, {}, "do not broadcast"}}};
});

const OpSamples astype_samples("astype", [] {
  return Samples{{{{values({2, 3})}, {{"dtype", complex128}}},
                  {{complex_values({3})}, {{"dtype", float64}}},
                  {{values({3})}, {{"dtype", bfloat16}}},
                  {{values({3}) * 5}, {{"dtype", int16}}},
                  {{integers({3})}, {{"dtype", bool_}}}},
                 {{{values({2})}, {{"dtype", "float8"}}, "unknown dtype 'float8'"}}};
});

}  // namespace
}  // namespace brim::testing
