#pragma once

#include "brim/framework/backend.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/pad/padded_axis.h"
#include "brim/ops/program.h"

namespace brim::detail {

/// One kernel, as each back end has it.
template <class Signature>
class KernelTable {
 public:
  constexpr explicit KernelTable(const char* name) : name_(name) {}

  void set(Device device, Signature* kernel) { kernels_[device.index()] = kernel; }
  bool has(Device device) const { return kernels_[device.index()] != nullptr; }
  /// Throws if that back end has none.
  Signature* operator[](Device device) const {
    if (!has(device)) fail_for_kernel(name_, device);
    return kernels_[device.index()];
  }

 private:
  const char* name_;
  std::array<Signature*, Device::max_count> kernels_{};
};

/// The axis that indices point into.
struct IndexedAxis {
  std::string_view op;
  int axis;
  bool allows_negative = true;
  const char* noun = "index";  // for messages
};

inline constexpr int max_matmul_axes = 12;

/// The real ones go between n real numbers and the first n / 2 + 1 terms of their spectrum.
enum class FourierKind : uint8_t { forward, inverse, real_forward, real_inverse };

/// `ops/linalg/factorizations.cpp` has the inputs and outputs of each.
enum class Factorization : uint8_t { solve, slogdet, cholesky, qr, svd, eigh };

}  // namespace brim::detail

// All that a back end may compute. It needs `run_program`, which most operators end in. Without one that is marked
// optional an operator takes another way, and without any other it is an error on that device.
// Arguments may have any strides. One that returns a `Kernel` sets it up for those layouts, which have no data yet.
namespace brim::detail::kernels {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define BRIM_KERNEL(name, ...) inline constinit KernelTable<__VA_ARGS__> name(#name)

/// A 0-d input may be on the CPU.
BRIM_KERNEL(run_program, void(const Program& program, Arrays inputs, Arrays outputs));
/// Optional.
BRIM_KERNEL(prepare_program, Kernel(const Program& program, Arrays inputs, Arrays outputs));

// Their outputs are dense and row-major.
BRIM_KERNEL(arange, void(int64_t start, int64_t step, const Array& output));
/// `state` holds the seed and the draw. Block i is Philox at the counter (skip + i, draw): four floats or two doubles.
BRIM_KERNEL(uniform, void(const Array& state, int64_t skip, const Array& output));

// A device that queues its work may skip an index that is out of range, and report it at the next wait.
BRIM_KERNEL(take_along_axis, void(const IndexedAxis& along, const Array& x, const Array& indices, const Array& output));
/// Each element adds its updates in the order in which they are listed.
BRIM_KERNEL(scatter_add, void(const IndexedAxis& along, const Array& x, const Array& indices, const Array& updates,
                              const Array& output));
BRIM_KERNEL(last_writers, void(const Array& positions, const Array& output));

/// Adds in the output's dtype, in a fixed order.
BRIM_KERNEL(cumsum, void(const Array& input, int axis, const Array& output));
BRIM_KERNEL(cumprod, void(const Array& input, int axis, const Array& output));
/// Optional. Ascending, with NaN last.
BRIM_KERNEL(sort, void(const Array& input, const Array& output, int axis));
/// Whether each box stays, if it gives way to any earlier one of its group that stays and overlaps it by more than
/// `threshold`.
BRIM_KERNEL(suppress_boxes, void(const Array& boxes, double threshold, const Array& stays));
/// The sums along `axis`, times `scale`. Nothing is empty.
BRIM_KERNEL(fft, void(FourierKind kind, const Array& input, const Array& output, int axis, double scale));
/// For each matrix of a batch, in double precision.
BRIM_KERNEL(factorize, void(Factorization kind, Arrays inputs, Arrays outputs));
/// The one or two middle elements of each line.
BRIM_KERNEL(middle, void(const Array& input, const Array& output, int axis));
/// `k` is the size of the output along `axis`, and at least 1.
BRIM_KERNEL(topk_indices, void(const Array& input, const Array& output, int axis, bool largest));

/// Optional. For float32 and the half types, and 2 to `max_matmul_axes` axes. The batch axes broadcast.
BRIM_KERNEL(matmul, Kernel(const Array& a, const Array& b, const Array& product));
BRIM_KERNEL(convolution,
            Kernel(std::string_view op, const ConvolutionProblem& problem, Arrays inputs, const Array& result));
/// Optional. Whether the next two take that dtype, with keys and values of up to that size.
BRIM_KERNEL(can_attend, bool(DType dtype, int64_t size, bool has_dropout));
/// From a query, a key, a value, and perhaps a mask and a draw, none of them empty. Keys and values that have fewer
/// heads than the output are shared among neighbouring ones.
BRIM_KERNEL(attention, void(Arrays inputs, const Array& output, const AttentionKind& kind));
/// For the first three of those inputs, which here all have the result's leading axes. In a half type, the key and the
/// value may both have fewer heads.
BRIM_KERNEL(attention_gradient, void(const Array& grad, Arrays inputs, Arrays outputs, const AttentionKind& kind));
/// Optional. In float32, and with nothing empty. `ops/linalg/quantized.h` has the inputs that follow `x`.
BRIM_KERNEL(quantized_matmul, void(Arrays inputs, const Array& output));
/// Optional. The same for `ops/linalg/blockwise.h`, in 4 or 8 bits and blocks of a multiple of 16 bytes.
BRIM_KERNEL(blockwise_matmul, void(Arrays inputs, const Array& output, int64_t bits));

/// The greatest element of each window, and its row-major position among the spatial axes. No window may be empty.
BRIM_KERNEL(max_pool, void(const Array& input, const Window& window, const Array& values, const Array& positions));
/// Adds each element of `grad` to `result` at its position, if that lies in its window. The rest is zero.
BRIM_KERNEL(max_pool_gradient,
            void(const Array& grad, const Array& positions, const Window& window, const Array& result));
/// Applies a linear map along every axis at once. Each sum has a fixed order, and starts from `zero`: only -0.0 leaves
/// the sign of every first term alone. Halves add up in float32. Integers wrap around, and need whole weights.
BRIM_KERNEL(resample, Kernel(AxisMaps maps, double zero));

/// The modes that copy, into an output that is not empty. `constants` are none for zero, one, a pair, or a pair per
/// axis.
BRIM_KERNEL(pad, Kernel(const Array& input, const Array& output, std::span<const PaddedAxis> axes,
                        std::span<const Scalar> constants));
/// Optional. Pads at once and returns true, if setting up a kernel would take longer than that.
BRIM_KERNEL(pad_if_small, bool(const Array& input, const Array& output, std::span<const PaddedAxis> axes));
/// Optional. Each element adds up its copies in a fixed order, and in at least float32. Empty if it declines.
BRIM_KERNEL(pad_gradient, Kernel(const Array& grad, const Array& result, std::span<const PaddedAxis> axes));
/// Optional. Pads `x` with zeros into `y`, and reduces it into each of `results`, reading it once. False if it
/// declines.
BRIM_KERNEL(pad_and_reduce,
            bool(const Array& x, const Array& y, const Ints& widths, Opcode combine, std::span<const Array> results));

#undef BRIM_KERNEL

}  // namespace brim::detail::kernels
