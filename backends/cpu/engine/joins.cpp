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
      Step& step = steps_[i];
      if (step.instruction.dtype == float32 && !join_logistic(step) && !step.invariant) {
        join_leak(step) || join_rounding(step) || join_chain(step);
      }
      if (std::ranges::count(program.results(), i, &Result::value) > 0) last_result_ = i;
    }
  }

 private:
  const Instruction& at(int i) const { return steps_[i].instruction; }
  bool is_tile(int i) const { return i >= 0 && !steps_[i].uniform; }
  /// A result may be written over an input, so no instruction moves past one.
  bool can_absorb(int i) const { return i > last_result_ && readers_[i] == 1 && !steps_[i].invariant; }
  bool can_absorb(int i, Opcode opcode) const { return can_absorb(i) && at(i).opcode == opcode && is_plain(i); }
  bool is_plain(int i) const { return steps_[i].links.empty() && std::ranges::count(logistics_, i) == 0; }
  void remove(int i) { steps_[i] = {.instruction = {Opcode::constant, float32}, .invariant = true, .uniform = true}; }

  /// Instruction `i` as a link that takes its operand at `position`.
  std::optional<LinkSteps> link_of(int i, int position) const {
    const Instruction& instruction = at(i);
    const int16_t other = instruction.operands[1 - position];
    if (other < 0 || !is_tile(instruction.operands[position]) || !is_plain(i) || instruction.dtype != float32)
      return {};
    const auto link = [&](Link::Action action) {
      return is_tile(other) ? LinkSteps{action, other} : LinkSteps{action, -1, other};
    };
    if (instruction.opcode == Opcode::add) return link(Link::add);
    if (instruction.opcode == Opcode::multiply) return link(Link::multiply);
    if (instruction.opcode == Opcode::subtract) return link(position == 0 ? Link::subtract : Link::subtract_from);
    if (position != 0) return {};
    if (instruction.opcode == Opcode::divide) return link(Link::divide);
    if (instruction.opcode == Opcode::maximum) return link(Link::maximum);
    if (instruction.opcode == Opcode::minimum) return link(Link::minimum);
    return {};
  }

  /// Makes `step` the chain that ends in `link`, with as much as it can absorb of `previous`.
  void extend(Step& step, int16_t previous, LinkSteps link) {
    int16_t first = previous;
    if (can_extend(previous)) {
      const Step& earlier = steps_[previous];
      const int position = earlier.links.empty() && !link_of(previous, 0) ? 1 : 0;
      step.links = earlier.links;
      if (earlier.links.empty()) step.links.push_back(*link_of(previous, position));
      first = earlier.instruction.operands[position];
      remove(previous);
    }
    step.links.push_back(link);
    step.instruction.operands = {first, -1, -1};
  }

  bool can_extend(int i) const {
    if (!can_absorb(i)) return false;
    return steps_[i].links.empty() ? link_of(i, 0) || link_of(i, 1) : steps_[i].links.size() < max_links;
  }

  /// Has a sum or a difference absorb the product of a tile and a number.
  bool absorb_product(LinkSteps& link) {
    if ((link.action != Link::add && link.action != Link::subtract) || link.tile < 0 ||
        !can_absorb(link.tile, Opcode::multiply))
      return false;
    const auto [a, b, unused] = at(link.tile).operands;
    if (is_tile(a) == is_tile(b)) return false;
    remove(link.tile);
    link = {link.action == Link::add ? Link::add_product : Link::subtract_product, is_tile(a) ? a : b,
            is_tile(a) ? b : a};
    return true;
  }

  bool join_chain(Step& step) {
    const auto self = static_cast<int>(&step - steps_.data());
    const auto operands = step.instruction.operands;
    // The longer chain goes on.
    const auto length = [&](int position) {
      if (!link_of(self, position)) return -1;
      return can_extend(operands[position]) ? 1 + static_cast<int>(steps_[operands[position]].links.size()) : 0;
    };
    const int position = length(1) > length(0) ? 1 : 0;
    const int found = length(position);
    if (found < 0) return false;
    LinkSteps link = *link_of(self, position);
    if (!absorb_product(link) && found == 0) return false;
    extend(step, operands[position], link);
    return true;
  }

  /// A cast to bfloat16 and back.
  bool join_rounding(Step& step) {
    const int narrow = step.instruction.operands[0];
    if (step.instruction.opcode != Opcode::cast || !can_absorb(narrow, Opcode::cast) || at(narrow).dtype != bfloat16)
      return false;
    const int16_t wide = at(narrow).operands[0];
    if (at(wide).dtype != float32) return false;
    remove(narrow);
    extend(step, wide, {Link::round});
    return true;
  }

  /// where(0 < x, x, x * slope), a leaky ReLU.
  bool join_leak(Step& step) {
    const auto [test, x, scaled] = step.instruction.operands;
    if (step.instruction.opcode != Opcode::where || !can_absorb(test, Opcode::less) ||
        !can_absorb(scaled, Opcode::multiply))
      return false;
    const Instruction& zero = at(at(test).operands[0]);
    if (zero.opcode != Opcode::constant || zero.constant != 0 || at(test).operands[1] != x ||
        at(scaled).operands[0] != x)
      return false;
    const std::optional<LinkSteps> product = link_of(scaled, 0);
    if (!product) return false;
    remove(test);
    remove(scaled);
    readers_[x] -= 2;
    extend(step, x, {Link::leak, product->tile, product->number});
    return true;
  }

  /// a / (1 + exp(b)), where b may be a negation.
  bool join_logistic(Step& step) {
    auto& operands = step.instruction.operands;
    const int sum = operands[1];
    if (step.instruction.opcode != Opcode::divide || !can_absorb(sum, Opcode::add)) return false;
    const auto [one, power, unused] = at(sum).operands;
    if (at(one).opcode != Opcode::constant || at(one).constant != 1 || !can_absorb(power, Opcode::exp)) {
      return false;
    }
    const int16_t exponent = at(power).operands[0];
    const bool negates = can_absorb(exponent, Opcode::negative);
    logistics_.push_back(static_cast<int>(&step - steps_.data()));
    step.kernel = logistic_kernel(!is_tile(operands[0]), negates);
    operands[1] = negates ? at(exponent).operands[0] : exponent;
    if (negates) remove(exponent);
    remove(power);
    remove(sum);
    return true;
  }

  decltype(Loop::steps_)& steps_;
  SmallVector<int, 12> readers_;
  SmallVector<int, 4> logistics_;
  int last_result_ = -1;
};

void Loop::join_steps(const Program& program) {
  chain_ = chain_kernel();
  Joiner(*this).run(program);
}

}  // namespace brim::detail::cpu
