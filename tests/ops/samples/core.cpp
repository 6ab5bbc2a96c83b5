// Creation, views, slices and reductions.

#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples full_samples("full", [] {
  return Samples{{{{}, {{"shape", {2, 3}}, {"value", -0.0}}}, {{}, {{"value", UINT64_MAX}, {"dtype", uint64}}}},
                 {{{}, {{"shape", {2, -3}}}, "negative size"},
                  {{}, {{"value", 300}, {"dtype", uint8}}, "300 is out of range for uint8"},
                  {{}, {{"shape", {INT64_MAX, 4}}}, "overflows"}}};
});

const OpSamples full_like_samples("full_like", [] {
  return Samples{{{{values({2, 3})}, {{"value", 1.5}}}}, {{{integers({2}, int8)}, {{"value", 128}}, "out of range"}}};
});

const OpSamples arange_samples("arange", [] {
  return Samples{{{{}, {{"stop", 5}}}, {{}, {{"start", 7}, {"stop", -2}, {"step", -3}}}, {{}, {{"start", 3}}}},
                 {{{}, {{"step", 0}}, "must not be 0"}}};
});

const OpSamples uniform_samples("uniform", [] {
  return Samples{
      {{{tensor({3, 4})}, {{"shape", {2, 3}}}}, {{tensor({3, 4})}, {{"shape", {5}}, {"dtype", float64}, {"skip", 7}}}},
      {{{tensor({3})}, {}, "the state must be int64 (2,)"}, {{tensor({3, 4})}, {{"dtype", int8}}, "not int8"}}};
});

const OpSamples size_samples("size", [] {
  return Samples{{{{values({2, 3})}, {{"axis", -1}}}}, {{{values({2})}, {{"axis", 1}}, "axis 1 is out of range"}}};
});

const OpSamples to_device_samples("to_device", [] {
  return Samples{{{{values({2, 3})}, {{"device", "cpu"}}}}, {{{values({2})}, {{"device", "tpu"}}, "unknown device"}}};
});

const OpSamples detach_samples("detach", [] { return Samples{{{{values({2, 3})}}}}; });

const OpSamples custom_gradient_samples("custom_gradient", [] {
  return Samples{{{{values({2}), values({3})}, {{"results", 2}}}},
                 {{{values({2})}, {{"results", 2}}, "cannot be among"}}};
});

const OpSamples reshape_samples("reshape", [] {
  return Samples{{{{values({2, 3, 2})}, {{"shape", {4, -1}}}},
                  {{values({2, 3, 2})}, {{"shape", {2, 1, 6}}}},
                  {{values({0, 3})}, {{"shape", {3, 0, 2}}}},
                  {{values({6}), tensor({3, 2})}}},
                 {{{values({6})}, {{"shape", {4, -1}}}, "6 elements, which do not fit shape (4, -1)"},
                  {{values({6})}, {{"shape", {-1, -1}}}, "more than one -1"},
                  {{values({6})}, {{"shape", {-2, -3}}}, "negative size"},
                  {{values({0})}, {{"shape", {0, -1}}}, "could be any size"}}};
});

const OpSamples transpose_samples("transpose", [] {
  return Samples{
      {{{values({2, 3, 2})}, {{"axes", {-1, 0, 1}}}}},
      {{{values({2, 3})}, {{"axes", {0}}}, "each of the 2 axes"}, {{values({2, 3})}, {{"axes", {1, 1}}}, "twice"}}};
});

const OpSamples broadcast_to_samples("broadcast_to", [] {
  return Samples{{{{values({3, 1})}, {{"shape", {2, 3, 2}}}}},
                 {{{values({3})}, {{"shape", {1}}}, "does not broadcast"}}};
});

const OpSamples sum_to_samples("sum_to", [] {
  return Samples{{{{values({2, 3, 2})}, {{"shape", {3, 1}}}}, {{values({1, 3})}, {{"shape", {3}}}}},
                 {{{values({3})}, {{"shape", {2}}}, "does not broadcast"}}};
});

const OpSamples slice_samples("slice", [] {
  return Samples{{{{values({2, 5})}, {{"axis", 1}, {"start", 1}, {"step", 2}}},
                  {{values({5, 2})}, {{"start", -1}, {"stop", 0}, {"step", -3}}},
                  {{values({3, 2})}, {{"start", 2}, {"stop", 1}}},
                  {{values({3, 2})}, {{"start", -1}, {"is_index", true}}}},
                 {{{values({3})}, {{"step", 0}}, "must not be 0"},
                  {{values({3})}, {{"start", 3}, {"is_index", true}}, "index 3 is out of range for axis 0 of size 3"}}};
});

const OpSamples update_slice_samples("update_slice", [] {
  return Samples{{{{values({2, 5}), values({2, 2})}, {{"axis", 1}, {"start", 1}, {"step", 2}}},
                  {{values({4, 2}), values({2})}, {{"start", 3}, {"stop", 0}, {"step", -2}}}},
                 {{{values({4}), values({3})}, {{"stop", 2}}, "does not broadcast to the slice's shape (2,)"},
                  {{values({4}), integers({4})}, {}, "cannot put int64 into float64"}}};
});

const OpSamples concatenate_samples("concatenate", [] {
  return Samples{{{{values({2, 1}), values({2, 0}), values({2, 3})}, {{"axis", -1}}},
                  {{integers({1, 2}), complex_values({2, 2})}}},
                 {{{values({2, 1}), values({3, 1})}, {{"axis", 1}}, "may differ on axis 1 only"},
                  {{values({})}, {}, "out of range"}}};
});

Samples reductions() {
  return {{{{values({2, 3, 2})}, {{"axes", {0, -1}}}},
           {{values({2, 3})}, {{"axes", {1}}}},
           {{values({})}},
           {{integers({3, 4}, uint8)}, {{"axes", {0}}}},
           {{values({2, 3}) > 0}, {{"axes", {1}}}}},
          {{{values({2})}, {{"axes", {1}}}, "axis 1 is out of range"}, {{values({2})}, {{"axes", {0, -1}}}, "twice"}}};
}

Samples accumulations() {
  Samples samples = reductions();
  samples.valid.push_back({{values({2, 0})}, {{"axes", {1}}}});
  samples.valid.push_back({{complex_values({2, 2})}, {{"axes", {0}}}});
  samples.valid.push_back({{tensor({{0, 2, 3}, {0, 0, 2}}, float64)}, {{"axes", {1}}}});
  return samples;
}

Samples extrema() {
  Samples samples = reductions();
  samples.errors.push_back({{values({2, 0})}, {{"axes", {1}}}, "is empty"});
  return samples;
}

Samples positions() {
  return {{{{values({2, 3, 4})}, {{"axis", 1}}}, {{integers({20}, uint8)}}}, {{{values({0})}, {}, "is empty"}}};
}

const OpSamples sum_samples("sum", accumulations);
const OpSamples prod_samples("prod", accumulations);
const OpSamples max_samples("max", extrema);
const OpSamples min_samples("min", extrema);
const OpSamples argmax_samples("argmax", positions);
const OpSamples argmin_samples("argmin", positions);

}  // namespace
}  // namespace brim::testing
