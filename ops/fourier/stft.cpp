// Short-time transforms, and their windows.

#include <numbers>

#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/fft.h"
#include "brim/ops/indexing.h"
#include "brim/ops/shape.h"

namespace brim::fft {
namespace {

using namespace detail;

/// How a signal is cut into frames.
struct Framing {
  template <class Options>
  Framing(std::string_view op, int64_t n_fft, const Options& options, const Tensor& x)
      : size(n_fft), hop(options.hop_length.value_or(n_fft / 4)), window(options.window) {
    check(size > 0 && hop > 0, "{}: n_fft and hop_length must be at least 1, and are {} and {}", op, size, hop);
    check(!window.defined() || window.ndim() == 1, "{}: the window must be a vector", op);
    const int64_t given = window.defined() ? int64_t{window.size(0)} : options.win_length.value_or(size);
    check(given > 0 && given <= size && given == options.win_length.value_or(given),
          "{}: the window has length {}, which must be win_length, and from 1 to n_fft", op, given);
    if (!window.defined()) window = ones({given}, real_dtype(promote_weak(x.dtype(), float32)), x.device());
    window = pad(window, {(size - given) / 2, (size - given + 1) / 2});
  }

  /// (frames, size)
  Tensor positions(const Dim& frames) const {
    return expand_dims(arange(frames, int64, window.device()) * hop, 1) + arange(size, int64, window.device());
  }

  int64_t size;
  int64_t hop;
  Tensor window;
};

Tensor raised_cosine(double mean, const Dim& length, bool periodic, DType dtype, Device device) {
  const Tensor steps = arange(length, float64, device);
  const Tensor wave = mean - (1 - mean) * cos(steps * (2 * std::numbers::pi) / (periodic ? length : length - 1));
  return where(equal(length, 1), 1, wave).astype(dtype);
}

}  // namespace

Tensor hann_window(const Dim& length, bool periodic, DType dtype, Device device) {
  return raised_cosine(0.5, length, periodic, dtype, device);
}

Tensor hamming_window(const Dim& length, bool periodic, DType dtype, Device device) {
  return raised_cosine(0.54, length, periodic, dtype, device);
}

Tensor stft(const Tensor& x, int64_t n_fft, const StftOptions& options) {
  check(x.ndim() > 0, "stft: the signal is 0-d");
  const TracerScope scope(x);
  const Framing framing("stft", n_fft, options, x);
  const Tensor signal = options.center ? pad(x, PadWidths::by_axis({{-1, n_fft / 2}}), {.mode = options.pad_mode}) : x;
  const Dim length = signal.size(-1);
  check(length.hint() >= n_fft || length.hint() == any_size, "stft: the signal has {} samples, and a frame needs {}",
        length.hint(), n_fft);
  // At least one frame, so that a graph refuses a shorter signal too.
  const Tensor frames =
      take(signal, framing.positions(maximum((length - n_fft) / framing.hop + 1, 1)), -1) * framing.window;
  const auto transform = options.onesided.value_or(!is_complex(frames.dtype())) ? rfft : fft;
  const Tensor spectrum =
      swapaxes(transform(frames, {}, -1, options.normalized ? Norm::ortho : Norm::backward), -1, -2);
  return options.return_complex ? spectrum : stack({real(spectrum), imag(spectrum)}, -1);
}

Tensor istft(const Tensor& spectrum, int64_t n_fft, const IstftOptions& options) {
  check<TypeError>(is_complex(spectrum.dtype()) && spectrum.ndim() >= 2,
                   "istft: the spectrum must be complex and (..., frequencies, frames), and is {}", array_of(spectrum));
  const TracerScope scope(spectrum);
  const Framing framing("istft", n_fft, options, spectrum);
  const int64_t frequencies = spectrum.size(-2);
  const bool is_half = options.onesided.value_or(frequencies != n_fft);
  check(frequencies == (is_half ? n_fft / 2 + 1 : n_fft), "istft: {} frequencies do not fit an n_fft of {}",
        frequencies, n_fft);
  check(!is_half || !options.return_complex, "istft: a onesided spectrum has no complex signal");
  const Tensor pieces = (is_half ? irfft : ifft)(swapaxes(spectrum, -1, -2), n_fft, -1,
                                                 options.normalized ? Norm::ortho : Norm::backward);
  const Tensor frames = (options.return_complex ? pieces : real(pieces)) * framing.window;

  const Tensor positions = framing.positions(spectrum.size(-1));
  const Dim total = (spectrum.size(-1) - 1) * framing.hop + n_fft;
  const int64_t start = options.center ? n_fft / 2 : 0;
  const auto overlapped = [&](const Tensor& terms) {
    const Tensor flat = flatten(terms, -2);
    Shape shape = flat.shape();
    shape.back() = total;
    const Tensor sums = scatter_add(zeros(shape, flat.dtype(), flat.device()),
                                    expand_dims(flatten(positions), axis_range(0, flat.ndim() - 1)), flat, -1);
    return slice(sums, -1, start, options.length ? start + *options.length : total - start);
  };
  const Tensor cover = overlapped(broadcast_to(square(framing.window), positions.shape()));
  const Tensor signal =
      overlapped(frames) / checked(cover, abs(cover) >= 1e-11,
                                   "istft: the windows leave a sample uncovered; use a shorter hop_length, or center");
  return options.length ? pad(signal, PadWidths::by_axis({{-1, {Dim(0), *options.length - signal.size(-1)}}})) : signal;
}

BRIM_AT_STARTUP {
  using enum PadMode;
  publish_spellings("pad_mode", {{"constant", constant},
                                 {"reflect", reflect},
                                 {"replicate", edge},
                                 {"circular", wrap},
                                 {"edge", edge},
                                 {"wrap", wrap},
                                 {"symmetric", symmetric},
                                 {"maximum", maximum},
                                 {"minimum", minimum},
                                 {"mean", mean},
                                 {"median", median},
                                 {"linear_ramp", linear_ramp},
                                 {"empty", empty}});
  constexpr auto window = "window_length, periodic=True, *, dtype='float32', device=None";
  publish(Section::fft, "hann_window", window, hann_window, "One period of a cosine, from 0 up to 1 and back.");
  publish(Section::fft, "hamming_window", window, hamming_window,
          "One period of a cosine, from 0.08 up to 1 and back.");
  publish(Section::fft, "stft", "input, n_fft", stft,
          "The transforms of frames: from (..., time) to (..., frequencies, frames).");
  publish(Section::fft, "istft", "input, n_fft", istft, "The signal whose `stft` is nearest to the input.");
}

}  // namespace brim::fft
