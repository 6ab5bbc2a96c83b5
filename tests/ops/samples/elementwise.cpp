#include <brim/ops/elementwise/elementwise_op.h>

#include <map>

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

/// An elementwise operator gets samples that suit its arity and dtypes, unless it is listed below.
std::vector<OpSamples> usual_samples() {
  using enum detail::Domain;
  const std::map<detail::Domain, std::array<Samples (*)(), 2>> by_domain{{all, {signed_function, any_pair}},
                                                                         {numbers, {signed_function, any_pair}},
                                                                         {real_numbers, {stepped_function, real_pair}},
                                                                         {bits, {nullptr, bit_pair}},
                                                                         {inexact, {any_function, any_pair}},
                                                                         {floating, {real_function, real_pair}},
                                                                         {complex, {complex_function, nullptr}}};
  const std::map<std::string, Samples (*)()> others{{"tan", bounded_function},    {"arcsin", bounded_function},
                                                    {"arccos", bounded_function}, {"maximum", real_pair},
                                                    {"minimum", real_pair},       {"clip_min", real_pair},
                                                    {"clip_max", real_pair},      {"arccosh", nullptr},
                                                    {"arctanh", nullptr},         {"where", nullptr}};
  std::vector<OpSamples> listed;
  for (const std::string& name : list_ops()) {
    const detail::Elementwise* op = detail::find_elementwise(name);
    if (op == nullptr) continue;
    const auto make = others.contains(name) ? others.at(name) : by_domain.at(op->domain).at(op->arity - 1);
    if (make != nullptr) listed.emplace_back(name, make);
  }
  return listed;
}

const std::vector<OpSamples> listed = usual_samples();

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
