#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples matmul_samples("matmul", [] {
  return Samples{{{{values({3, 4}), values({4, 2})}},
                  {{values({2, 1, 2, 3}), values({3, 3, 1})}},
                  {{values({1, 3}), values({2, 3, 2})}},
                  {{values({2, 0}), values({0, 3})}},
                  {{values({0, 2, 3}), values({3, 2})}},
                  {{complex_values({2, 3}), complex_values({3, 2})}},
                  {{integers({2, 3}), integers({3, 4})}}},
                 {{{values({2, 3}), values({4, 2})}, {}, "the inner sizes 3 and 4 must be equal"},
                  {{values({2, 2, 3}), values({3, 3, 2})}, {}, "do not broadcast"},
                  {{values({3}), values({3, 2})}, {}, "at least 2 axes"},
                  {{values({2, 2}), integers({2, 2})}, {}, "float64 and int64 must be the same"}}};
});

}  // namespace
}  // namespace brim::testing
