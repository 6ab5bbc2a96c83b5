#include "brim/ops/program.h"

#include <cstring>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/lru_cache.h"
#include "brim/ops/define.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail {
namespace {

DType result_dtype(Opcode opcode, DType operand) {
  if (opcode >= Opcode::equal && opcode <= Opcode::less_equal) return bool_;
  return opcode == Opcode::abs || opcode == Opcode::imag ? real_dtype(operand) : operand;
}

/// A program as an operator. It exists only inside expansions and plans, so it is not registered.
struct Evaluate {
  static constexpr std::string_view name = "program";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};
  Program body;
  Ints axes;

  Attributes attributes() { return {{"axes", &axes}}; }

  Outputs infer(Arrays inputs) const {
    Outputs outputs;
    for (const Result& result : body.results()) {
      Array output = broadcast_layout(name, inputs, body.code()[result.value].dtype);
      if (result.reduction) {
        Ints sizes = output.sizes;
        for (const int64_t axis : axes) sizes[axis] = 1;
        output = dense_like(name, output, output.dtype, sizes);
      }
      outputs.push_back(std::move(output));
    }
    return outputs;
  }

  void program(Arrays /*inputs*/, Program& program) const { program = body; }
};

bool is_row_major(const Array& array) {
  int64_t stride = 1;
  for (int axis = array.rank(); axis-- > 0; stride *= array.sizes[axis]) {
    if (array.sizes[axis] != 1 && array.strides[axis] != stride) return false;
  }
  return true;
}

/// Only dense bytes cross between devices, so each side rearranges its own. A broadcast element crosses once.
void transfer(Array source, const Array& destination) {
  source.strides = broadcast_strides(source, destination.sizes);
  source.sizes = destination.sizes;
  for (int axis = 0; axis < source.rank(); ++axis)
    source.sizes[axis] = source.strides[axis] == 0 ? 1 : source.sizes[axis];
  const bool needs_host = !source.device.is_cpu() && !destination.device.is_cpu();
  if (needs_host || source.sizes != destination.sizes) {
    Array moved = dense_array("copy", destination.dtype, needs_host ? Device() : destination.device, source.sizes);
    const Storage storage(moved.bytes(), moved.device);
    moved.data = storage.data();
    transfer(source, moved);
    return copy_array(moved, destination);
  }
  const Ints order = memory_order(destination);
  const StagedInput from(source, destination.dtype, order);
  const StagedOutput to(destination, destination.dtype, order);
  if (destination.device.is_cpu()) {
    backend_of(source.device).copy_to_host(to->data, from->data, to->bytes());
  } else {
    backend_of(destination.device).copy_to_device(to->data, from->data, to->bytes());
  }
  to.commit();
}

}  // namespace

DType Term::dtype() const { return program->code()[index].dtype; }
Term Term::with(Opcode opcode) const { return program->apply(opcode, {*this}); }
Term Term::with(Opcode opcode, Term other) const { return program->apply(opcode, {*this, other}); }
Term Term::cast(DType dtype) const { return program->cast(*this, dtype); }
Term Term::constant(double value) const { return program->constant(value, dtype()); }
Term Term::select(Term if_true, Term if_false) const {
  return program->apply(Opcode::where, {*this, if_true, if_false});
}

Term Program::append(const Instruction& instruction) {
  code_.push_back(instruction);
  return {this, static_cast<int16_t>(code_.size() - 1)};
}

Term Program::append(Instruction instruction, std::span<const Term> terms) {
  for (int16_t& operand : instruction.operands) operand = operand < 0 ? operand : terms[operand].index;
  return append(instruction);
}

Term Program::load(int input, DType dtype) {
  return append({.opcode = Opcode::load, .dtype = dtype, .input = static_cast<int16_t>(input)});
}

Term Program::constant(double value, DType dtype) {
  return append({.opcode = Opcode::constant, .dtype = dtype, .constant = value});
}

Term Program::cast(Term value, DType dtype) {
  if (value.dtype() == dtype) return value;
  return append({.opcode = Opcode::cast, .dtype = dtype, .operands = {value.index, -1, -1}});
}

Term Program::apply(Opcode opcode, std::initializer_list<Term> operands) {
  const DType dtype = std::prev(operands.end())->dtype();
  Instruction instruction{.opcode = opcode, .dtype = result_dtype(opcode, dtype)};
  size_t position = 0;
  for (const Term& operand : operands) {
    const DType expected = opcode == Opcode::where && position == 0 ? bool_ : dtype;
    check<Error>(operand.dtype() == expected, "a program mixes {} with {} without a cast", operand.dtype(), expected);
    instruction.operands[position++] = operand.index;
  }
  return append(instruction);
}

bool Program::reduces() const {
  return std::any_of(results_.begin(), results_.end(), [](const Result& result) { return result.reduction; });
}

