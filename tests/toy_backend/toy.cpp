#include "toy.h"

#include <brim/framework/util/check.h>
#include <brim/graph/passes/passes.h>
#include <brim/ops/kernels.h>

#include <cmath>

namespace brim::toy {

using namespace detail;

namespace {

/// Its memory holds every byte inverted, so any code that took it for the host's would read nonsense.
void copy_inverted(std::byte* to, const std::byte* from, size_t bytes) {
  std::transform(from, from + bytes, to, [](std::byte byte) { return ~byte; });
}

struct Memory final : Backend {
  std::byte* allocate(size_t bytes) const override {
    ++counts.buffers;
    return new std::byte[bytes];
  }
  void release(std::byte* data) const noexcept override {
    --counts.buffers;
    delete[] data;
  }
  void copy_to_device(std::byte* to, const std::byte* from, size_t bytes) const override {
    copy_inverted(to, from, bytes);
  }
  void copy_to_host(std::byte* to, const std::byte* from, size_t bytes) const override {
    copy_inverted(to, from, bytes);
  }
};

/// Where element `index`, in the row-major order of `space`, lies in an array that broadcasts to that.
std::byte* address(const Array& array, const Ints& space, int64_t index) {
  const Ints strides = broadcast_strides(array, space);
  int64_t offset = 0;
  for (size_t axis = space.size(); axis-- > 0; index /= space[axis]) offset += index % space[axis] * strides[axis];
  return array.data + offset * item_size(array.dtype);
}

double read(const Array& array, const std::byte* place) {
  alignas(16) std::array<std::byte, 16> bytes{};
  std::copy_n(place, item_size(array.dtype), bytes.begin());
  if (!array.device.is_cpu()) copy_inverted(bytes.data(), bytes.data(), bytes.size());
  return Scalar::load(array.dtype, bytes.data()).to<double>();
}

void write(const Array& array, std::byte* place, double value) {
  alignas(16) std::array<std::byte, 16> bytes{};
  Scalar(value).store(array.dtype, bytes.data());
  copy_inverted(place, bytes.data(), item_size(array.dtype));
}

double compute(Opcode opcode, double a, double b, double c = 0) {
  switch (opcode) {
    using enum Opcode;
    case cast:
    case conj:
      return a;
    case negative:
      return -a;
    case sqrt:
      return std::sqrt(a);
    case exp:
      return std::exp(a);
    case tanh:
      return std::tanh(a);
    case add:
      return a + b;
    case subtract:
      return a - b;
    case multiply:
      return a * b;
    case divide:
      return a / b;
    case maximum:
      return std::max(a, b);
    case equal:
      return a == b ? 1 : 0;
    case less:
      return a < b ? 1 : 0;
    case less_equal:
      return a <= b ? 1 : 0;
    case where:
      return a != 0 ? b : c;
    default:
      fail<Error>("toy: there is no instruction {}", static_cast<int>(opcode));
  }
}

/// One element at a time, in float64.
void interpret(const Program& program, Arrays inputs, Arrays outputs) {
  ++counts.programs;
  Ints space = outputs[0].sizes;
  for (const Array* input : inputs) space = broadcast_sizes("toy", space, input->sizes);
  const auto& results = program.results();
  for (int k = 0; k < outputs.size(); ++k) {
    if (!results[k].reduction) continue;
    check<Error>(results[k].reduction == Opcode::add, "toy: it reduces by sums only");
    for (int64_t i = 0; i < outputs[k].count(); ++i) write(outputs[k], address(outputs[k], outputs[k].sizes, i), 0);
  }
  for (int64_t i = 0; i < element_count("toy", space); ++i) {
    std::vector<double> values;
    for (const Instruction& step : program.code()) {
      const auto operand = [&](int k) { return step.operands[k] < 0 ? 0 : values[step.operands[k]]; };
      if (step.opcode == Opcode::load) {
        values.push_back(read(inputs[step.input], address(inputs[step.input], space, i)));
      } else {
        values.push_back(step.opcode == Opcode::constant ? step.constant
                                                         : compute(step.opcode, operand(0), operand(1), operand(2)));
      }
    }
    for (int k = 0; k < outputs.size(); ++k) {
      std::byte* place = address(outputs[k], space, i);
      write(outputs[k], place, values[results[k].value] + (results[k].reduction ? read(outputs[k], place) : 0));
    }
  }
}

}  // namespace

BRIM_AT_STARTUP {
  const Device device = register_backend("toy", *new Memory);
  kernels::run_program.set(device, interpret);
  register_pass({"toy_count", [](Draft& /*draft*/) { ++counts.plans; }, true, Pass::kernels, device});
}

}  // namespace brim::toy
