#include "brim/ops/cuda/source.h"

#include "brim/framework/check.h"
#include "brim/ops/cuda/kernels.h"

namespace brim::detail::cuda {
namespace {

/// In the formula, {0} is the result's type and {1} to {3} are the operands.
std::string_view formula_of(Opcode opcode, DType dtype) {
  const bool is_whole = !is_inexact(dtype);
  // clang-format off
  switch (opcode) {
    case Opcode::load: case Opcode::constant: break;
    case Opcode::cast: return "convert<{0}>({1})";
    case Opcode::negative: return "{0}(-wrapping({1}))";
    case Opcode::abs: return "magnitude({1})";
    case Opcode::sign: return "sign({1})";
    case Opcode::floor: return is_whole ? "{1}" : "floor({1})";
    case Opcode::ceil: return is_whole ? "{1}" : "ceil({1})";
    case Opcode::round: return is_whole ? "{1}" : "nearbyint({1})";
    case Opcode::trunc: return is_whole ? "{1}" : "trunc({1})";
    case Opcode::conj: return "conjugate({1})";
    case Opcode::imag: return "{1}.im";
    case Opcode::sqrt: return "sqrt({1})";
    case Opcode::exp: return "exp({1})";
    case Opcode::expm1: return "expm1({1})";
    case Opcode::log: return "log({1})";
    case Opcode::log1p: return "log1p({1})";
    case Opcode::sin: return "sin({1})";
    case Opcode::cos: return "cos({1})";
    case Opcode::tan: return "tan({1})";
    case Opcode::asin: return "asin({1})";
    case Opcode::acos: return "acos({1})";
    case Opcode::atan: return "atan({1})";
    case Opcode::sinh: return "sinh({1})";
    case Opcode::cosh: return "cosh({1})";
    case Opcode::tanh: return "tanh({1})";
    case Opcode::erf: return "erf({1})";
    case Opcode::add: return "{0}(wrapping({1}) + wrapping({2}))";
    case Opcode::subtract: return "{0}(wrapping({1}) - wrapping({2}))";
    case Opcode::multiply: return "{0}(wrapping({1}) * wrapping({2}))";
    case Opcode::divide: return "{1} / {2}";
    case Opcode::floor_divide: return "divide_down({1}, {2}).quotient";
    case Opcode::remainder: return "divide_down({1}, {2}).rest";
    case Opcode::power: return "power({1}, {2})";
    case Opcode::atan2: return "atan2({1}, {2})";
    case Opcode::maximum: return "({2} < {1} || {1} != {1} ? {1} : {2})";
    case Opcode::minimum: return "({1} < {2} || {1} != {1} ? {1} : {2})";
    case Opcode::bit_and: return "{0}({1} & {2})";
    case Opcode::bit_or: return "{0}({1} | {2})";
    case Opcode::bit_xor: return "{0}({1} ^ {2})";
    case Opcode::equal: return "{1} == {2}";
    case Opcode::not_equal: return "{1} != {2}";
    case Opcode::less: return "{1} < {2}";
    case Opcode::less_equal: return "{1} < {2} || {1} == {2}";
    case Opcode::where: return "{1} ? {2} : {3}";
  }
  // clang-format on
  fail<Error>("instruction {} has no formula", static_cast<int>(opcode));
}

constexpr std::string_view declarations = R"(
struct Arguments {
  int64 kept, reduced, lanes, lane_step, chunk, groups, splits;
  int64 sizes[rank];
  int64 strides[arrays][rank];
  Slot slots[slot_count];
};

struct Offsets { int64 of[arrays]; };

// Moves every array to a position among the axes from First up to Last.
template <int First, int Last> Offsets advance(const Arguments& a, Offsets at, int64 position) {
#pragma unroll
  for (int axis = Last - 1; axis >= First; --axis) {
    const int64 outer = axis == First ? 0 : position / a.sizes[axis];
    const int64 index = position - outer * a.sizes[axis];
#pragma unroll
    for (int i = 0; i < arrays; ++i) at.of[i] += index * a.strides[i][axis];
    position = outer;
  }
  return at;
}

extern "C" __global__ void __launch_bounds__(block_threads) run(const Arguments a) )";

constexpr std::string_view mapping_body = R"({{
  for (int64 position = first_thread(); position < a.kept; position += thread_count()) {{
    const Offsets at = advance<0, rank>(a, Offsets{{}}, position);
{visit}  }}
}}
)";

