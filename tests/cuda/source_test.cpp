// What can be checked with no GPU.

#include <brim/ops/cuda/engine.h>

#include "host_gpu.h"
#include "on_gpu.h"

namespace brim::testing {
namespace {

using detail::Array;
using detail::Opcode;
using detail::Program;
using detail::Term;

Array on_gpu(DType dtype, const Ints& sizes) { return detail::dense_array("test", dtype, "cuda", sizes); }

/// Outputs that the program reduces have the sizes `reduced`.
std::string source_of(const Program& program, const Array& input, const Ints& reduced) {
  std::vector<Array> outputs;
  for (const detail::Result& result : program.results()) {
    outputs.push_back(on_gpu(program.code()[result.value].dtype, result.reduction ? reduced : input.sizes));
  }
  detail::Arrays::List arrays;
  for (const Array& output : outputs) arrays.push_back(&output);
  const auto launch = [&] { detail::cuda::run_program(program, detail::Arrays::List{&input}, arrays); };
  return HostGpu::instance().kernels_of(launch).at(0);
}

TEST_F(Compiles, EveryCast) {
  Program program;
  const Term x = program.load(0, float32);
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) x.cast(from).cast(to);
    program.store(x.cast(from));
  }
  expect_compiles({source_of(program, on_gpu(float32, {3, 4}), {})});
}

TEST_F(Compiles, EveryInstruction) {
  using enum Opcode;
  for (const DType dtype : {int8, uint64, float32, float64, complex64}) {
    SCOPED_TRACE(to_string(dtype));
    std::vector<Opcode> unary{negative, abs, sign, conj};
    std::vector<Opcode> binary{add, subtract, multiply, power, maximum, minimum, equal, not_equal, less, less_equal};
    const auto extend = [](std::vector<Opcode>& list, std::initializer_list<Opcode> more) {
      list.insert(list.end(), more);
    };
    if (is_inexact(dtype)) extend(unary, {sqrt, exp, log, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh});
    if (is_floating(dtype)) extend(unary, {expm1, log1p, erf});
    is_complex(dtype) ? extend(unary, {imag}) : extend(unary, {floor, ceil, round, trunc});
    is_inexact(dtype) ? extend(binary, {divide}) : extend(binary, {bit_and, bit_or, bit_xor});
    if (!is_complex(dtype)) extend(binary, {floor_divide, remainder});
    if (is_floating(dtype)) extend(binary, {atan2});

    Program program;
    const Term x = program.load(0, dtype);
    Term value = x.cast(bool_).select(x, x.constant(2));
    for (const Opcode opcode : unary) value = value.with(opcode).cast(dtype);
    for (const Opcode opcode : binary) value = value.with(opcode, x).cast(dtype);
    program.store(value);
    expect_compiles({source_of(program, on_gpu(dtype, {7}), {})});
  }
}

TEST_F(Compiles, Reductions) {
  for (const DType dtype : {bool_, float32, complex128}) {
    Program program;
    program.reduce(Opcode::add, program.load(0, dtype));
    program.reduce(Opcode::maximum, program.load(0, dtype));
    expect_compiles({source_of(program, on_gpu(dtype, {5, 6, 7}), {1, 6, 1})});
  }
}

TEST_F(Compiles, OneEagerKernelForAllSizesAndConstants) {
  const auto mean_of = [](int64_t count) {
    Program program;
    const Term x = program.load(0, float32);
    program.reduce(Opcode::add, x * x.constant(1.0 / static_cast<double>(count)));
    return source_of(program, on_gpu(float32, {3, count}), {3, 1});
  };
  EXPECT_EQ(mean_of(5), mean_of(500));
}

TEST(WithoutGpu, AskingForOneIsAnError) {
  if (cuda::is_available()) GTEST_SKIP() << "there is a GPU";
  EXPECT_TRUE(fails_with("device cuda is not available", [] { ones({2}).to("cuda"); }));
  EXPECT_TRUE(fails_with("device cuda is not available", [] { zeros({0}, float32, "cuda"); }));
  EXPECT_TRUE(fails_with("device cuda is not available", [] { rand({2}, float32, "cuda"); }));
}

}  // namespace
}  // namespace brim::testing
