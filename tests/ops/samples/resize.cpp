#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples resize_samples("resize", [] {
  return Samples{{{{values({2, 2, 3, 4})}, {{"sizes", {5, 3}}}},
                  {{values({1, 1, 26})}, {{"sizes", Ints{22}}, {"exact", true}}},
                  {{values({1, 2, 3, 2})}, {{"scale_factors", 2}, {"mode", "linear"}}},
                  {{values({2, 1, 5})}, {{"scale_factors", 1.5}, {"mode", "linear"}, {"align_corners", true}}},
                  {{complex_values({1, 1, 2, 3, 2})}, {{"sizes", {3, 2, 1}}, {"mode", "linear"}}},
                  {{values({1, 1, 3, 4})}, {{"sizes", {5, 3}}, {"mode", "cubic"}}},
                  {{values({1, 1, 9, 2})}, {{"sizes", {2, 3}}, {"mode", "cubic"}, {"antialias", true}}},
                  {{integers({1, 1, 9, 2}, uint8) * 30}, {{"sizes", {2, 3}}, {"mode", "cubic"}, {"antialias", true}}},
                  {{integers({1, 1, 4, 6}, uint8)}, {{"scale_factors", 0.6}, {"mode", "linear"}, {"antialias", true}}},
                  {{integers({1, 2, 3}, uint8)}, {{"scale_factors", 2}}},
                  {{values({0, 2, 3})}, {{"scale_factors", 2}}}},
                 {{{values({1, 1, 3})}, {}, "either sizes or scale_factors"},
                  {{values({1, 3})}, {{"scale_factors", 2}}, "1 to 3 spatial axes"},
                  {{values({1, 1, 0})}, {{"scale_factors", 2}}, "no empty spatial axis"},
                  {{values({1, 1, 3})}, {{"sizes", {2, 2}}}, "sizes has 2 entries"},
                  {{values({1, 1, 3})}, {{"scale_factors", -1}}, "above 0"},
                  {{values({1, 1, 3})}, {{"scale_factors", 0.1}}, "would get size 0"},
                  {{values({1, 1, 3})}, {{"scale_factors", 1e30}}, "overflows"},
                  {{values({1, 1, 3})}, {{"scale_factors", 2}, {"align_corners", true}}, "an option of mode linear"},
                  {{values({1, 1, 3})}, {{"scale_factors", 2}, {"antialias", true}}, "antialias is an option"},
                  {{integers({1, 1, 3})}, {{"scale_factors", 2}, {"mode", "linear"}}, "floating or complex"}}};
});

const OpSamples resize_gradient_samples("resize_gradient", [] {
  return Samples{{{{values({1, 2, 4, 6})}, {{"scale_factors", 2}, {"input_shape", {1, 2, 2, 3}}}},
                  {{values({2, 1, 3})}, {{"sizes", Ints{3}}, {"mode", "linear"}, {"input_shape", {2, 1, 7}}}}},
                 {{{values({1, 1, 5})}, {{"scale_factors", 2}, {"input_shape", {1, 1, 2}}}, "must have shape"}}};
});

}  // namespace
}  // namespace brim::testing
