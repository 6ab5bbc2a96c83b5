#include "ops/samples.h"

namespace brim::testing {
namespace {

constexpr int64_t largest = std::numeric_limits<int64_t>::max();

Samples make_pad_samples() {
  Samples samples;
  for (const char* mode : {"constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean", "median",
                           "linear_ramp", "empty"}) {
    samples.valid.push_back({{values({2, 3, 4})}, {{"widths", {0, 0, 1, 2, 2, 1}}, {"mode", mode}}});
    samples.valid.push_back({{values({3, 2})}, {{"widths", {7, -1, 0, 5}}, {"mode", mode}, {"crop", true}}});
  }
  const std::vector<Sample> others{
      {{values({2, 3})}, {{"widths", {1, 2, 2, 1}}, {"constant_values", {1, 2, 3, 4}}}},
      {{values({3, 4})}, {{"widths", {-1, 0, -1, -1}}, {"crop", true}}},
      {{values({2, 3})}, {{"widths", {3, 1, 5, 2}}, {"mode", "reflect"}, {"reflect_type", "odd"}}},
      {{complex_values({3})}, {{"widths", {4, 2}}, {"mode", "symmetric"}, {"reflect_type", "odd"}}},
      {{values({5})}, {{"widths", {-1, 2}}, {"mode", "wrap"}, {"crop", true}, {"crop_first", true}}},
      {{values({2, 0})}, {{"widths", {0, 0, 1, 1}}, {"mode", "edge"}, {"fill_empty", true}, {"constant_values", 3}}},
      {{values({0, 3})}, {{"widths", {0, 0, 1, 1}}, {"mode", "reflect"}}},
      {{integers({2, 3}, uint8)}, {{"widths", {1, 1, 2, 2}}, {"mode", "reflect"}}},
      {{integers({2})}, {{"widths", {1, 1}}, {"constant_values", (int64_t{1} << 53) + 1}}},
      {{values({})}},
      {{values({4, 5})}, {{"widths", {1, 2, 2, 1}}, {"mode", "median"}, {"stat_length", {2, 3, 9, 4}}}},
      {{complex_values({2, 3})}, {{"widths", {1, 0, 2, 1}}, {"mode", "maximum"}, {"stat_length", Ints{2}}}},
      {{complex_values({4})}, {{"widths", {1, 2}}, {"mode", "median"}}},
      {{complex_values({2})},
       {{"widths", {3, 2}}, {"mode", "linear_ramp"}, {"end_values", {std::complex(1.0, 2.0), 3}}}},
      {{integers({2, 3})}, {{"widths", {1, 1, 2, 2}}, {"mode", "mean"}}},
      {{integers({2, 3}, int8)}, {{"widths", {3, 1, 2, 4}}, {"mode", "linear_ramp"}, {"end_values", {-7, 2.5}}}},
      {{values({0, 3})}, {{"widths", {0, 0, 1, 1}}, {"mode", "median"}}},
  };
  samples.valid.insert(samples.valid.end(), others.begin(), others.end());
  samples.errors = {
      {{values({2, 3})}, {{"widths", {1, 1}}}, "needs 4 widths"},
      {{values({3})}, {{"widths", {-1, 1}}}, "width -1 on axis 0 is negative"},
      {{values({3})}, {{"widths", {-2, -2}}, {"crop", true}}, "crop more than its size 3"},
      {{values({0})}, {{"widths", {1, 0}}, {"mode", "edge"}}, "axis 0 is empty"},
      {{values({3})}, {{"widths", {largest, 1}}}, "overflows"},
      {{values({3})}, {{"widths", Ints{-largest - 1, 1}}, {"crop", true}}, "overflows"},
      {{values({3})}, {{"widths", {1, 1}}, {"stat_length", Ints{1}}}, "stat_length is an option of"},
      {{values({3})}, {{"widths", {1, 1}}, {"mode", "mean"}, {"end_values", 1}}, "end_values is an option of"},
      {{values({3})}, {{"widths", {1, 1}}, {"mode", "mean"}, {"stat_length", Ints{-1}}}, "stat_length -1 is negative"},
      {{values({3})}, {{"widths", {1, 1}}, {"mode", "maximum"}, {"stat_length", Ints{0}}}, "stat_length 0 on axis 0"},
      {{integers({3})}, {{"widths", {1, 1}}, {"mode", "mean"}, {"stat_length", Ints{0}}}, "stat_length 0 on axis 0"},
      {{integers({3}, uint8)},
       {{"widths", {1, 1}}, {"mode", "linear_ramp"}, {"end_values", -0.5}},
       "-0.5 does not fit"},
      {{integers({3})}, {{"widths", {largest / 16, 1}}, {"mode", "linear_ramp"}}, "exceeds the limit"},
      {{values({3, 3})}, {{"widths", {largest / 4, 0, 8, 8}}}, "overflows"},
      {{values({3})}, {{"widths", {1, 1}}, {"mode", "mirror"}}, "'mirror' is not one of"},
      {{values({3})}, {{"widths", {1, 1}}, {"reflect_type", "odd"}}, "reflect_type is an option of"},
      {{values({3})}, {{"widths", {1, 1}}, {"mode", "wrap"}, {"constant_values", 1}}, "constant_values is an option"},
      {{values({3})}, {{"widths", {1, 1}}, {"constant_values", {1, 2, 3}}}, "constant_values has 3 entries"},
      {{integers({3}, uint8)}, {{"widths", {1, 1}}, {"constant_values", 300}}, "300 does not fit in uint8"},
      {{values({3})}, {{"widths", {0, 3}}, {"mode", "reflect"}, {"reflect_once", true}}, "less than its size 3"},
      {{values({3})}, {{"widths", {1, 1}}, {"spatial_axes", Ints{1}}}, "axis 1 is out of range"},
  };
  return samples;
}

const OpSamples pad_samples("pad", make_pad_samples);

const OpSamples pad_gradient_samples("pad_gradient", [] {
  Samples samples;
  for (const char* mode : {"constant", "edge", "reflect", "symmetric", "wrap"}) {
    samples.valid.push_back({{values({3, 8})}, {{"widths", {1, 0, 4, 1}}, {"mode", mode}, {"input_shape", {2, 3}}}});
  }
  samples.errors = {
      {{values({6})}, {{"widths", {1, 1}}, {"input_shape", Ints{3}}}, "must have shape (5,), not (6,)"},
      {{values({5})}, {{"widths", {1, 1}}}, "must have the 1 axes"},
      {{integers({5})}, {{"widths", {1, 1}}, {"input_shape", Ints{3}}}, "floating or complex"},
      {{values({5})}, {{"widths", {1, 1}}, {"mode", "mean"}, {"input_shape", Ints{3}}}, "not for mean"},
  };
  return samples;
});

const OpSamples pad_image_samples("PadImage", [] {
  const Tensor x = values({1, 3, 4, 2});
  return Samples{{{{x}, {{"pad_t", 1}, {"pad_r", -1}, {"value", 2.5}}},
                  {{x}, {{"pad_l", 2}, {"pad_b", -1}, {"mode", "reflect"}, {"order", "NHWC"}}},
                  {{x}, {{"pad_t", -1}, {"mode", "edge"}}}},
                 {{{values({2, 2})}, {}, "must have 4 axes"},
                  {{x}, {{"order", "CHWN"}}, "order 'CHWN' is not one of"},
                  {{x}, {{"mode", "wrap"}}, "'wrap' is not one of"}}};
});

const OpSamples middle_samples("middle", [] {
  return Samples{{{{values({5, 2})}},
                  {{values({2, 12})}, {{"axis", -1}}},
                  {{complex_values({4})}},
                  {{values({0, 2})}},
                  {{integers({4, 2}, int8)}}},
                 {{{values({3})}, {{"axis", 1}}, "axis 1 is out of range"}}};
});

}  // namespace
}  // namespace brim::testing
