// Each instruction of a program as x86-64's. The functions are those of vector_math-inl.h, run on values that record.

#include "brim/backends/cpu/engine/machine_code.h"

#include <bit>
#include <cmath>

#include "brim/backends/cpu/engine/assembler.h"
#include "brim/backends/cpu/matmul/panel.h"
#include "brim/backends/cpu/util/fixed_vectors.h"
#include "brim/backends/cpu/util/vector_math-inl.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cpu {
namespace recorded {
namespace {

namespace math = cpu::HWY_NAMESPACE;

struct Value : Assembler::Value {};
/// What Highway's functions take as their first argument.
struct Tag {
  Assembler* code;
};

Value record(std::initializer_list<Assembler::Value> operands, auto emit, bool can_overwrite = false) {
  Assembler* code = operands.begin()->code;
  return {code->record(operands, [=](auto& to, auto& from) { emit(*code, to, from); }, can_overwrite)};
}

#define BRIM_RECORD(name, instruction)                                                                 \
  Value name(Value a, Value b) {                                                                       \
    return record({a, b}, [](auto& x, auto& to, auto& from) { x.instruction(to, from[0], from[1]); }); \
  }
BRIM_RECORD(operator+, vaddps)
BRIM_RECORD(operator-, vsubps)
BRIM_RECORD(operator*, vmulps)
BRIM_RECORD(operator/, vdivps)
BRIM_RECORD(operator&, vandps)
BRIM_RECORD(operator|, vorps)
BRIM_RECORD(operator^, vxorps)
BRIM_RECORD(add_integers, vpaddd)
BRIM_RECORD(smaller_integer, vpminsd)
// Both give `b` if either is NaN.
BRIM_RECORD(larger, vmaxps)
BRIM_RECORD(smaller, vminps)
BRIM_RECORD(times_power_of_two, vscalefps)
#undef BRIM_RECORD

Value bits(Value like, uint32_t pattern) { return {like.code->constant(pattern)}; }
Value Set(Tag d, float x) { return {d.code->constant(std::bit_cast<uint32_t>(x))}; }

Value fused(Value a, Value b, Value c, bool negates) {
  const auto emit = [=](auto& x, auto& to, auto& from) {
    if (to != from[0]) x.vmovaps(to, from[0]);
    negates ? x.vfnmadd213ps(to, from[1], from[2]) : x.vfmadd213ps(to, from[1], from[2]);
  };
  return record({a, b, c}, emit, true);
}

Value MulAdd(Value a, Value b, Value c) { return fused(a, b, c, false); }
Value NegMulAdd(Value a, Value b, Value c) { return fused(a, b, c, true); }
Value Abs(Value a) { return a & bits(a, 0x7FFFFFFF); }
Value CopySignToAbs(Value size, Value sign) { return size | (sign & bits(sign, 0x80000000)); }
Value CopySign(Value size, Value sign) { return CopySignToAbs(Abs(size), sign); }

/// It is made again for each choice, so that it holds no register.
struct Comparison {
  /// The predicates of `vcmpps`.
  enum Kind : uint8_t { equal = 0, unordered = 3, not_equal = 4, less = 17, less_equal = 18 };

