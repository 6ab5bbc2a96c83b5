#pragma once

#include "brim/framework/tensor.h"

namespace brim {

/// Restarts the generator that all threads share. Until it is called, each process has a seed of its own.
void manual_seed(uint64_t seed);

// An element depends on the seed, the number of draws before this one, and its row-major position: not on the
// thread count, and not on whether the call is hybridized.

/// Uniform on [0, 1).
Tensor rand(const Shape& shape, DType dtype = float32, Device device = {});
/// Standard normal.
Tensor randn(const Shape& shape, DType dtype = float32, Device device = {});
/// Uniform on low, ..., high - 1.
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = int64, Device device = {});
/// 0, ..., count - 1 in random order, as int64 on the CPU.
Tensor randperm(const Dim& count);
/// 1 with each of these probabilities, and otherwise 0, in their dtype.
Tensor bernoulli(const Tensor& probabilities);
/// `count` positions on the last axis for each line of `weights`, drawn in proportion to them.
Tensor multinomial(const Tensor& weights, const Dim& count, bool replacement = false);

namespace detail {

/// The generator's cell: int64 (seed, draws so far).
const Tensor& random_state();

/// Until it is destroyed, this thread's eager code draws from a generator of its own: stream `number` of `seed`.
class RandomStream {
 public:
  RandomStream(int64_t seed, int64_t number);
  ~RandomStream();
  RandomStream(const RandomStream&) = delete;
  RandomStream& operator=(const RandomStream&) = delete;

 private:
  Buffer state_;
  const Tensor* outer_;
};
/// Takes the generator's next state, changed to be other on each rank of a job that has one seed.
Tensor draw_by_rank(Device device);
/// What `rand` makes of that in float32, after its first `skip` numbers. `skip` is a multiple of 4.
Tensor numbers_of(const Tensor& draw, const Shape& shape, int64_t skip = 0);
/// Dropout, by uniform numbers.
Tensor drop(const Tensor& x, const Tensor& numbers, double p);

}  // namespace detail
}  // namespace brim
