#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples take_along_axis_samples("take_along_axis", [] {
  return Samples{{{{values({2, 4}), randint(-4, 4, {2, 5})}, {{"axis", 1}}},
                  {{values({4, 3}), randint(0, 4, {5, 1}, int32)}},
                  {{values({1, 3, 2}), randint(0, 3, {2, 4, 1}, uint8)}, {{"axis", -2}, {"allow_negative", false}}},
                  {{complex_values({3}), tensor({2, 2, 0})}},
                  {{integers({3, 2}, int16), randint(0, 3, {2, 2})}},
                  {{values({3, 2}), zeros({0, 2}, int64)}}},
                 {{{values({3}), values({3})}, {}, "indices must be integers"},
                  {{values({3, 2}), integers({3})}, {}, "as many axes"},
                  {{values({9, 2}), integers({3, 3})}, {}, "must broadcast"},
                  {{values({9}), integers({3})}, {{"axis", 1}}, "axis 1 is out of range"},
                  {{values({3}), tensor({0, 3})}, {}, "index 3 is out of range for axis 0 of size 3"},
                  {{values({3}), tensor({0, -1})}, {{"allow_negative", false}}, "label -1 is out of range"}}};
});

const OpSamples scatter_add_samples("scatter_add", [] {
  return Samples{{{{values({2, 4}), randint(-4, 4, {2, 5}), values({2, 5})}, {{"axis", 1}}},
                  {{values({4, 3}), randint(0, 4, {5, 1}, int32), values({5, 3})}},
                  {{values({4, 3}), randint(0, 4, {2, 3}), values({3})}},
                  {{complex_values({3}), tensor({2, 2, 0}), complex_values({3})}},
                  {{integers({3}, int8), tensor({1, 1}), integers({2}, int8)}},
                  {{values({3, 2}), zeros({0, 2}, int64), values({0, 2})}}},
                 {{{values({9, 1}), integers({2, 3}), values({2, 3})}, {}, "indices of shape (2, 3) must broadcast"},
                  {{values({9}), integers({2}), values({3})}, {}, "updates of shape (3,) must broadcast"},
                  {{values({9}), integers({2}), integers({2})}, {}, "the updates are int64 and must be float64"},
                  {{values({3}), tensor({0, -4}), values({2})}, {}, "index -4 is out of range for axis 0 of size 3"}}};
});

const OpSamples last_writers_samples("last_writers", [] {
  return Samples{{{{tensor({3, 0, 3, 1})}, {{"size", 5}}}, {{zeros({0}, int64)}, {{"size", 2}}}},
                 {{{tensor({0, 2})}, {{"size", 2}}, "position 2 is out of range for size 2"},
                  {{values({2})}, {{"size", 2}}, "must be int64 with one axis"}}};
});

}  // namespace
}  // namespace brim::testing