  Kind kind;
  Value a, b;
};

Comparison Lt(Value a, Value b) { return {Comparison::less, a, b}; }
Comparison Gt(Value a, Value b) { return Lt(b, a); }
Comparison is_nan(Value a) { return {Comparison::unordered, a, a}; }

Value IfThenElse(const Comparison& test, Value yes, Value no) {
  return record({test.a, test.b, yes, no}, [kind = test.kind](Assembler& x, auto& to, auto& from) {
    if (x.has_avx512()) {
      x.vcmpps(x.k1, from[0], from[1], kind);
      x.vblendmps(to | x.k1, from[3], from[2]);
    } else {
      x.vcmpps(to, from[0], from[1], kind);
      x.vblendvps(to, from[3], from[2], to);
    }
  });
}

Value as_exponent(Tag /*d*/, Value a) {
  return record({a}, [](auto& x, auto& to, auto& from) { x.vpslld(to, from[0], 23); });
}

Value bounded(Tag d, Value x) {
  return smaller(Set(d, math::highest_exponent), larger(Set(d, math::lowest_exponent), x));
}

Value scaled(Tag d, Value x, Value n, Value rounded) {
  return d.code->has_avx512() ? times_power_of_two(x, n) : math::scaled_in_two_steps(d, x, n, rounded);
}

Value to_whole(Value a, Opcode opcode) {
  const int mode = opcode == Opcode::round ? 8 : opcode == Opcode::floor ? 9 : opcode == Opcode::ceil ? 10 : 11;
  return record({a}, [=](Assembler& x, auto& to, auto& from) {
    x.has_avx512() ? x.vrndscaleps(to, from[0], mode) : x.vroundps(to, from[0], mode);
  });
}

/// The nearest float that a half type holds.
Value rounded_to(DType dtype, Value a) {
  if (dtype == float16) {
    return record({a}, [](Assembler& x, auto& to, auto& from) {
      x.vcvtps2ph(x.half(to), from[0], 0);
      x.vcvtph2ps(to, x.half(to));
    });
  }
  const Value upper = record({a}, [](auto& x, auto& to, auto& from) { x.vpsrld(to, from[0], 16); });
  const Value nearest = add_integers(add_integers(upper & bits(a, 1), bits(a, 0x7FFF)), a);
  return IfThenElse(is_nan(a), a | bits(a, 0x400000), nearest) & bits(a, 0xFFFF0000);
}

/// As `convert` does it: cut off, and wrapped around unless it lies past the range of int64.
Value wrapped_to(DType dtype, Value a) {
  const Tag d{a.code};
  const bool is_signed = dtype == int8;
  Value held = IfThenElse({Comparison::less_equal, Set(d, 0x1p63F), a}, Set(d, is_signed ? 127 : 255), a);
  if (is_signed) held = IfThenElse({Comparison::less_equal, a, Set(d, -0x1p63F)}, Set(d, -128), held);
  return record({held}, [=](auto& x, auto& to, auto& from) {
    x.vcvttps2dq(to, from[0]);
    x.vpslld(to, to, 24);
    is_signed ? x.vpsrad(to, to, 24) : x.vpsrld(to, to, 24);
    x.vcvtdq2ps(to, to);
  });
}

/// A whole number of 256 values, as quantized nets make them. Near `bias`, floats are whole numbers and count up
/// as their bits do, so one addition rounds, and later ones of constants cost nothing.
struct Code {
  static constexpr float bias = 0x1.8p23F;

  /// Clips round(x) + offset to a uint8, and a NaN to 0. Positive floats compare as integers, for which more units
  /// serve.
  static Code of(Value x, float offset) {
    const Tag d{x.code};
    return {smaller_integer(larger(x + Set(d, bias), Set(d, bias - offset)), Set(d, bias - offset + 255)), offset, 0};
  }

  Code operator+(float x) const { return {biased, offset + x, low + x}; }
  Value as_float() const { return biased - Set({biased.code}, bias - offset); }
  Value as_integer() const { return add_integers(biased, bits(biased, -std::bit_cast<uint32_t>(bias - offset))); }

  Value biased;  // bias + the number - offset
  float offset;
  float low;  // the least of its values
};

class Translation {
 public:
  Translation(Assembler& code, const Program& program, const SmallVector<bool, 32>& is_number)
      : d_{&code}, steps_(program.code()) {
    for (const Instruction& step : program.code()) {
      tests_.emplace_back();
      codes_.push_back(code_of(step));
      values_.push_back(step.opcode == Opcode::load ? Value{code.load(step.input, step.dtype, is_number[step.input])}
                        : codes_.back()             ? codes_.back()->as_float()
                                                    : translate(step));
      auto argument = static_cast<int>(is_number.size());
      for (const auto& [value, reduction] : program.results()) {
        if (value + 1 == std::ssize(values_))
          code.store(argument, step.dtype,
                     reduction ? Value{code.load(argument, step.dtype, false)} + values_.back() : to_store(step.dtype));
        ++argument;
      }
    }
  }

