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

const OpSamples put_slices_samples("put_slices", [] {
  return Samples{
      {{{tensor({1, 2, 3}, float64), tensor({-1, 0, 2}), tensor({7, 8, 9}, float64)}, {}, {tensor({8, 2, 9}, float64)}},
       {{values({2, 4}), tensor({2}, uint8), values({2, 1})}, {{"axis", 1}}},
       {{integers({3, 90, 2}), tensor({1, 1}), integers({3, 2, 2})}, {{"axis", 1}}},
       {{values({2, 3}), zeros({0}, int64), values({0, 3})}}},
      {{{values({3}), tensor({3}), values({1})}, {}, "index 3 is out of range for axis 0"},
       {{values({3}), tensor({0, -4}), values({2})}, {}, "index -4 is out of range for axis 0"},
       {{values({3}), tensor({0}), values({2})}, {}, "the values must be"}}};
});

const OpSamples repeated_positions_samples("repeated_positions", [] {
  return Samples{{{{tensor({2, 0, 1})}, {{"total", 3}}, {tensor({0, 0, 2})}},
                  {{tensor({false, true, true, false})}, {{"total", 2}}, {tensor({1, 2})}}},
                 {{{tensor({true, true, true})}, {{"total", 1}}, "the sum of the counts is not 1"},
                  {{tensor({3, -1})}, {{"total", 2}}, "a count is negative"}}};
});

const OpSamples size_from_data_samples("size_from_data", [] {
  return Samples{{{{tensor(3)}, {}, {tensor(3)}}}, {{{values({})}, {}, "takes int64"}}};
});

const OpSamples embedding_samples("embedding", [] {
  const Tensor table = values({4, 3});
  return Samples{{{{table, tensor({2, 0, 2})}},
                  {{table, tensor({3, 1}, uint8)}, {{"frozen_row", 2}}},
                  {{table, zeros({0}, int32)}}},
                 {{{table, tensor({4})}, {}, "embedding: index 4 is out of range"},
                  {{table, tensor({-1})}, {}, "embedding: index -1 is out of range"},
                  {{table, values({2})}, {}, "indices must be integers"},
                  {{values({4}), tensor({1})}, {}, "takes a matrix"}}};
});

const OpSamples topk_samples("topk_indices", [] {
  return Samples{{{{values({40})}, {{"k", 3}}},
                  {{values({2, 4, 3})}, {{"k", 4}, {"axis", 1}, {"largest", false}}},
                  {{integers({3, 20}, int8)}, {{"k", 9}}},
                  {{values({6}) > 0}, {{"k", 4}}},
                  {{values({2, 1})}},
                  {{values({2, 3})}, {{"k", 0}}}},
                 {{{values({3})}, {{"k", 4}}, "k is 4"},
                  {{values({3})}, {{"k", -1}}, "k is -1"},
                  {{complex_values({3})}, {}, "must be real"}}};
});

}  // namespace
}  // namespace brim::testing
