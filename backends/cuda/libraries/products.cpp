// Brings the operands of matrix products and convolutions into the forms that the libraries take.

#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/libraries/libraries.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/ops/engine/loop_nest.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

/// An operand as one evenly spaced batch of matrices. It is read where it lies if it can be, and copied if not.
class Operand {
 public:
  Operand(Array array, const Ints& batch_sizes) {
    Ints sizes = batch_sizes;
    sizes.append(array.sizes.end() - 2, array.sizes.end());
    array.strides = broadcast_strides(array, sizes);
    array.sizes = sizes;
    if (!describe(array)) describe(*copy_.emplace(array, array.dtype, axis_range(0, array.rank())));
  }

  const Matrices& operator*() const { return matrices_; }

 private:
  bool describe(const Array& array) {
    const int rank = array.rank();
    const LoopNest batch = coalesce({array.sizes, {array.strides}}, axis_range(0, rank - 2), 1);
    const int64_t rows = array.sizes[rank - 2];
    const int64_t columns = array.sizes[rank - 1];
    if (batch.sizes.size() > 1 || batch.strides[0][0] < 0) return false;
    for (const bool is_transposed : {false, true}) {
      const int inner = rank - (is_transposed ? 2 : 1);
      const int outer = rank - (is_transposed ? 1 : 2);
      const int64_t leading = array.sizes[outer] == 1 ? array.sizes[inner] : array.strides[outer];
      if ((array.sizes[inner] > 1 && array.strides[inner] != 1) || leading < array.sizes[inner]) continue;
      matrices_ = {array.data, rows, columns, leading, batch.strides[0][0], is_transposed};
      return true;
    }
    return false;
  }

  std::optional<StagedInput> copy_;
  Matrices matrices_{};
};

Array with_axis(Array array, int position) {
  array.sizes.insert_at(position, 1);
  array.strides.insert_at(position, 0);
  return array;
}

void multiply_with_engine(const Array& a, const Array& b, const Array& product) {
  Program program;
  const Term left = program.load(0, a.dtype).cast(float32);
  program.reduce(Opcode::add, left * program.load(1, b.dtype).cast(float32));
  const Array rows = with_axis(a, a.rank());
  const Array columns = with_axis(b, b.rank() - 2);
  const Array sums = with_axis(product, product.rank() - 1);
  run_program(program, Arrays::List{&rows, &columns}, Arrays::List{&sums});
}

void add_bias(Array bias, const Array& output) {
  while (bias.rank() < output.rank() - 1) bias = with_axis(bias, 1);
  Program program;
  const Term sum = program.load(0, bias.dtype).cast(float32);
  program.store((sum + program.load(1, bias.dtype).cast(float32)).cast(bias.dtype));
  run_program(program, Arrays::List{&output, &bias}, Arrays::List{&output});
}

bool convolve_with_library(ConvolutionProblem problem, Arrays inputs, const Array& result) {
  void* stream = gpu().library_stream();
  const Ints order = channels_last_order(result.rank());
  const StagedInput first(inputs[0], result.dtype, order);
  const StagedInput second(inputs[1], result.dtype, order);
  const StagedOutput staged(result, result.dtype, order);
  const auto [image, weight, output] = problem.parts(Arrays::List{&*first, &*second}, *staged);
  std::array parts{*image, *weight, *output};
  if (problem.window.size() == 1) {
    problem.window.insert_at(0, {});
    for (Array& part : parts) part = with_axis(part, 2);
  }
  if (!convolve_with_cudnn(stream, problem, parts)) return false;
  if (inputs.size() == 3) add_bias(inputs[2], *staged);
  staged.commit();
  return true;
}

void convolve(const ConvolutionProblem& problem, Arrays inputs, const Array& result) {
  const bool suits_library =
      result.dtype != float64 && result.count() > 0 && inputs[0].count() > 0 && inputs[1].count() > 0;
  if (suits_library && convolve_with_library(problem, inputs, result)) return;
  cuda::convolve_directly(problem, inputs, result);
}

Kernel prepare_matmul(const Array& /*a*/, const Array& /*b*/, const Array& /*product*/) {
  return [](Arrays inputs, Arrays outputs) { multiply(inputs[0], inputs[1], outputs[0], nullptr); };
}

Kernel prepare_convolution(std::string_view /*op*/, const ConvolutionProblem& problem, Arrays /*inputs*/,
                           const Array& /*result*/) {
  return [problem](Arrays inputs, Arrays outputs) { convolve(problem, inputs, outputs[0]); };
}

}  // namespace

void multiply(const Array& a, const Array& b, const Array& product, const Array* bias) {
  if (a.count() == 0 || b.count() == 0) return fill_array(product, 0);
  void* stream = gpu().library_stream();
  const Ints batch_sizes(product.sizes.begin(), product.sizes.end() - 2);
  const StagedOutput staged(product, product.dtype, axis_range(0, product.rank()));
  const auto with_library = [&](const std::byte* row) {
    return multiply_with_cublas(stream, product.dtype, element_count("matmul", batch_sizes), *Operand(a, batch_sizes),
                                *Operand(b, batch_sizes), *Operand(*staged, batch_sizes), row);
  };
  const bool fuses = bias != nullptr && bias->strides[0] == 1 && alignment_of(bias->data) == vector_bytes;
  if (!fuses || !with_library(bias->data)) {
    if (!with_library(nullptr)) multiply_with_engine(a, b, *staged);
    if (bias != nullptr) add_bias(*bias, *staged);
  }
  staged.commit();
}

BRIM_AT_STARTUP {
  kernels::matmul.set(device(), prepare_matmul);
  kernels::convolution.set(device(), prepare_convolution);
}

}  // namespace brim::detail::cuda