 private:
  Comparison test_of(int step) const {
    return tests_[step].value_or(Comparison{Comparison::not_equal, values_[step], Set(d_, 0)});
  }

  Value as_bool(const Comparison& test) {
    tests_.back() = test;
    return IfThenElse(test, Set(d_, 1), Set(d_, 0));
  }

  /// The second operand of `step`, if that applies `opcode` to this constant and it, as `clip` does. Otherwise -1.
  int bounded_operand(int step, Opcode opcode, double bound) const {
    if (step < 0 || steps_[step].opcode != opcode) return -1;
    const Instruction& first = steps_[steps_[step].operands[0]];
    return first.opcode == Opcode::constant && first.constant == bound ? steps_[step].operands[1] : -1;
  }

  /// Of an instruction that adds or subtracts a small whole constant.
  std::optional<float> offset_of(const Instruction& step) const {
    if (step.opcode != Opcode::add && step.opcode != Opcode::subtract) return {};
    const auto& [opcode, dtype, input, from, constant] = steps_[step.operands[1]];
    if (opcode != Opcode::constant || constant != std::trunc(constant) || std::abs(constant) > 255) return {};
    return static_cast<float>(step.opcode == Opcode::add ? constant : -constant);
  }

  std::optional<Code> code_of(const Instruction& step) const {
    if (step.opcode <= Opcode::constant) return {};
    const std::optional<Code>& given = codes_[step.operands[0]];
    if (const auto offset = offset_of(step); given && offset && std::abs(given->offset) < 1024) return *given + *offset;
    if (step.opcode != Opcode::cast) return {};
    if (!is_integer(step.dtype)) return step.dtype == float32 ? given : std::nullopt;
    const float low = step.dtype == int8 ? -128 : 0;
    if (given) return given->low == low ? given : std::nullopt;
    // A NaN becomes 0, which must be the lower bound.
    int x = bounded_operand(bounded_operand(step.operands[0], Opcode::minimum, 255), Opcode::maximum, 0);
    if (step.dtype != uint8 || x < 0) return {};
    const std::optional<float> offset = offset_of(steps_[x]);
    if (offset) x = steps_[x].operands[0];
    if (steps_[x].opcode != Opcode::round) return {};
    return Code::of(values_[steps_[x].operands[0]], offset.value_or(0));
  }

  /// The latest value, as `Assembler::store` takes it.
  Value to_store(DType dtype) const {
    if (item_size(dtype) > 1) return values_.back();
    if (codes_.back()) return codes_.back()->as_integer();
    return record({values_.back()}, [](auto& x, auto& to, auto& from) { x.vcvttps2dq(to, from[0]); });
  }

  /// A NaN stays, and of two zeros the second. Knowing one side saves the test for the other.
  Value extreme(const Instruction& step, Value a, Value b) const {
    const auto choose = step.opcode == Opcode::maximum ? larger : smaller;
    const auto constant_at = [&](int side) {
      const Instruction& operand = steps_[step.operands[side]];
      return operand.opcode == Opcode::constant ? static_cast<float>(operand.constant) : NAN;
    };
    if (!std::isnan(constant_at(0))) return choose(a, b);
    if (std::abs(constant_at(1)) > 0) return choose(b, a);
    return IfThenElse(is_nan(a), a, choose(a, b));
  }

