// Stockham's FFT, on separate real and imaginary parts. Each lane of a vector is a line of the batch, so nothing
// crosses lanes. A line that goes alone fills the lanes once its first stages have split it into enough transforms.
//
// This file is compiled once for each instruction set.

#include "brim/backends/cpu/fourier/schedule.h"
#include "brim/backends/cpu/util/fixed_vectors.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/startup.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/fourier/fft.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Beyond this, the lines of one vector would not stay in the second-level cache.
constexpr int64_t max_block_bytes = 1 << 20;

template <class T>
struct Parts {
  T* re;
  T* im;

  /// On these, the forward transform is the inverse one.
  Parts swapped() const { return {im, re}; }
};

/// A complex number in each lane.
template <class D>
struct Numbers {
  using T = hn::TFromD<D>;
  hn::Vec<D> re, im;

  static HWY_INLINE Numbers load(Parts<T> from, int64_t at) {
    return {hn::LoadU(D(), from.re + at), hn::LoadU(D(), from.im + at)};
  }
  HWY_INLINE void store(Parts<T> to, int64_t at) const {
    hn::StoreU(re, D(), to.re + at);
    hn::StoreU(im, D(), to.im + at);
  }
  HWY_INLINE Numbers operator+(Numbers other) const { return {re + other.re, im + other.im}; }
  HWY_INLINE Numbers operator-(Numbers other) const { return {re - other.re, im - other.im}; }
  HWY_INLINE Numbers operator*(T factor) const { return {re * hn::Set(D(), factor), im * hn::Set(D(), factor)}; }
  HWY_INLINE Numbers operator*(std::complex<T> factor) const {
    return *this * factor.real() + times_i() * factor.imag();
  }
  HWY_INLINE Numbers times_i() const { return {hn::Neg(im), re}; }
  HWY_INLINE Numbers conjugate() const { return {re, hn::Neg(im)}; }
};

template <int Radix, class N>
HWY_INLINE void butterfly(N (&x)[Radix], const std::complex<typename N::T>* roots) {
  if constexpr (Radix == 2) {
    const N sum = x[0] + x[1];
    x[1] = x[0] - x[1];
    x[0] = sum;
  } else if constexpr (Radix == 4) {
    const N even[] = {x[0] + x[2], x[0] - x[2]};
    const N odd[] = {x[1] + x[3], (x[3] - x[1]).times_i()};
    for (int i = 0; i < 2; ++i) {
      x[i] = even[i] + odd[i];
      x[i + 2] = even[i] - odd[i];
    }
  } else {
    // Inputs j and -j share their cosines and sines, and so do outputs k and -k.
    constexpr int half = Radix / 2;
    N sums[half];
    N differences[half];
    const N first = x[0];
    for (int j = 1; j <= half; ++j) {
      sums[j - 1] = x[j] + x[Radix - j];
      differences[j - 1] = x[j] - x[Radix - j];
      x[0] = x[0] + sums[j - 1];
    }
    for (int k = 1; k <= half; ++k) {
      N cosines = first + sums[0] * roots[k].real();
      N sines = differences[0] * roots[k].imag();
      for (int j = 2; j <= half; ++j) {
        cosines = cosines + sums[j - 1] * roots[j * k % Radix].real();
        sines = sines + differences[j - 1] * roots[j * k % Radix].imag();
      }
      x[k] = cosines + sines.times_i();
      x[Radix - k] = cosines - sines.times_i();
    }
  }
}

/// `width` transforms lie side by side. A last vector that would hang over goes back over the one before it.
template <int Radix, class D, class T>
void run_stage(const typename FourierSchedule<T>::Stage& stage, Parts<T> from, Parts<T> to, int64_t width) {
  constexpr int64_t lanes = hn::MaxLanes(D());
  const int64_t count = stage.count;
  const std::complex<T>* roots = stage.roots.data();
  const std::complex<T>* twiddles = stage.twiddles.data();
  for (int64_t i = 0; i < count; ++i, twiddles += Radix - 1) {
    for (int64_t next = 0; next < width; next += lanes) {
      const int64_t lane = std::min(next, width - lanes);
      Numbers<D> x[Radix];
      for (int j = 0; j < Radix; ++j) x[j] = Numbers<D>::load(from, (i + j * count) * width + lane);
      butterfly(x, roots);
      x[0].store(to, i * Radix * width + lane);
      for (int j = 1; j < Radix; ++j)
        (i == 0 ? x[j] : x[j] * twiddles[j - 1]).store(to, (i * Radix + j) * width + lane);
    }
  }
}

