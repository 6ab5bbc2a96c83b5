#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples normalize_samples("normalize", [] {
  const Tensor x = values({2, 3});
  const Tensor scalar = values({});
  return Samples{
      {{{values({3, 2, 2}), values({2, 1}), values({2, 1})}, {{"axes", {0, 2}}}},
       {{values({2, 17}), scalar, values({2, 1})}, {{"axes", Ints{-1}}, {"eps", 0.1}}},
       {{values({0, 3}), scalar, scalar}, {{"axes", Ints{1}}}}},
      {{{x, values({3}), scalar}, {{"axes", Ints{1}}}, "weight has shape (3,), and must broadcast to (2, 1)"},
       {{x, scalar, scalar}, {{"axes", {1, -1}}}, "twice"},
       {{x, scalar, scalar}, {{"eps", -1}}, "must not be negative"},
       {{integers({2, 3}), scalar, scalar}, {}, "the input is int64, and must be floating"}}};
});

const OpSamples scale_shift_samples("scale_shift", [] {
  const Tensor x = values({2, 3});
  return Samples{
      {{{x, values({3}), values({2, 1}), values({})}},
       {{x, values({1, 3}), values({3}), values({3}), values({2, 3}), values({2, 1})}}},
      {{{x, x, x, x, x}, {}, "takes 4 or 6 inputs"}, {{x, x, values({2}), x}, {}, "the scale has shape (2,)"}}};
});

const OpSamples centered_sums_samples("centered_sums", [] {
  const Tensor x = values({2, 3, 2});
  return Samples{{{{x, values({3, 1}), values({2, 3, 2})}, {{"axes", {0, 2}}}},
                  {{x, values({}), values({2})}, {{"axes", Ints{1}}}}},
                 {{{x, x, x}, {{"axes", Ints{3}}}, "out of range"}, {{x, values({3}), x}, {}, "the center has shape"}}};
});

Samples softmax_cases() {
  return {{{{values({3, 4})}}, {{values({2, 3, 2})}, {{"axis", 1}}}, {{values({2, 1})}}, {{values({2, 0})}}},
          {{{values({3})}, {{"axis", 1}}, "axis 1 is out of range"}, {{integers({3})}, {}, "must be floating"}}};
}

const OpSamples softmax_samples("softmax", softmax_cases);
const OpSamples log_softmax_samples("log_softmax", softmax_cases);

}  // namespace
}  // namespace brim::testing
