#pragma once

#include <complex>
#include <memory>
#include <vector>

namespace brim::detail::cpu {

/// What the transforms of one length have in common. All its roots of unity turn clockwise.
template <class T>
struct FourierSchedule {
  using Complex = std::complex<T>;

  /// Splits transforms of `radix * count` points into `radix` times as many of `count`.
  struct Stage {
    int radix;
    int64_t count;
    std::vector<Complex> roots;     // of the radix
    std::vector<Complex> twiddles;  // `radix - 1` for each of `count`
  };

  /// The latest are cached.
  static std::shared_ptr<const FourierSchedule> of(int64_t length);

  /// How many points the stages work on.
  int64_t room() const { return chirp.empty() ? length : std::ssize(filter); }

  int64_t length;
  std::vector<Stage> stages;
  /// The first quarter of the roots of twice the length, which join the even and the odd samples of a real signal.
  std::vector<Complex> half_steps;
  // A length with a large prime factor becomes a longer convolution, by Bluestein's method: the signal times `chirp`,
  // with the kernel whose spectrum is `filter`.
  std::vector<Complex> chirp;
  std::vector<Complex> filter;
};

/// In place, for a length whose factors all have stages.
void transform_plainly(std::vector<std::complex<double>>& points);

}  // namespace brim::detail::cpu