template <class D, class T>
void run_any_stage(const typename FourierSchedule<T>::Stage& stage, Parts<T> from, Parts<T> to, int64_t width) {
  [&]<int... Radix>(std::integer_sequence<int, Radix...>) HWY_ATTR {
    ((stage.radix == Radix ? run_stage<Radix, D>(stage, from, to, width) : void()), ...);
  }(std::integer_sequence<int, 2, 3, 4, 5, 7, 11, 13>());
}

/// As many lines as D has lanes, with the points of each `lanes` apart.
template <class D>
class Block {
 public:
  using T = hn::TFromD<D>;
  using N = Numbers<D>;
  static constexpr int64_t lanes = hn::MaxLanes(D());

  explicit Block(const FourierSchedule<T>& schedule) : schedule_(schedule) {
    thread_local Scratch scratch;
    // One more point for a half spectrum, and an offset so that the four arrays do not share the cache's sets.
    const int64_t size = (schedule.room() + 1) * lanes + 272;
    T* memory = scratch.take<T>(4 * size);
    points = {memory, memory + size};
    spare_ = {memory + 2 * size, memory + 3 * size};
  }

  /// A real signal of even length is taken for a complex one of half that, and `is_packed`.
  void run(bool is_inverse, bool is_packed) {
    if (is_inverse && is_packed) untangle(true);
    if (is_inverse) points = points.swapped();
    schedule_.chirp.empty() ? run_stages() : convolve();
    if (is_inverse) points = points.swapped();
    if (!is_inverse && is_packed) untangle(false);
  }

  Parts<T> points;

 private:
  void run_stages() {
    int64_t width = lanes;
    for (const auto& stage : schedule_.stages) {
      if (width >= static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<T>()))) {
        run_any_stage<hn::ScalableTag<T>>(stage, points, spare_, width);
      } else if (width >= 4) {
        run_any_stage<hn::CappedTag<T, 4>>(stage, points, spare_, width);
      } else {
        run_any_stage<hn::CappedTag<T, 1>>(stage, points, spare_, width);
      }
      std::swap(points, spare_);
      width *= stage.radix;
    }
  }

  void multiply(const std::vector<std::complex<T>>& factors) {
    for (int64_t i = 0; i < std::ssize(factors); ++i)
      (N::load(points, i * lanes) * factors[i]).store(points, i * lanes);
  }

  void convolve() {
    multiply(schedule_.chirp);
    for (T* part : {points.re, points.im})
      std::fill(part + schedule_.length * lanes, part + schedule_.room() * lanes, 0);
    run_stages();
    multiply(schedule_.filter);
    points = points.swapped();
    run_stages();
    points = points.swapped();
    multiply(schedule_.chirp);
  }

  /// Between the spectrum of `even + i * odd` and the first half of that of the whole signal.
  void untangle(bool is_inverse) {
    const int64_t length = schedule_.length;
    if (!is_inverse) N::load(points, 0).store(points, length * lanes);
    for (int64_t i = 0; i <= length / 2; ++i) {
      const N term = N::load(points, i * lanes);
      const N mirror = N::load(points, (length - i) * lanes).conjugate();
      const std::complex<T> step = schedule_.half_steps[i];
      const N even = (term + mirror) * T(is_inverse ? 1 : 0.5);
      const N odd = ((term - mirror) * (is_inverse ? std::conj(step) : step * T(-0.5))).times_i();
      (even + odd).store(points, i * lanes);
      (even - odd).conjugate().store(points, (length - i) * lanes);
    }
  }

  const FourierSchedule<T>& schedule_;
  Parts<T> spare_;
};

/// Dense lines of real or complex numbers, with `inner` lines side by side.
template <class T>
struct Lines {
  T* data;
  int64_t parts;  // of one number
  int64_t length;
  int64_t inner;

  Lines(const Array& array, int axis, const Ints& order)
      : data(array.as<T>()), parts(is_complex(array.dtype) ? 2 : 1), length(array.sizes[axis]), inner(1) {
    for (size_t i = order.size() - 1; order[i] != axis; --i) inner *= array.sizes[order[i]];
  }
  T* start(int64_t line) const { return data + (line / inner * length * inner + line % inner) * parts; }
  int64_t step() const { return inner * parts; }
};

