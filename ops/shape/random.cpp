#include "brim/ops/random.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <numbers>
#include <random>

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/kernels.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"
#include "brim/ops/topk.h"

namespace brim {
namespace {

using namespace detail;

/// A pure function of the generator's state, which is its input.
struct Uniform {
  static constexpr std::string_view name = "uniform";
  static constexpr Traits traits{.has_gradient = false};
  Shape shape;
  DType dtype = float32;
  /// How many of the draw's blocks of 16 bytes come before its first number.
  int64_t skip = 0;

  Attributes attributes() { return {{"shape", &shape}, {"dtype", &dtype}, {"skip", &skip}}; }
  Outputs infer(Arrays inputs) const {
    check(inputs[0].dtype == int64 && sizes_agree(inputs[0].sizes, {2}),
          "uniform: the state must be int64 (2,) and is {}", inputs[0]);
    check<TypeError>(dtype == float32 || dtype == float64, "uniform: makes float32 or float64, not {}", dtype);
    check(skip >= 0, "uniform: skip must not be negative, and is {}", skip);
    return {dense_array(name, dtype, inputs[0].device, shape.hints())};
  }
  void run(Arrays inputs, Arrays outputs) const { kernels::uniform[outputs[0].device](inputs[0], skip, outputs[0]); }
};

BRIM_AT_STARTUP { register_ops<Uniform>(); }

Tensor make_state(uint64_t seed) { return tensor({static_cast<int64_t>(seed), 0}); }

/// The seed that this process chose for itself. While the generator has it, the program has set none.
std::atomic<uint64_t> own_seed = 0;
std::atomic<bool> has_forked = false;
thread_local const Tensor* own_stream = nullptr;

Tensor unseeded_state() {
  std::random_device entropy;
  own_seed = uint64_t{entropy()} << 32U | entropy();
  return make_state(own_seed);
}

Tensor next_state() {
  const Tensor& generator = random_state();
  const CellLock lock({generator.impl().cell.get()});
  Tensor state = generator.value();
  generator.assign(state + tensor({0, 1}));
  return state;
}

Tensor uniform(const Shape& shape, DType dtype, Device device) {
  const auto* symbolic = std::find_if(shape.begin(), shape.end(), [](const Dim& size) { return size.is_symbolic(); });
  const TracerScope scope(symbolic == shape.end() ? Tensor() : symbolic->to_tensor());
  return call(Uniform{shape, dtype}, {next_state().to(device)});
}

}  // namespace

// Each stream has 2^24 draws before it meets the next.
RandomStream::RandomStream(int64_t seed, int64_t number)
    : state_(tensor({seed, number * (int64_t{1} << 24)})), outer_(std::exchange(own_stream, &state_)) {}

RandomStream::~RandomStream() { own_stream = outer_; }

const Tensor& detail::random_state() {
  if (own_stream != nullptr) return *own_stream;
  static const Buffer state = [] {
    const TracerScope untraced(nullptr);
    pthread_atfork(nullptr, nullptr, [] { has_forked = true; });
    return Buffer(unseeded_state());
  }();
  if (has_forked && has_forked.exchange(false)) {
    const TracerScope untraced(nullptr);
    if (state.to_vector<int64_t>()[0] == static_cast<int64_t>(own_seed)) state.assign(unseeded_state());
  }
  return state;
}

Tensor detail::draw_by_rank(Device device) {
  // From the launcher and not from MPI, so that it is the same before the program's first call of that.
  static const char* const rank = std::getenv("PMIX_RANK");
  constexpr uint64_t spacing = 0x9E3779B97F4A7C15;  // far from the difference between any two seeds that people choose
  if (rank == nullptr) return next_state().to(device);
  return (next_state() + tensor({static_cast<int64_t>(std::strtoull(rank, nullptr, 10) * spacing), int64_t{0}}))
      .to(device);
}

Tensor detail::numbers_of(const Tensor& draw, const Shape& shape, int64_t skip) {
  return call(Uniform{shape, float32, skip / 4}, {draw});
}

Tensor detail::drop(const Tensor& x, const Tensor& numbers, double p) {
  return where(numbers >= p, x * (p < 1 ? 1 / (1 - p) : 0), 0);
}

void manual_seed(uint64_t seed) { random_state().assign(make_state(seed)); }

Tensor rand(const Shape& shape, DType dtype, Device device) {
  check<TypeError>(is_floating(dtype), "rand: makes floating numbers, not {}", dtype);
  Tensor numbers = uniform(shape, compute_dtype(dtype), device);
  if (!is_half(dtype)) return numbers;
  const int steps = dtype == float16 ? 2048 : 256;  // rounding to nearest could give 1
  return (floor(numbers * steps) / steps).astype(dtype);
}

Tensor randn(const Shape& shape, DType dtype, Device device) {
  check<TypeError>(is_inexact(dtype), "randn: makes floating or complex numbers, not {}", dtype);
  // Box and Muller's method. A complex number has variance 1 in all, as in PyTorch.
  const DType compute = compute_dtype(real_dtype(dtype));
  const Tensor radius = sqrt(log(1 - uniform(shape, compute, device)) * (is_complex(dtype) ? -1 : -2));
  const Tensor angle = uniform(shape, compute, device) * (2 * std::numbers::pi);
  return (radius * (is_complex(dtype) ? exp(angle * std::complex(0.0, 1.0)) : cos(angle))).astype(dtype);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype, Device device) {
  check(low < high, "randint: low {} must be less than high {}", low, high);
  const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  check(span <= uint64_t{1} << 53U, "randint: the range from {} to {} holds more than 2^53 numbers", low, high);
  check(Scalar(low).fits(dtype) && Scalar(high - 1).fits(dtype), "randint: {} to {} is out of range for {}", low, high,
        dtype);
  return ((uniform(shape, float64, device) * span).astype(int64) + low).astype(dtype);
}

Tensor randperm(const Dim& count) {
  check_count("randperm", count);
  return topk_indices(uniform({count}, float64, Device()), count, 0, true);
}

}  // namespace brim
