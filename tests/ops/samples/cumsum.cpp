#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples cumsum_samples("cumsum", [] {
  return Samples{{{{values({5})}},
                  {{tensor({1, 2, 4}, float64)}, {}, {tensor({1, 3, 7}, float64)}},
                  {{values({2, 4, 3})}, {{"axis", 1}}},
                  {{complex_values({2, 3})}, {{"axis", -1}}},
                  {{integers({3, 2}, int8)}},
                  {{values({4}) > 0}},
                  {{values({0, 2})}}},
                 {{{values({3})}, {{"axis", 1}}, "axis 1 is out of range"}}};
});

}  // namespace
}  // namespace brim::testing