  Value translate(const Instruction& step) {
    if (step.opcode == Opcode::constant) return Set(d_, static_cast<float>(step.constant));
    const Value a = values_[step.operands[0]];
    const Value b = values_[std::max(step.operands[1], int16_t{0})];
    using enum Opcode;
    // clang-format off
    switch (step.opcode) {
      case cast:
        if (step.dtype == bool_) return as_bool(test_of(step.operands[0]));
        if (is_integer(step.dtype)) return wrapped_to(step.dtype, a);
        return step.dtype == float32 ? a : rounded_to(step.dtype, a);
      case negative: return a ^ bits(a, 0x80000000);
      case abs: return Abs(a);
      case sqrt: return record({a}, [](auto& x, auto& to, auto& from) { x.vsqrtps(to, from[0]); });
      case exp: return math::exponential(d_, a);
      case tanh: return math::hyperbolic_tangent(d_, a);
      case erf: return math::error_function(d_, a);
      case add: return a + b;
      case subtract: return a - b;
      case multiply: return a * b;
      case divide: return a / b;
      case maximum: case minimum: return extreme(step, a, b);
      case bit_and: return a & b;
      case bit_or: return a | b;
      case bit_xor: return a ^ b;
      case equal: return as_bool({Comparison::equal, a, b});
      case not_equal: return as_bool({Comparison::not_equal, a, b});
      case less: return as_bool(Lt(a, b));
      case less_equal: return as_bool({Comparison::less_equal, a, b});
      case where: return IfThenElse(test_of(step.operands[0]), b, values_[step.operands[2]]);
      default: return to_whole(a, step.opcode);
    }
    // clang-format on
  }

  Tag d_;
  std::span<const Instruction> steps_;
  std::vector<Value> values_;
  std::vector<std::optional<Comparison>> tests_;
  std::vector<std::optional<Code>> codes_;
};

}  // namespace
}  // namespace recorded

bool MachineCode::covers(const Program& program, const Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  const auto is_held = [&](DType dtype) {
    return dtype == float32 || dtype == bool_ || is_half(dtype) || (item_size(dtype) == 1 && opcode == Opcode::cast);
  };
  if (opcode < Opcode::cast || !panel_kernels().is_fast) return false;
  const DType operand = program.code()[instruction.operands[0]].dtype;
  if (!is_held(instruction.dtype) || !is_held(operand)) return false;
  using enum Opcode;
  if (opcode == cast || opcode == where || (opcode >= bit_and && opcode <= less_equal)) return true;
  constexpr std::array arithmetic{negative, abs, floor, ceil,     round,    trunc,  sqrt,    exp,
                                  tanh,     erf, add,   subtract, multiply, divide, maximum, minimum};
  return operand == float32 && std::ranges::count(arithmetic, opcode) > 0;
}

std::shared_ptr<const MachineCode> MachineCode::compile(const Program& program,
                                                        const SmallVector<bool, 32>& is_number) {
  const auto lanes = static_cast<int>(panel_kernels().lanes);
  CacheKey key;
  key.add(lanes);
  key.add(std::ssize(is_number));
  for (const auto& [opcode, dtype, input, from, constant] : program.code()) {
    const int64_t operands = input >= 0 ? 2 * input + (is_number[input] ? 1 : 0)
                                        : (int64_t{from[0]} << 32) + ((from[1] + 1) << 16) + from[2] + 1;
    key.add(operands << 16 | static_cast<int>(opcode) << 8 | static_cast<int>(dtype));
    if (opcode == Opcode::constant) key.add(std::bit_cast<int64_t>(constant));
  }
  for (const auto& [value, reduction] : program.results()) key.add(-1 - 2 * value - (reduction ? 1 : 0));
  // Never destroyed, since other threads may be running its code at exit.
  static auto& cache = *new LruCache<MachineCode>(1024);
  return cache.get(key.bytes(), [&] {
    return if_code_is_allowed([&]() -> std::shared_ptr<const MachineCode> {
      auto code = std::make_unique<Assembler>(lanes);
      const recorded::Translation translation(*code, program, is_number);
      if (!code->write_loop(static_cast<int>(is_number.size() + program.results().size()))) return nullptr;
      return std::make_shared<const MachineCode>(std::move(code));
    });
  });
}

MachineCode::MachineCode(std::unique_ptr<Assembler> code)
    : code_(std::move(code)), entry_(code_->getCode<decltype(entry_)>()) {}

MachineCode::~MachineCode() = default;

}  // namespace brim::detail::cpu
