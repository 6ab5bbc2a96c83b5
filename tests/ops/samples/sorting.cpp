#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples sort_samples("sort", [] {
  return Samples{
      {{{tensor({3.0, -1.0, 2.0}, float64)}, {}, {tensor({-1, 2, 3}, float64)}},
       {{arange(24, float64).reshape({2, 4, 3}) * 7 % 25}, {{"axis", 1}}},
       {{integers({3, 70}, int8)}},
       {{values({4}) > 0}},
       {{values({0, 2})}}},
      {{{values({3})}, {{"axis", 1}}, "axis 1 is out of range"}, {{complex_values({3})}, {}, "must be real"}}};
});

const OpSamples searchsorted_samples("searchsorted", [] {
  const Tensor line = tensor({1, 2, 2, 5}, float64);
  return Samples{{{{line, tensor({0, 2, 9}, float64)}, {}, {tensor({0, 1, 4})}},
                  {{line, tensor({0, 2, 9}, float64)}, {{"right", true}}, {tensor({0, 3, 4})}},
                  {{sort(integers({2, 7})), integers({2, 3})}},
                  {{values({0}), values({2})}, {}, {tensor({0, 0})}}},
                 {{{values({2, 3}), values({3, 3})}, {}, "differ on the last one alone"}}};
});

const OpSamples suppress_boxes_samples("suppress_boxes", [] {
  // The second overlaps the first by 3/5. The third overlaps the second by as much, and the first by 1/3.
  const Tensor boxes = tensor({{0, 0, 4, 1}, {1, 0, 5, 1}, {2, 0, 6, 1}}, float64);
  return Samples{{{{boxes}, {}, {tensor({true, false, true})}}, {{values({0, 4})}}},
                 {{{values({2, 3})}, {}, "(count, 4)"}}};
});

const OpSamples cumprod_samples("cumprod", [] {
  return Samples{{{{tensor({1, 2, 4}, float64)}, {}, {tensor({1, 2, 8}, float64)}},
                  {{tensor({{2, 0, 3, 0, 0, 2}, {0, 1, 2, 3, 1, 2}}, float64)}, {{"axis", 1}}},
                  {{complex_values({2, 3})}, {{"axis", -1}}},
                  {{integers({3, 2}, int8)}},
                  {{values({0, 2})}}},
                 {{{values({3})}, {{"axis", 1}}, "axis 1 is out of range"}}};
});

const OpSamples require_samples("require", [] {
  return Samples{{{{tensor(true)}, {}, {tensor(true)}}},
                 {{{tensor(false)}, {{"message", "a {} is wrong"}}, "a {} is wrong"}, {{tensor(1)}, {}, "takes bool"}}};
});

}  // namespace
}  // namespace brim::testing