template <class T>
struct Job {
  FourierKind kind;
  Lines<T> from, to;
  int64_t lines;
  T scale;
  bool is_packed;
  std::shared_ptr<const FourierSchedule<T>> schedule;

  /// Calls `move(number in memory, point of the block)` for the real and the imaginary part of each point.
  template <int64_t Lanes, class Move>
  void exchange(const Lines<T>& memory, Parts<T> points, int64_t first, const Move& move) const {
    const bool is_paired = is_packed && memory.parts == 1;
    const int64_t count = is_paired ? memory.length / 2 : memory.length;
    const int64_t step = memory.step() * (is_paired ? 2 : 1);
    const int64_t second = is_paired ? memory.step() : memory.parts - 1;
    T* starts[Lanes];
    // Lanes past the last line repeat it.
    for (int64_t lane = 0; lane < Lanes; ++lane) starts[lane] = memory.start(std::min(first + lane, lines - 1));
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t lane = 0; lane < Lanes; ++lane) {
        if (second != 0) move(starts[lane][i * step + second], points.im[i * Lanes + lane]);
        move(starts[lane][i * step], points.re[i * Lanes + lane]);
      }
    }
  }

  template <class D>
  void run() const {
    constexpr int64_t lanes = Block<D>::lanes;
    const int64_t length = schedule->length;
    parallel_for(divide_up(lines, lanes), 4 * lanes * schedule->room(), [&](int64_t begin, int64_t end) HWY_ATTR {
      Block<D> block(*schedule);
      for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
        const Parts<T> points = block.points;
        exchange<lanes>(from, points, first, [](const T& number, T& point) { point = number; });
        if (kind == FourierKind::real_forward && !is_packed) std::fill_n(points.im, length * lanes, 0);
        if (kind == FourierKind::real_inverse) {
          // A real signal's mean, and its fastest wave, have no imaginary part.
          std::fill_n(points.im, lanes, 0);
          std::fill_n(points.im + length * lanes, lanes, 0);
          for (int64_t i = from.length; !is_packed && i < length; ++i)
            Numbers<D>::load(points, (length - i) * lanes).conjugate().store(points, i * lanes);
        }
        block.run(kind == FourierKind::inverse || kind == FourierKind::real_inverse, is_packed);
        exchange<lanes>(to, block.points, first,
                        [factor = scale](T& number, const T& point) { number = point * factor; });
      }
    });
  }
};

template <class T>
void transform_as(FourierKind kind, const Array& input, const Array& output, int axis, double scale) {
  const Ints order = memory_order(output);
  const StagedInput from(input, is_complex(input.dtype) ? input.dtype : dtype_of<T>(), order);
  const StagedOutput to(output, output.dtype, order);
  const int64_t length = (kind == FourierKind::real_inverse ? output : input).sizes[axis];
  const bool is_packed = is_complex(input.dtype) != is_complex(output.dtype) && length % 2 == 0;
  const Job<T> job{kind,
                   {*from, axis, order},
                   {*to, axis, order},
                   input.count() / input.sizes[axis],
                   static_cast<T>(scale),
                   is_packed,
                   FourierSchedule<T>::of(is_packed ? length / 2 : length)};
  using Wide = hn::ScalableTag<T>;
  const int64_t block_bytes = 4 * job.schedule->room() * int64_t{sizeof(hn::Vec<Wide>)};
  const bool fills_lanes = 2 * job.lines >= Block<Wide>::lanes && block_bytes <= max_block_bytes;
  fills_lanes ? job.template run<Wide>() : job.template run<hn::CappedTag<T, 1>>();
  to.commit();
}

}  // namespace

void transform_on_target(FourierKind kind, const Array& input, const Array& output, int axis, double scale) {
  (real_dtype(output.dtype) == float64 ? transform_as<double> : transform_as<float>)(kind, input, output, axis, scale);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {
namespace {

HWY_EXPORT(transform_on_target);

void fourier_transform(FourierKind kind, const Array& input, const Array& output, int axis, double scale) {
  HWY_DYNAMIC_DISPATCH(transform_on_target)(kind, input, output, axis, scale);
}

BRIM_AT_STARTUP { kernels::fft.set(Device(), fourier_transform); }

}  // namespace

void transform_plainly(std::vector<std::complex<double>>& points) {
  Array line = dense_array("fft", complex128, Device(), {std::ssize(points)});
  line.data = reinterpret_cast<std::byte*>(points.data());
  fourier_transform(FourierKind::forward, line, line, 0, 1);
}

}  // namespace brim::detail::cpu
#endif
