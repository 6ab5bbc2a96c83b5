#pragma once

#include "brim/framework/tensor.h"
#include "brim/ops/pad.h"

// NumPy's Fourier transforms, for any length, in n log n. Half types and integers count as float32.
namespace brim::fft {

/// The direction that divides by the length. With `ortho` both divide by its root.
enum class Norm : uint8_t { backward, ortho, forward };

// `n` first cuts the axis to that length, or fills it up with zeros.

Tensor fft(const Tensor& x, const std::optional<Dim>& n = {}, int64_t axis = -1, Norm norm = Norm::backward);
Tensor ifft(const Tensor& x, const std::optional<Dim>& n = {}, int64_t axis = -1, Norm norm = Norm::backward);
/// Of real numbers: the first n / 2 + 1 terms, of which the others are conjugates.
Tensor rfft(const Tensor& x, const std::optional<Dim>& n = {}, int64_t axis = -1, Norm norm = Norm::backward);
/// `n` is the length of the result, by default even.
Tensor irfft(const Tensor& x, const std::optional<Dim>& n = {}, int64_t axis = -1, Norm norm = Norm::backward);

// Over several axes: by default the last `s.size()`, or all. The real transform is along the last one listed.

using Lengths = std::optional<Shape>;
using AxisList = std::optional<Ints>;

Tensor fftn(const Tensor& x, const Lengths& s = {}, const AxisList& axes = {}, Norm norm = Norm::backward);
Tensor ifftn(const Tensor& x, const Lengths& s = {}, const AxisList& axes = {}, Norm norm = Norm::backward);
Tensor rfftn(const Tensor& x, const Lengths& s = {}, const AxisList& axes = {}, Norm norm = Norm::backward);
Tensor irfftn(const Tensor& x, const Lengths& s = {}, const AxisList& axes = {}, Norm norm = Norm::backward);

Tensor fft2(const Tensor& x, const Lengths& s = {}, const Ints& axes = {-2, -1}, Norm norm = Norm::backward);
Tensor ifft2(const Tensor& x, const Lengths& s = {}, const Ints& axes = {-2, -1}, Norm norm = Norm::backward);
Tensor rfft2(const Tensor& x, const Lengths& s = {}, const Ints& axes = {-2, -1}, Norm norm = Norm::backward);
Tensor irfft2(const Tensor& x, const Lengths& s = {}, const Ints& axes = {-2, -1}, Norm norm = Norm::backward);

/// The frequency of each term, for samples that are `d` apart.
Tensor fftfreq(const Dim& n, double d = 1, DType dtype = float32, Device device = {});
Tensor rfftfreq(const Dim& n, double d = 1, DType dtype = float32, Device device = {});
/// Moves the frequency 0 to the middle.
Tensor fftshift(const Tensor& x, const Axes& axes = {});
Tensor ifftshift(const Tensor& x, const Axes& axes = {});

// PyTorch's short-time transforms.

/// A `periodic` one is the first `length` points of a window that is longer by one.
Tensor hann_window(const Dim& length, bool periodic = true, DType dtype = float32, Device device = {});
Tensor hamming_window(const Dim& length, bool periodic = true, DType dtype = float32, Device device = {});

struct StftOptions {
  /// By default `n_fft / 4`.
  std::optional<int64_t> hop_length = {};
  /// By default that of the window, or `n_fft`. A shorter window stands in the middle of its frame.
  std::optional<int64_t> win_length = {};
  /// By default ones.
  Tensor window = {};
  /// Pads the signal by half a frame at each end.
  bool center = true;
  PadMode pad_mode = PadMode::reflect;
  bool normalized = false;
  /// By default true for a real signal.
  std::optional<bool> onesided = {};
  /// Otherwise the two parts stand along one more axis.
  bool return_complex = true;
};

/// From (..., time) to (..., frequencies, frames).
Tensor stft(const Tensor& x, int64_t n_fft, const StftOptions& options = {});

struct IstftOptions {
  std::optional<int64_t> hop_length = {};
  std::optional<int64_t> win_length = {};
  Tensor window = {};
  bool center = true;
  bool normalized = false;
  /// By default true unless there are `n_fft` frequencies.
  std::optional<bool> onesided = {};
  /// Of the result.
  std::optional<Dim> length = {};
  bool return_complex = false;
};

/// The signal whose `stft` is nearest to `spectrum`.
Tensor istft(const Tensor& spectrum, int64_t n_fft, const IstftOptions& options = {});

}  // namespace brim::fft
