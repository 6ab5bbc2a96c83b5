#include "brim/backends/cuda/engine/source.h"

#include <fmt/format.h>

#include "brim/backends/cuda/engine/launch.h"
#include "brim/framework/util/check.h"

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

constexpr std::string_view declarations = R"({index}constexpr int width = {width}, totals = {totals};
constexpr int kept_rank = {kept_rank}, rank = {rank}, arrays = {arrays};
struct Layout {{
  int64 kept, reduced, lanes, lane_step, chunk, groups, splits;
  Nest<rank, arrays> nest;
  int64 steps[arrays];
}};
struct Arguments {{ Layout layout; Slot slots[{slots}]; }};

{kernel} {{
  {layout};
  const Index first_block = {first_block}, blocks = {blocks};
)";

constexpr std::string_view mapping_body =
    R"(  for (Index position = first_block * block_threads + threadIdx.x; position < Index(l.kept);
       position += blocks * block_threads) {{
    const auto at = advance<0, rank>(l.nest, position);
{visit}  }}
}}
)";

/// Each lane combines its own elements in turn, and a fixed tree combines the lanes. A lane starts from its first
/// element and empty lanes are passed over, so no identity is needed.
constexpr std::string_view reducing_body =
    R"({declare}  const int thread = threadIdx.x, lanes = l.lanes, lane_step = l.lane_step;
  const int lane = thread / lane_step % lanes, column = lane_step == 1 ? thread / lanes : thread % lane_step;
  for (Index task = first_block; task < Index(l.groups * l.splits); task += blocks) {{
    const Index split = task / Index(l.groups), kept = task % Index(l.groups) * (block_threads / lanes) + column;
    const Index first = split * Index(l.chunk), count = kept < l.kept ? smaller(l.chunk, l.reduced - first) : 0;
    const auto origin = advance<0, kept_rank>(l.nest, count > 0 ? kept : 0);
    _Pragma("unroll {unroll}") for (Index step = lane; step < count; step += lanes) {{
    const auto at = advance<kept_rank, rank>(l.nest, first + step, origin);
{visit}    }}
    for (int half = lanes / 2; half > 0; half /= 2) {{
{publish}      __syncthreads();
      if (lane < half && lane + half < count) {{
        UNROLLED for (int j = 0; j < totals; ++j) {{
{fold}        }}
      }}
      __syncthreads();
    }}
    if (lane == 0 && count > 0) {{
      UNROLLED for (int j = 0; j < totals; ++j) {{
{finish}      }}
    }}
  }}
}}
)";

/// The pieces of a kernel that depend on its program.
class Printer {
 public:
  Printer(const Program& program, const Signature& signature)
      : signature_(signature), slots_(signature.accesses.size()) {
    for (size_t i = 0; i < program.code().size(); ++i) add_instruction(program.code()[i], i);
    const size_t first_output = signature.accesses.size() - signature.outputs.size();
    for (size_t i = 0; i < signature.outputs.size(); ++i) {
      const Result& result = program.results()[i];
      if (result.reduction) {
        add_reduction(result, program.code()[result.value].dtype, signature.outputs[i], first_output + i);
      } else {
        add_store(result, signature.outputs[i], first_output + i);
      }
    }
  }

  std::string kernel() const {
    using fmt::arg;
    const Signature& s = signature_;
    const std::string layout = s.built_in_layout.empty()
                                   ? "const Layout& l = a.layout"
                                   : text("constexpr Layout l{{{}}}", comma_separated(s.built_in_layout));
    const char* kernel = s.reduced_rank > 0 ? "KERNEL_WITH_MANY_LOADS(a)" : "KERNEL(a)";
    const std::string visit =
        text("{}    UNROLLED for (int j = 0; j < width; ++j) {{\n{}    }}\n{}", loads_, arithmetic_, stores_);
    return fmt::format(fmt::runtime(declarations), arg("index", index_type(s.reach)), arg("width", s.width),
                       arg("totals", s.reduces_innermost ? 1 : s.width), arg("kept_rank", s.kept_rank),
                       arg("rank", s.kept_rank + s.reduced_rank), arg("arrays", s.accesses.size()),
                       arg("slots", slots_),
                       arg("kernel", s.is_one_block ? "__forceinline__ void run_block(const Arguments& a)" : kernel),
                       arg("first_block", s.is_one_block ? "0" : "blockIdx.x"),
                       arg("blocks", s.is_one_block ? "1" : "gridDim.x"), arg("layout", layout)) +
           fmt::format(fmt::runtime(s.reduced_rank > 0 ? reducing_body : mapping_body), arg("declare", declare_),
                       arg("visit", visit), arg("unroll", s.built_in_layout.empty() ? 1 : 4), arg("publish", publish_),
                       arg("fold", fold_), arg("finish", finish_));
  }

 private:
  /// The arguments of the prelude's `load` and `store`.
  std::string place(size_t array, DType dtype) const {
    std::string start = text("address<{0}>(a.slots[{1}]) + at.of[{1}]", dtype, array);
    if (signature_.accesses[array] == Access::packed) return start;
    return start + (signature_.accesses[array] == Access::repeated ? ", 0" : text(", Index(l.steps[{}])", array));
  }

  void add_instruction(const Instruction& step, size_t index) {
    const auto operand = [&](int i) { return text("v{}", step.operands[i]); };
    std::string value;
    if (step.opcode == Opcode::constant) {
      value = text("element<{}>(a.slots[{}])", step.dtype, slots_++);
    } else if (step.opcode != Opcode::load) {
      value = text(formula_of(step.opcode, step.dtype), step.dtype, operand(0), operand(1), operand(2));
    } else if (signature_.accesses[step.input] == Access::by_value) {
      value = text("element<{}>(a.slots[{}])", step.dtype, step.input);
    } else {
      loads_ += text("    const auto in{} = load<width>({});\n", index, place(step.input, step.dtype));
      value = text("in{}.at[j]", index);
    }
    arithmetic_ += text("      const {} v{} = {};\n", step.dtype, index, value);
  }

  void add_store(const Result& result, DType dtype, size_t array) {
    loads_ += text("    Pack<{}, width> out{};\n", dtype, array);
    arithmetic_ += text("      out{}.at[j] = v{};\n", array, result.value);
    stores_ += text("    store(out{}, {});\n", array, place(array, dtype));
  }

  void add_reduction(const Result& result, DType dtype, DType stored, size_t array) {
    const std::string value = text("v{}", result.value);
    const std::string total = text("total{}.at[j % totals]", array);
    const auto with = [&](const std::string& other) {
      return text(formula_of(*result.reduction, dtype), dtype, total, other);
    };
    declare_ += text("  __shared__ Pack<{0}, totals> shared{1}[block_threads];\n  Pack<{0}, totals> total{1}{{}};\n",
                     dtype, array);
    arithmetic_ += text("      {} = step == lane && j < totals ? {} : {};\n", total, value, with(value));
    publish_ += text("      shared{0}[thread] = total{0};\n", array);
    fold_ += text("          {} = {};\n", total, with(text("shared{}[thread + half * lane_step].at[j]", array)));
    finish_ += text(
        "        address<{0}>(a.slots[{1}])[origin.of[{1}] + split * l.kept * totals + j * l.steps[{1}]] = "
        "convert<{0}>({2});\n",
        stored, array, total);
  }

  const Signature& signature_;
  size_t slots_;
  std::string loads_, arithmetic_, stores_;
  std::string declare_, publish_, fold_, finish_;
};

}  // namespace

std::string print_kernel(const Program& program, const Signature& signature) {
  return Printer(program, signature).kernel();
}

}  // namespace brim::detail::cuda
