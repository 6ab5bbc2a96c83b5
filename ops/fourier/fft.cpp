#include "brim/ops/fft.h"

#include <cmath>

#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/arrange.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/index.h"
#include "brim/ops/kernels.h"
#include "brim/ops/named_after.h"
#include "brim/ops/shape.h"

namespace brim::fft {
namespace {

using namespace detail;
using enum FourierKind;

enum class Divisor : uint8_t { none, root, length };

constexpr std::array<std::string_view, 4> kind_names{"forward", "inverse", "real_forward", "real_inverse"};
constexpr std::array<std::string_view, 3> divisor_names{"none", "root", "length"};

DType complex_dtype(DType dtype) { return real_dtype(dtype) == float64 ? complex128 : complex64; }

struct Fourier {
  static constexpr std::string_view name = "fft";
  static constexpr Traits traits{};
  int64_t axis = -1;
  FourierKind kind = forward;
  Divisor divisor = Divisor::none;
  /// Of the real signal or the whole spectrum.
  Dim length = 1;

  Attributes attributes() {
    return {{"axis", &axis},
            {"kind", Choice(&kind, kind_names)},
            {"divisor", Choice(&divisor, divisor_names)},
            {"length", &length}};
  }
  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check<TypeError>(kind == real_forward ? is_floating(x.dtype) : is_complex(x.dtype),
                     "fft: the input must be {}, and is {}", kind == real_forward ? "real" : "complex", x.dtype);
    const int64_t whole = length.hint();
    check(whole > 0 || whole == any_size, "fft: the length must be at least 1, and is {}", whole);
    const int64_t half = whole == any_size ? any_size : whole / 2 + 1;
    Ints sizes = x.sizes;
    int64_t& size = sizes[normalize_axis(name, axis, x.rank())];
    check(sizes_agree(size, kind == real_inverse ? half : whole), "fft: {} terms do not fit a length of {}", size,
          whole);
    size = kind == real_forward ? half : whole;
    return {dense_like(name, x, kind == real_inverse ? real_dtype(x.dtype) : complex_dtype(x.dtype), sizes)};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const { return through_cpu(*this, inputs); }
  void run(Arrays inputs, Arrays outputs) const {
    if (outputs[0].count() == 0) return;
    const auto count = static_cast<double>(length.hint());
    const double scale = divisor == Divisor::none ? 1 : divisor == Divisor::root ? 1 / std::sqrt(count) : 1 / count;
    kernels::fft[outputs[0].device](kind, inputs[0], outputs[0], normalize_axis(name, axis, inputs[0].rank()), scale);
  }
  /// The transform in the other direction.
  Tensors gradient(const Backward& b) const {
    constexpr std::array opposites{inverse, forward, real_inverse, real_forward};
    const Fourier back{axis, opposites[static_cast<size_t>(kind)], divisor, length};
    const Tensor& grad = b.grad();
    if (kind == forward || kind == inverse) return {call(back, {grad})};
    // Each term of a half spectrum also stands for its mirror image, unless that is itself.
    Shape line(grad.ndim() - normalize_axis(name, axis, grad.ndim()), 1);
    line[0] = length / 2 + 1;
    const Tensor is_single = reshape(arange(line[0], int64, grad.device()) * 2 % length == 0, line);
    const Tensor copies = where(is_single, 1.0, 2.0);
    return {kind == real_forward ? call(back, {grad / copies}) : call(back, {grad}) * copies};
  }
};

/// The forward transform as ONNX has it: the parts of each number stand along the last axis.
struct FourierOfPairs {
  static constexpr std::string_view name = "fft_of_pairs";
  static constexpr Traits traits{};

