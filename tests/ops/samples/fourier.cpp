#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples fft_samples("fft", [] {
  const Tensor spectrum =
      tensor({std::complex(10.0, 0.0), std::complex(-2.0, 2.0), std::complex(-2.0, 0.0)}, complex128);
  return Samples{
      {{{tensor({1, 2, 3, 4}, float64)}, {{"kind", "real_forward"}, {"length", 4}}, {spectrum}},
       {{spectrum}, {{"kind", "real_inverse"}, {"divisor", "length"}, {"length", 4}}, {tensor({1, 2, 3, 4}, float64)}},
       {{values({5, 3})}, {{"kind", "real_forward"}, {"axis", 0}, {"length", 5}}},
       {{complex_values({2, 3})}, {{"kind", "real_inverse"}, {"divisor", "root"}, {"length", 5}}},
       {{complex_values({17})}, {{"length", 17}}},
       {{complex_values({2, 6, 2})}, {{"kind", "inverse"}, {"axis", 1}, {"length", 6}}},
       {{complex_values({0, 2})}, {{"length", 2}}}},
      {{{values({3})}, {{"length", 3}}, "must be complex"},
       {{complex_values({3})}, {{"length", 4}}, "3 terms do not fit a length of 4"},
       {{complex_values({0})}, {{"length", 0}}, "at least 1"}}};
});

const OpSamples fft_of_pairs_samples("fft_of_pairs", [] {
  return Samples{
      {{{tensor({{1, 2}, {3, 5}}, float64)}, {}, {tensor({{4, 7}, {-2, -3}}, float64)}}, {{values({2, 3, 2})}}},
      {{{values({2, 3})}, {}, "(..., length, 2)"}}};
});

}  // namespace
}  // namespace brim::testing
