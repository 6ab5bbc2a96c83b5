#pragma once

#include <brim/brim.h>

#include <functional>
#include <string>
#include <vector>

namespace brim::testing {

/// A call that must work. Give inexact inputs as float64 or complex128, and keep them small and away from kinks:
/// the generic tests take finite differences, and derive the other dtypes and layouts themselves.
struct Sample {
  Tensors inputs;
  AttributeValues attributes = {};
  /// Its results, if known from arithmetic or an outside reference.
  Tensors expected = {};
};

/// A call that must throw a brim::Error whose message holds `message`.
struct ErrorSample {
  Tensors inputs;
  AttributeValues attributes;
  std::string message;
};

struct Samples {
  std::vector<Sample> valid;
  std::vector<ErrorSample> errors = {};
};

/// Lists the samples of one operator: `const OpSamples add_samples("add", [] { return Samples{...}; });`
/// The generator is seeded before `make` is called.
struct OpSamples {
  OpSamples(const std::string& op, std::function<Samples()> make);
};

/// The operators that must have samples: all but those that hold graphs or print, which have tests of their own.
std::vector<std::string> plain_ops();
/// The names that have samples, sorted.
std::vector<std::string> sampled_ops();
/// Everything that is listed for `op`.
Samples samples_of(const std::string& op);

/// Standard normal, in float64.
inline Tensor values(const Shape& shape) { return randn(shape, float64); }
/// Uniform on [0.5, 1.5), in float64.
inline Tensor positive(const Shape& shape) { return rand(shape, float64) + 0.5; }
inline Tensor complex_values(const Shape& shape) { return values(shape) + values(shape) * std::complex(0.0, 1.0); }
inline Tensor integers(const Shape& shape, DType dtype = int64) { return randint(1, 9, shape, dtype); }

}  // namespace brim::testing
