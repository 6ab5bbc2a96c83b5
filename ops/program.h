#pragma once

#include <array>
#include <string>

#include "brim/framework/op.h"

namespace brim::detail {

// clang-format off
/// The engine's instruction set. Apart from `load` and `cast`, no instruction sees a half type.
enum class Opcode : uint8_t {
  load, constant, cast,
  negative, abs, sign, floor, ceil, round, trunc, conj, imag,
  sqrt, exp, expm1, log, log1p, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, erf,
  add, subtract, multiply, divide, floor_divide, remainder, power, atan2, maximum, minimum, bit_and, bit_or, bit_xor,
  equal, not_equal, less, less_equal,
  where,
};
// clang-format on
inline constexpr size_t opcode_count = static_cast<size_t>(Opcode::where) + 1;

struct Instruction {
  Opcode opcode;
  DType dtype;                                  // of the result
  int16_t input = -1;                           // for `load`
  std::array<int16_t, 3> operands{-1, -1, -1};  // earlier instructions
  double constant = 0;

  bool operator==(const Instruction&) const = default;
};

/// What goes to one output: a value, or its reduction over the axes on which that output has size 1.
struct Result {
  int16_t value;
  std::optional<Opcode> reduction;  // add, multiply, maximum or minimum

  bool operator==(const Result&) const = default;
};

class Program;

/// A value of a program under construction. Arithmetic on it appends instructions.
struct Term {
  Program* program;
  int16_t index;

  DType dtype() const;

  friend Term operator-(Term a) { return a.with(Opcode::negative); }
  friend Term operator+(Term a, Term b) { return a.with(Opcode::add, b); }
  friend Term operator-(Term a, Term b) { return a.with(Opcode::subtract, b); }
  friend Term operator*(Term a, Term b) { return a.with(Opcode::multiply, b); }
  friend Term operator/(Term a, Term b) { return a.with(Opcode::divide, b); }

  Term with(Opcode opcode) const;
  Term with(Opcode opcode, Term other) const;
  Term cast(DType dtype) const;
  /// A constant of this term's dtype.
  Term constant(double value) const;
  /// This term is the condition.
  Term select(Term if_true, Term if_false) const;
};

/// Upper bounds on what a program is made of.
struct ProgramSize {
  int64_t arrays = 0;
  int64_t instructions = 0;
  int64_t reduced_bytes = 0;  // of one running total for each reduction

  friend ProgramSize operator+(const ProgramSize& a, const ProgramSize& b) {
    return {a.arrays + b.arrays, a.instructions + b.instructions, a.reduced_bytes + b.reduced_bytes};
  }
};

/// Loads, arithmetic, and stores or reductions, applied at every position of the arguments' broadcast shape.
class Program {
 public:
  /// Input `input`, whose elements are `dtype`.
  Term load(int input, DType dtype);
  Term constant(double value, DType dtype);
  /// Operands have one dtype, except for the condition of `where`.
  Term apply(Opcode opcode, std::initializer_list<Term> operands);
  Term cast(Term value, DType dtype);
  /// An instruction of another program, whose earlier instructions stand here as `terms`.
  Term append(Instruction instruction, std::span<const Term> terms);

  // Each of these two defines the next output.
  void store(Term value) { results_.push_back({value.index, {}}); }
  /// Combines in the dtype of `value`, in an order that depends on the layout alone, and then casts to the output's.
  void reduce(Opcode combine, Term value) { results_.push_back({value.index, combine}); }

  const SmallVector<Instruction, 12>& code() const { return code_; }
  const SmallVector<Result, 2>& results() const { return results_; }
  bool reduces() const;
  ProgramSize size() const;
  /// Equal for equal programs.
  std::string fingerprint() const;
  bool operator==(const Program&) const = default;

 private:
  Term append(const Instruction& instruction);

  SmallVector<Instruction, 12> code_;
  SmallVector<Result, 2> results_;
};

Program program_of(const Op& op, Arrays inputs);

// On whichever device the outputs are. Inputs and outputs may have any strides.
void run_program(const Program& program, Arrays inputs, Arrays outputs);
Kernel prepare_program(const Program& program, Arrays inputs, Arrays outputs);

/// Broadcasts and converts `source` into `destination`.
void copy_array(const Array& source, const Array& destination);
/// The same for each pair, where no destination is a source. Off the CPU, like copies share a launch.
void copy_arrays(Arrays sources, Arrays destinations);
/// A dense copy, with the axes in the same order in memory.
Tensor dense_copy(const Array& source);
void fill_array(const Array& destination, const Scalar& value);

/// A dense array of the inputs' broadcast shape, laid out like the first input that has that shape.
Array broadcast_layout(std::string_view op, Arrays inputs, DType dtype);

/// Runs a program as an operator with no gradient, for use in `expand`. Reductions run over `axes` and keep them.
Tensors evaluate(const Program& program, std::initializer_list<Tensor> inputs, const Ints& axes = {});

}  // namespace brim::detail
