#include <numbers>

#include "instruction_sets.h"
#include "samples.h"

namespace brim::testing {
namespace {

/// By its definition, along the last axis.
Tensor plain_transform(const Tensor& x) {
  const int64_t n = x.size(-1);
  const Tensor turns = (outer(arange(n), arange(n)) % n).astype(float64) / n;
  return matmul(x.astype(complex128), exp(turns * std::complex(0.0, -2 * std::numbers::pi)));
}

TEST(Fft, FollowsItsDefinitionAtEveryLengthAndBatch) {
  for (const int64_t n : {1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 17, 30, 34, 49, 64, 97, 120, 143}) {
    for (const int64_t lines : {1, 19}) {
      SCOPED_TRACE(std::to_string(lines) + " of " + std::to_string(n));
      const Tensor z = complex_values({lines, n});
      const Tensor spectrum = plain_transform(z);
      const Tensor half = slice(plain_transform(real(z)), 1, 0, n / 2 + 1);
      for_each_instruction_set([&] {
        for (const auto& [dtype, tolerance] : {std::pair{complex128, 1e-12}, {complex64, 2e-5}}) {
          EXPECT_TRUE(allclose(fft::fft(z.astype(dtype)), spectrum, 0, tolerance));
          EXPECT_TRUE(allclose(fft::ifft(transpose(spectrum).astype(dtype), {}, 0), transpose(z), 0, tolerance));
          EXPECT_TRUE(allclose(fft::rfft(real(z.astype(dtype))), half, 0, tolerance));
          EXPECT_TRUE(allclose(fft::irfft(half.astype(dtype), n), real(z), 0, tolerance));
        }
      });
    }
  }
}

TEST(Fft, KeepsANanWithinItsLine) {
  Tensor x = ones({20, 8});
  x[3][1] = NAN;
  EXPECT_TRUE(array_equal(any(isnan(fft::rfft(x)), 1), arange(20) == 3));
}

}  // namespace
}  // namespace brim::testing