ProgramSize Program::size() const {
  ProgramSize size{std::ranges::count(code_, Opcode::load, &Instruction::opcode) + std::ssize(results_),
                   std::ssize(code_)};
  for (const Result& result : results_) {
    if (result.reduction) size.reduced_bytes += item_size(code_[result.value].dtype);
  }
  return size;
}

std::string Program::fingerprint() const {
  CacheKey key;
  key.add(std::ssize(code_));
  for (const auto& [opcode, dtype, input, operands, constant] : code_) {
    const std::array<int16_t, 4> indices{input, operands[0], operands[1], operands[2]};
    key.add(static_cast<int64_t>(opcode) << 8U | static_cast<int64_t>(dtype));
    key.add(std::bit_cast<int64_t>(indices));
    key.add(std::bit_cast<int64_t>(constant));
  }
  for (const Result& output : results_) {
    key.add(int64_t{output.value} << 8U | static_cast<int64_t>(output.reduction.value_or(Opcode::load)));
  }
  return std::string(key.bytes());
}

Program program_of(const Op& op, Arrays inputs) {
  Program program;
  op.program(inputs, program);
  return program;
}

void run_program(const Program& program, Arrays inputs, Arrays outputs) {
  kernels::run_program[outputs[0].device](program, inputs, outputs);
}

Kernel prepare_program(const Program& program, Arrays inputs, Arrays outputs) {
  const Device device = outputs[0].device;
  if (kernels::prepare_program.has(device)) return kernels::prepare_program[device](program, inputs, outputs);
  return std::bind_front(kernels::run_program[device], program);
}

void copy_array(const Array& source, const Array& destination) {
  const bool is_same_form = source.dtype == destination.dtype && source.sizes == destination.sizes;
  // An operator that works in its input's memory.
  if (is_same_form && source.data == destination.data && source.strides == destination.strides) return;
  if (destination.count() == 0) return;
  // A row of a loop is copied in less time than a program takes to set up.
  constexpr int64_t small_bytes = 32768;
  if (is_same_form && source.device.is_cpu() && destination.device.is_cpu() && source.bytes() <= small_bytes &&
      is_row_major(source) && is_row_major(destination)) {
    std::memmove(destination.data, source.data, source.bytes());
    return;
  }
  const bool is_kernel_argument = source.device.is_cpu() && source.rank() == 0;
  if (source.device != destination.device && !is_kernel_argument) return transfer(source, destination);
  Program program;
  program.store(program.load(0, source.dtype).cast(destination.dtype));
  run_program(program, Arrays::List{&source}, Arrays::List{&destination});
}

void copy_arrays(Arrays sources, Arrays destinations) {
  constexpr int max_together = 8;
  const auto goes_with = [&](int first, int i) {
    const Array& model = destinations[first];
    return !model.device.is_cpu() && sources[i].device == model.device && destinations[i].device == model.device &&
           destinations[i].sizes == model.sizes && memory_order(destinations[i]) == memory_order(model);
  };
  for (int first = 0, end = 0; first < sources.size(); first = end) {
    end = first + 1;
    while (end < std::min(sources.size(), first + max_together) && goes_with(first, first) && goes_with(first, end))
      ++end;
    if (end == first + 1) {
      copy_array(sources[first], destinations[first]);
      continue;
    }
    Program program;
    for (int i = first; i < end; ++i)
      program.store(program.load(i - first, sources[i].dtype).cast(destinations[i].dtype));
    run_program(program, Arrays::List(sources.begin() + first, sources.begin() + end),
                Arrays::List(destinations.begin() + first, destinations.begin() + end));
  }
}

Tensor dense_copy(const Array& source) {
  Tensor copy = allocate(dense_like("copy", source, source.dtype, source.sizes));
  copy_array(source, array_of(copy));
  return copy;
}

void fill_array(const Array& destination, const Scalar& value) {
  alignas(16) std::array<std::byte, 16> element{};
  value.store(destination.dtype, element.data());
  copy_array({.dtype = destination.dtype, .data = element.data()}, destination);
}

Array broadcast_layout(std::string_view op, Arrays inputs, DType dtype) {
  Ints sizes = inputs[0].sizes;
  for (int i = 1; i < inputs.size(); ++i) {
    if (inputs[i].sizes != sizes) sizes = broadcast_sizes(op, sizes, inputs[i].sizes);
  }
  const Device device = common_device(op, inputs);
  for (const Array* input : inputs) {
    if (input->sizes == sizes && !is_broadcast(*input)) {
      return dense_array(op, dtype, device, std::move(sizes), memory_order(*input));
    }
  }
  return dense_array(op, dtype, device, std::move(sizes));
}

Tensors evaluate(const Program& program, std::initializer_list<Tensor> inputs, const Ints& axes) {
  return call_all(Evaluate{program, axes}, {inputs.begin(), inputs.size()});
}

}  // namespace brim::detail