  static Outputs infer(Arrays inputs) {
    const Array& x = inputs[0];
    check(is_floating(x.dtype) && x.rank() >= 2 && sizes_agree(x.sizes.back(), 2) && x.sizes[x.rank() - 2] != 0,
          "fft_of_pairs: the input must be floating and (..., length, 2), and is {}", x);
    return {dense_array(name, x.dtype, x.device, x.sizes)};
  }
  static std::optional<Tensors> expand(std::span<const Tensor> inputs) {
    const Tensor& x = inputs[0];
    const Tensor spectrum = fft(index(x, {ellipsis, 0}) + index(x, {ellipsis, 1}) * std::complex(0.0, 1.0));
    return Tensors{stack({real(spectrum), imag(spectrum)}, -1).astype(x.dtype())};
  }
  /// Swapping the parts on both sides turns the direction.
  static Tensors gradient(const Backward& b) { return {flip(call(FourierOfPairs{}, {flip(b.grad(), -1)}), -1)}; }
};

Tensor with_length(const Tensor& x, int axis, const Dim& length) {
  const Tensor kept = slice(x, axis, 0, length);
  const Dim missing = length - kept.size(axis);
  return !missing.is_symbolic() && missing == 0 ? kept : pad(kept, PadWidths::by_axis({{axis, {Dim(0), missing}}}));
}

Tensor transform(FourierKind kind, const Tensor& x, const std::optional<Dim>& n, int64_t given_axis, Norm norm) {
  const TracerScope scope(x);
  return named_after(std::array{"fft", "ifft", "rfft", "irfft"}[static_cast<size_t>(kind)], [&] {
    const int axis = normalize_axis("fft", given_axis, x.ndim());
    const Dim length = n ? *n : kind == real_inverse ? 2 * (x.size(axis) - 1) : x.size(axis);
    check(length.hint() > 0 || length.hint() == any_size, "fft: the length must be at least 1, and is {}",
          length.hint());
    const Tensor terms = n ? with_length(x, axis, kind == real_inverse ? length / 2 + 1 : length) : x;
    const DType dtype =
        kind != real_forward ? complex_dtype(x.dtype()) : compute_dtype(promote_weak(x.dtype(), float32));
    const bool divides = (norm == Norm::backward) == (kind == inverse || kind == real_inverse);
    const Divisor divisor = norm == Norm::ortho ? Divisor::root : divides ? Divisor::length : Divisor::none;
    return call(Fourier{axis, kind, divisor, length}, {terms.astype(dtype)});
  });
}

Tensor transform_axes(FourierKind kind, Tensor x, const Lengths& s, const AxisList& given, Norm norm) {
  const int count = s ? static_cast<int>(s->size()) : x.ndim();
  const Ints axes = normalize_axes("fftn", given.value_or(axis_range(-count, 0)), x.ndim());
  check(!axes.empty() && (!s || s->size() == axes.size()),
        "fftn: it needs an axis, and with `s` a length for each of {}", axes);
  const auto along = [&](size_t i, FourierKind own) {
    const bool is_given = s && (*s)[i].hint() != -1;
    x = transform(own, x, is_given ? std::optional((*s)[i]) : std::nullopt, axes[i], norm);
  };
  const size_t last = axes.size() - 1;
  if (kind != real_inverse) along(last, kind);
  for (size_t i = 0; i < last; ++i) along(i, kind == forward || kind == real_forward ? forward : inverse);
  if (kind == real_inverse) along(last, kind);
  return x;
}

Tensor shifted(Tensor x, const Axes& axes, int direction) {
  for (const int64_t axis : axes.resolve("fftshift", x.ndim())) x = roll(x, x.size(axis) / 2 * direction, axis);
  return x;
}

}  // namespace

Tensor fft(const Tensor& x, const std::optional<Dim>& n, int64_t axis, Norm norm) {
  return transform(forward, x, n, axis, norm);
}
Tensor ifft(const Tensor& x, const std::optional<Dim>& n, int64_t axis, Norm norm) {
  return transform(inverse, x, n, axis, norm);
}
Tensor rfft(const Tensor& x, const std::optional<Dim>& n, int64_t axis, Norm norm) {
  return transform(real_forward, x, n, axis, norm);
}
Tensor irfft(const Tensor& x, const std::optional<Dim>& n, int64_t axis, Norm norm) {
  return transform(real_inverse, x, n, axis, norm);
}

Tensor fftn(const Tensor& x, const Lengths& s, const AxisList& axes, Norm norm) {
  return transform_axes(forward, x, s, axes, norm);
}
Tensor ifftn(const Tensor& x, const Lengths& s, const AxisList& axes, Norm norm) {
  return transform_axes(inverse, x, s, axes, norm);
}
Tensor rfftn(const Tensor& x, const Lengths& s, const AxisList& axes, Norm norm) {
  return transform_axes(real_forward, x, s, axes, norm);
}
Tensor irfftn(const Tensor& x, const Lengths& s, const AxisList& axes, Norm norm) {
  return transform_axes(real_inverse, x, s, axes, norm);
}

Tensor fft2(const Tensor& x, const Lengths& s, const Ints& axes, Norm norm) { return fftn(x, s, axes, norm); }
Tensor ifft2(const Tensor& x, const Lengths& s, const Ints& axes, Norm norm) { return ifftn(x, s, axes, norm); }
Tensor rfft2(const Tensor& x, const Lengths& s, const Ints& axes, Norm norm) { return rfftn(x, s, axes, norm); }
Tensor irfft2(const Tensor& x, const Lengths& s, const Ints& axes, Norm norm) { return irfftn(x, s, axes, norm); }

Tensor fftfreq(const Dim& n, double d, DType dtype, Device device) {
  return (((arange(n, int64, device) + n / 2) % n - n / 2).astype(float64) / n / d).astype(dtype);
}

Tensor rfftfreq(const Dim& n, double d, DType dtype, Device device) {
  return (arange(n / 2 + 1, float64, device) / n / d).astype(dtype);
}

Tensor fftshift(const Tensor& x, const Axes& axes) { return shifted(x, axes, 1); }
Tensor ifftshift(const Tensor& x, const Axes& axes) { return shifted(x, axes, -1); }

BRIM_AT_STARTUP {
  register_ops<Fourier, FourierOfPairs>();
  publish_spellings("norm", {{"backward", Norm::backward}, {"ortho", Norm::ortho}, {"forward", Norm::forward}});
  constexpr std::array names{"fft", "ifft", "rfft", "irfft"};
  constexpr std::array docs{"The Fourier transform", "The inverse Fourier transform",
                            "The first half of the Fourier transform of real numbers",
                            "The real numbers whose Fourier transform starts with these terms"};
  for (size_t i = 0; i < names.size(); ++i) {
    publish(Section::fft, names[i], "a, n=None, axis=-1, norm=None", std::array{fft, ifft, rfft, irfft}[i],
            text("{}, along one axis.", docs[i]));
    publish(Section::fft, text("{}2", names[i]), "a, s=None, axes=(-2, -1), norm=None",
            std::array{fft2, ifft2, rfft2, irfft2}[i], text("{}, over two axes.", docs[i]));
    publish(Section::fft, text("{}n", names[i]), "a, s=None, axes=None, norm=None",
            std::array{fftn, ifftn, rfftn, irfftn}[i], text("{}, over several axes.", docs[i]));
  }
  constexpr auto spacing = "n, d=1.0, *, dtype='float32', device=None";
  publish(Section::fft, "fftfreq", spacing, fftfreq, "The frequency of each term of `fft`.");
  publish(Section::fft, "rfftfreq", spacing, rfftfreq, "The frequency of each term of `rfft`.");
  publish(Section::fft, "fftshift", "x, axes=None", fftshift, "Moves the frequency 0 to the middle.");
  publish(Section::fft, "ifftshift", "x, axes=None", ifftshift, "Undoes `fftshift`.");
}

}  // namespace brim::fft
