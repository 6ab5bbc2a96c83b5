#include "brim/backends/cpu/convolution/activation.h"

namespace brim::detail::cpu {

std::shared_ptr<const Activation> Activation::of(const Program& program) {
  if (program.results().size() != 1 || program.reduces()) return nullptr;
  const int result = program.results()[0].value;
  auto activation = std::make_shared<Activation>();
  // The constants are the code's further inputs.
  Program body;
  std::vector<Term> terms;
  SmallVector<bool, 32> is_number{false};
  for (const Instruction& step : program.code()) {
    if (step.opcode == Opcode::constant && step.dtype == float32) {
      terms.push_back(body.load(static_cast<int>(is_number.size()), float32));
      is_number.push_back(true);
      activation->constants_.push_back(static_cast<float>(step.constant));
    } else if (step.opcode == Opcode::load ? step.input == 0 && step.dtype == program.code()[result].dtype
                                           : MachineCode::covers(program, step)) {
      terms.push_back(body.append(step, terms));
    } else {
      return nullptr;
    }
  }
  if (program.code()[result].opcode <= Opcode::constant) return nullptr;
  body.store(terms[result]);
  activation->code_ = MachineCode::compile(body, is_number);
  return activation->code_ ? activation : nullptr;
}

void Activation::apply(ElementRows out, int64_t rows, int64_t columns) const {
  SmallVector<MachineCode::Argument, 32> arguments(1);
  for (const float& constant : constants_) arguments.push_back({Elements(const_cast<float*>(&constant)).data, 0});
  arguments.push_back({});
  // Rows that are evenly spaced take one call.
  for (int64_t row = 0, count = 1; row < rows; row += std::exchange(count, 1)) {
    const int64_t step = row + 1 < rows ? out.offsets[row + 1] - out.offsets[row] : 0;
    while (row + count < rows && out.offsets[row + count] - out.offsets[row + count - 1] == step) ++count;
    arguments[0] = arguments.back() = {out[row].data, step * (out.start.is_half ? 2 : 4)};
    step == columns ? code_->run(arguments.data(), 1, count * columns) : code_->run(arguments.data(), count, columns);
  }
}

}  // namespace brim::detail::cpu
