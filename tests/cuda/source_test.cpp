// Every instruction of the engine, as source for NVRTC.

#include <brim/ops/program.h>

#include "on_gpu.h"

namespace brim::testing {
namespace {

using detail::Array;
using detail::Opcode;
using detail::Program;
using detail::Term;

using Compiles = OnStandIn;

/// Loads its kernel, and computes nothing. Outputs that the program reduces have the sizes `reduced`.
void load_kernel(const Program& program, DType dtype, const Ints& sizes, const Ints& reduced = {}) {
  const Array input = detail::dense_array("test", dtype, "cuda", sizes);
  std::vector<Array> outputs;
  for (const detail::Result& result : program.results()) {
    outputs.push_back(
        detail::dense_array("test", program.code()[result.value].dtype, "cuda", result.reduction ? reduced : sizes));
  }
  detail::Arrays::List arrays;
  for (const Array& output : outputs) arrays.push_back(&output);
  const StandInOption dry("dry");
  detail::run_program(program, detail::Arrays::List{&input}, arrays);
}

TEST_F(Compiles, EveryCast) {
  Program program;
  const Term x = program.load(0, float32);
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) x.cast(from).cast(to);
    program.store(x.cast(from));
  }
  load_kernel(program, float32, {3, 4});
  EXPECT_EQ(StandIn::get()->compile_new_kernels(), 1);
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
    load_kernel(program, dtype, {7});
    EXPECT_EQ(StandIn::get()->compile_new_kernels(), 1);
  }
}

TEST_F(Compiles, Reductions) {
  for (const DType dtype : {bool_, float32, complex128}) {
    Program program;
    program.reduce(Opcode::add, program.load(0, dtype));
    program.reduce(Opcode::maximum, program.load(0, dtype));
    load_kernel(program, dtype, {5, 6, 7}, {1, 6, 1});
    EXPECT_EQ(StandIn::get()->compile_new_kernels(), 1);
  }
}

TEST_F(Compiles, OneEagerKernelForAllSizesAndConstants) {
  const auto mean_of = [](int64_t count) {
    Program program;
    const Term x = program.load(0, float32);
    program.reduce(Opcode::add, x * x.constant(1.0 / static_cast<double>(count)));
    load_kernel(program, float32, {3, count}, {3, 1});
  };
  mean_of(5);
  EXPECT_EQ(calls_of("cuModuleLoadData", [&] { mean_of(500); }), 0);
}

}  // namespace
}  // namespace brim::testing