/// Each lane combines its own elements in turn, and a fixed tree combines the lanes. A lane starts from its first
/// element and empty lanes are passed over, so no identity is needed.
constexpr std::string_view reducing_body = R"({{
{declare}  const int thread = threadIdx.x, lanes = a.lanes, lane_step = a.lane_step;
  const int lane = thread / lane_step % lanes, column = lane_step == 1 ? thread / lanes : thread % lane_step;
  for (int64 task = blockIdx.x; task < a.groups * a.splits; task += gridDim.x) {{
    const int64 split = task / a.groups, kept = task % a.groups * (block_threads / lanes) + column;
    const int64 first = split * a.chunk, count = kept < a.kept ? min(a.chunk, a.reduced - first) : 0;
    const Offsets origin = advance<0, kept_rank>(a, Offsets{{}}, kept);
    for (int64 step = lane; step < count; step += lanes) {{
    const Offsets at = advance<kept_rank, rank>(a, origin, first + step);
{visit}    }}
    for (int half = lanes / 2; half > 0; half /= 2) {{
{publish}      __syncthreads();
      if (lane < half && lane + half < count) {{
{fold}      }}
      __syncthreads();
    }}
    if (lane == 0 && count > 0) {{
{finish}    }}
  }}
}}
)";

/// Defines v0, v1, ... at the offsets `at`.
std::string print_instructions(const Program& program, const Signature& signature, size_t& next_slot) {
  std::string lines;
  int index = 0;
  for (const Instruction& step : program.code()) {
    const auto operand = [&](int i) { return text("v{}", step.operands[i]); };
    std::string value;
    if (step.opcode == Opcode::constant) {
      value = text("element<{}>(a.slots[{}])", step.dtype, next_slot++);
    } else if (step.opcode != Opcode::load) {
      value = text(formula_of(step.opcode, step.dtype), step.dtype, operand(0), operand(1), operand(2));
    } else if (signature.by_value[step.input]) {
      value = text("element<{}>(a.slots[{}])", step.dtype, step.input);
    } else {
      value = text("address<const {0}>(a.slots[{1}])[at.of[{1}]]", step.dtype, step.input);
    }
    lines += text("    const {} v{} = {};\n", step.dtype, index++, value);
  }
  return lines;
}

}  // namespace

std::string print_kernel(const Program& program, const Signature& signature) {
  const size_t arrays = signature.by_value.size() + signature.outputs.size();
  size_t slot_count = arrays;
  std::string visit = print_instructions(program, signature, slot_count);
  std::string declare;
  std::string publish;
  std::string fold;
  std::string finish;
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Result& result = program.results()[i];
    const DType dtype = program.code()[result.value].dtype;
    const size_t array = signature.by_value.size() + i;
    const std::string value = text("v{}", result.value);
    const std::string output = text("address<{}>(a.slots[{}])", signature.outputs[i], array);
    if (!result.reduction) {
      visit += text("    {}[at.of[{}]] = {};\n", output, array, value);
      continue;
    }
    const std::string total = text("total{}", i);
    const auto with = [&](const std::string& other) {
      return text(formula_of(*result.reduction, dtype), dtype, total, other);
    };
    declare += text("  __shared__ {0} shared{1}[block_threads];\n  {0} {2}{{}};\n", dtype, i, total);
    visit += text("    {} = step == lane ? {} : {};\n", total, value, with(value));
    publish += text("      shared{}[thread] = {};\n", i, total);
    fold += text("        {} = {};\n", total, with(text("shared{}[thread + half * lane_step]", i)));
    finish += text("      {}[origin.of[{}] + split * a.kept] = convert<{}>({});\n", output, array, signature.outputs[i],
                   total);
  }
  return text("constexpr int block_threads = {}, kept_rank = {}, rank = {}, arrays = {}, slot_count = {};\n{}",
              block_threads, signature.kept_rank, signature.kept_rank + signature.reduced_rank, arrays, slot_count,
              declarations) +
         text(program.reduces() ? reducing_body : mapping_body, fmt::arg("declare", declare), fmt::arg("visit", visit),
              fmt::arg("publish", publish), fmt::arg("fold", fold), fmt::arg("finish", finish));
}

}  // namespace brim::detail::cuda
