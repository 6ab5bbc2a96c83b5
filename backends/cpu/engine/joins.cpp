// Has one kernel do a few float32 instructions, which saves storing and loading the tiles between them. Each still
// rounds as it does alone.

#include "brim/backends/cpu/engine/engine.h"

namespace brim::detail::cpu {

class Loop::Joiner {
 public:
  explicit Joiner(Loop& loop) : steps_(loop.steps_), readers_(steps_.size(), 0) {
    for (const Step& step : steps_) {
      for (const int operand : step.instruction.operands) {
        if (operand >= 0) ++readers_[operand];
      }
    }
  }

  void run(const Program& program) {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (steps_[i].instruction.dtype == float32)
        join_logistic(steps_[i]) || join_pair(steps_[i], 0) || join_pair(steps_[i], 1);
      if (std::ranges::count(program.results(), i, &Result::value) > 0) last_result_ = i;
    }
  }

 private:
  const Instruction& at(int i) const { return steps_[i].instruction; }
  bool is_tile(int i) const { return i >= 0 && !steps_[i].uniform; }
  /// A result may be written over an input, so no instruction moves past one.
  bool can_absorb(int i) const { return i > last_result_ && readers_[i] == 1 && !steps_[i].invariant; }
  bool can_absorb(int i, Opcode opcode) const { return can_absorb(i) && at(i).opcode == opcode; }
  void remove(int i) { steps_[i] = {.instruction = {Opcode::constant, float32}, .invariant = true, .uniform = true}; }

  bool join_pair(Step& step, int position) {
    const int inner = step.instruction.operands[position];
    const int16_t other = step.instruction.operands[1 - position];
    if (other < 0 || !can_absorb(inner)) return false;
    const auto [a, b, c] = at(inner).operands;
    if (!is_tile(a) || !is_tile(b) || c >= 0 || is_tile(other) == (step.instruction.opcode == Opcode::maximum))
      return false;
    const TileKernel kernel = pair_kernel(at(inner).opcode, step.instruction.opcode, position);
    if (kernel == nullptr) return false;
    step.kernel = kernel;
    step.instruction.operands = {a, b, other};
    remove(inner);
    return true;
  }

  /// a / (1 + exp(b)), where b may be a negation.
  bool join_logistic(Step& step) {
    auto& operands = step.instruction.operands;
    const int sum = operands[1];
    if (step.instruction.opcode != Opcode::divide || !can_absorb(sum, Opcode::add)) return false;
    const auto [one, power, third] = at(sum).operands;
    if (third >= 0 || at(one).opcode != Opcode::constant || at(one).constant != 1 || !can_absorb(power, Opcode::exp)) {
      return false;
    }
    const int16_t exponent = at(power).operands[0];
    const bool negates = can_absorb(exponent, Opcode::negative);
    step.kernel = logistic_kernel(!is_tile(operands[0]), negates);
    operands[1] = negates ? at(exponent).operands[0] : exponent;
    if (negates) remove(exponent);
    remove(power);
    remove(sum);
    return true;
  }

  decltype(Loop::steps_)& steps_;
  SmallVector<int, 12> readers_;
  int last_result_ = -1;
};

void Loop::join_steps(const Program& program) { Joiner(*this).run(program); }

}  // namespace brim::detail::cpu
