// Fourier transforms and windows. A signal's last axis holds the real part, and maybe the imaginary one.

#include "brim/onnx/operators/support.h"
#include "brim/ops/fft.h"

namespace brim::detail::onnx {
namespace {

constexpr double tau = 2 * 3.14159265358979323846;

Tensor transform(const Tensor& x, const std::optional<Dim>& length, int axis, bool is_inverse, bool is_onesided) {
  const bool is_real = x.size(-1) == 1;
  const Tensor wide = widened(x);
  const Tensor signal = is_real ? at(wide, -1, 0) : at(wide, -1, 0) + at(wide, -1, 1) * std::complex<double>(0, 1);
  if (is_inverse && is_onesided) return expand_dims(fft::irfft(signal, length, axis), -1).astype(x.dtype());
  Tensor spectrum = (is_inverse               ? fft::ifft
                     : is_onesided && is_real ? fft::rfft
                                              : fft::fft)(signal, length, axis, fft::Norm::backward);
  if (is_onesided && !is_real) spectrum = slice(spectrum, axis, 0, spectrum.size(axis) / 2 + 1);
  return stack({real(spectrum), imag(spectrum)}, -1).astype(x.dtype());
}

Tensor discrete_transform(const Call& c) {
  const int axis = axis_in(c.has(2) ? int64_t{c.size(2)} : c.integer("axis", c.node.opset < 20 ? 1 : -2), c[0].ndim());
  const std::optional<Dim> length = c.has(1) ? std::optional(c.size(1)) : std::nullopt;
  // ONNX's own cases ask for terms that cancel to 1e-7.
  return transform(c[0].astype(float64), length, axis, c.flag("inverse"), c.flag("onesided")).astype(c[0].dtype());
}

Tensor short_time_transform(const Call& c) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Tensor signal = c[0].ndim() == 2 ? expand_dims(c[0], -1) : c[0];
  const Dim length = c.has(3) ? c.size(3) : c.has(2) ? c[2].numel() : signal.size(1);
  const Tensor frames =
      take(signal, expand_dims(arange(0, signal.size(1) - length + 1, c.size(1)), 1) + arange(length), 1);
  return transform(c.has(2) ? frames * expand_dims(c[2], 1) : frames, {}, 2, false, c.flag("onesided", true));
}

/// In float32, as ONNX's bodies have it.
Tensor cosine_window(const Call& c, double first, double second, double third) {
  const Dim size = c.size(0);
  const Tensor angles =
      arange(size, float32) * (scalar_tensor(tau, float32) / (c.flag("periodic", true) ? size : size - 1));
  return (first - second * cos(angles) + third * cos(angles * 2)).astype(c.dtype("output_datatype", float32));
}

Tensor mel_weights(const Call& c) {
  const auto mel = [&](size_t i) { return 2595 * log10(1 + real_number(c[i]) / 700); };
  const Tensor mels = mel(3) + arange(c.size(0) + 2, float64) * ((mel(4) - mel(3)) / (c.size(0) + 2));
  const Tensor edges = floor((c.size(1) + 1) * (700 * (power(10.0, mels / 2595) - 1)) / c.size(2));
  const Tensor low = slice(edges, 0, 0, -2);
  const Tensor peak = slice(edges, 0, 1, -1);
  const Tensor high = slice(edges, 0, 2);
  const Tensor bins = expand_dims(arange(c.size(1) / 2 + 1, float64), 1);
  const Tensor slopes = where(bins < peak, (bins - low) / (peak - low), (high - bins) / (high - peak));
  return where(bins == peak, 1, where((bins > low) & (bins < high), slopes, 0))
      .astype(c.dtype("output_datatype", float32));
}

}  // namespace

BRIM_AT_STARTUP {
  imports("DFT", "tSS", "axis inverse onesided", discrete_transform);
  imports("STFT", "tsSS", "onesided", short_time_transform);
  imports("HannWindow", "s", "output_datatype periodic", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); });
  imports("BlackmanWindow", "s", "output_datatype periodic",
          [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); });
  imports("HammingWindow", "s", "output_datatype periodic alpha beta", [](const Call& c) {
    const double alpha = c.node.opset < 29 ? 25.0 / 46 : 0.54;
    return cosine_window(c, c.number("alpha", alpha), c.number("beta", 1 - alpha), 0);
  });
  imports("MelWeightMatrix", "sssss", "output_datatype", mel_weights);
}

}  // namespace brim::detail::onnx
