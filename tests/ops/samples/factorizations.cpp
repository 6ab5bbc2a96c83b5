#include "ops/samples.h"

namespace brim::testing {
namespace {

/// Far from singular, and with singular values and eigenvalues that lie apart.
Tensor spread_out(const Tensor& x) {
  return x / 4 + eye(x.size(-2), x.size(-1), 0, float64) * arange(2, 2 + x.size(-1), 1, float64);
}

Tensor matrix(const detail::Literal& rows) { return tensor(rows, float64); }

const OpSamples solve_samples("solve", [] {
  return Samples{
      {{{matrix({{0, 2}, {1, 1}}), matrix({{4}, {3}})}, {}, {matrix({{1}, {2}}), tensor(true)}},
       {{spread_out(values({2, 3, 3})), values({2, 3, 2})}},
       {{spread_out(complex_values({2, 2})), complex_values({2, 1})}},
       {{values({0, 0}), values({0, 2})}}},
      {{{values({2, 3}), values({2, 1})}, {}, "must be square"}, {{values({2, 2}), values({3, 1})}, {}, "do not fit"}}};
});

const OpSamples slogdet_samples("slogdet", [] {
  return Samples{{{{matrix({{0, 2}, {0.5, 1}})}, {}, {matrix(-1), matrix(0)}},
                  {{spread_out(values({2, 3, 3}))}},
                  {{spread_out(complex_values({2, 2}))}}},
                 {{{values({3})}, {}, "at least 2 axes"}, {{integers({2, 2})}, {}, "must be floating or complex"}}};
});

const OpSamples cholesky_samples("cholesky", [] {
  return Samples{{{{matrix({{4, 2}, {2, 10}})}, {}, {matrix({{2, 0}, {1, 3}}), tensor(true)}},
                  {{spread_out(values({2, 3, 3}))}},
                  {{spread_out(complex_values({2, 2}))}}},
                 {{{values({2, 3})}, {}, "must be square"}}};
});

const OpSamples qr_samples("qr", [] {
  return Samples{{{{matrix({{3}, {4}})}, {}, {matrix({{-0.6}, {-0.8}}), matrix({{-5}})}},
                  {{spread_out(values({2, 4, 3}))}},
                  {{spread_out(values({3, 2}))}, {{"complete", true}}},
                  {{spread_out(complex_values({3, 2}))}}},
                 {{{values({2, 3})}, {}, "no wide matrix"}}};
});

const OpSamples svd_samples("svd", [] {
  return Samples{{{{matrix({{3, 4}})}, {{"vectors", false}}, {matrix({5})}},
                  {{spread_out(values({2, 3, 3}))}},
                  {{spread_out(values({2, 4}))}},
                  {{spread_out(values({3, 2}))}, {{"full_matrices", true}}},
                  {{spread_out(complex_values({3, 2}))}, {{"vectors", false}}}},
                 {{{values({3})}, {}, "at least 2 axes"}}};
});

const OpSamples eigh_samples("eigh", [] {
  return Samples{{{{matrix({{2, 1}, {1, 2}})}, {{"vectors", false}}, {matrix({1, 3})}},
                  {{spread_out(values({2, 3, 3}))}},
                  {{spread_out(complex_values({2, 2}))}, {{"vectors", false}}}},
                 {{{values({2, 3})}, {}, "must be square"}}};
});

}  // namespace
}  // namespace brim::testing
