#include "brim/ops/elementwise/elementwise_op.h"

#include "brim/framework/invoke.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"

namespace brim {
namespace detail {
namespace {

DType apply_domain(const Elementwise& op, DType dtype) {
  const auto require = [&](bool condition, std::string_view wanted) {
    check<TypeError>(condition, "{}: takes {} and was given {}; convert with astype", op.name, wanted, dtype);
  };
  const Domain domain = op.domain;
  if (domain == Domain::numbers || domain == Domain::real_numbers) require(dtype != bool_, "numbers");
  if (domain == Domain::real_numbers || domain == Domain::floating) require(!is_complex(dtype), "real numbers");
  if (domain == Domain::bits) require(!is_inexact(dtype), "bools or integers");
  if (domain == Domain::complex) require(is_complex(dtype), "complex numbers");
  return (domain == Domain::inexact || domain == Domain::floating) && !is_inexact(dtype) ? float32 : dtype;
}

class ElementwiseOp final : public Op {
 public:
  explicit ElementwiseOp(const Elementwise& definition) : definition_(definition) {}

  const Elementwise& definition() const { return definition_; }
  std::string_view name() const override { return definition_.name; }
  Traits traits() const override {
    return {.min_inputs = definition_.arity, .keeps = definition_.keeps, .broadcasts = definition_.arity > 1};
  }
  std::shared_ptr<Op> clone() const override { return std::make_shared<ElementwiseOp>(definition_); }

  Outputs infer(Arrays inputs) const override {
    const Program body = program_of(*this, inputs);
    Outputs outputs;
    outputs.push_back(broadcast_layout(name(), inputs, body.code()[body.results()[0].value].dtype));
    return outputs;
  }

  bool program(Arrays inputs, Program& program) const override {
    const DType common = common_dtype(inputs);
    // A formula with a condition only moves elements, so half types need no widening.
    const DType compute = definition_.has_condition ? common : compute_dtype(common);
    std::array<Term, 3> operands{};
    for (int i = 0; i < inputs.size(); ++i) {
      operands[i] = program.load(i, inputs[i].dtype).cast(i == 0 && definition_.has_condition ? bool_ : compute);
    }
    const Term result = definition_.formula(operands.data());
    program.store(result.dtype() == compute ? result.cast(common) : result);
    return true;
  }

  void run(Arrays inputs, Arrays outputs) const override { run_program(program_of(*this, inputs), inputs, outputs); }
  Kernel prepare(Arrays inputs, Arrays outputs) const override {
    return prepare_program(program_of(*this, inputs), inputs, outputs);
  }

  bool is_differentiable() const override { return definition_.gradient != nullptr; }
  Tensors gradient(const Backward& backward) const override {
    Tensors grads(definition_.arity);
    for (int i = 0; i < definition_.arity; ++i) {
      if (backward.needs(i)) grads[i] = definition_.gradient(backward, i);
    }
    return grads;
  }

 private:
  /// As in PyTorch, a 0-d tensor gives way to one that has axes, unless it is of a higher kind.
  DType common_dtype(Arrays inputs) const {
    std::optional<DType> strong;
    std::optional<DType> weak;
    for (int i = definition_.has_condition ? 1 : 0; i < inputs.size(); ++i) {
      std::optional<DType>& group = inputs[i].rank() > 0 ? strong : weak;
      try {
        group = promote_types(group.value_or(inputs[i].dtype), inputs[i].dtype);
      } catch (const TypeError& error) {
        fail<TypeError>("{}: {}", name(), error.what());
      }
    }
    return apply_domain(definition_,
                        strong && weak ? promote_weak(*strong, *weak) : strong.value_or(weak.value_or(bool_)));
  }

  const Elementwise& definition_;
};

/// Numbers become 0-d tensors, in a dtype that makes the operator's own promotion give the right result.
std::array<Tensor, 2> to_tensors(const Elementwise& op, const Operand& a, const Operand& b) {
  if (!a.is_number() && !b.is_number()) return {a.to_tensor(op.name, bool_), b.to_tensor(op.name, bool_)};
  const Operand& other = a.is_number() ? b : a;
  const Operand& number = a.is_number() ? a : b;
  DType dtype = apply_domain(op, promote_weak(other.dtype(), number.dtype()));
  // Arithmetic on half types runs in float32, so the number need not be rounded first.
  if (is_half(dtype) && op.gradient != nullptr && !op.has_condition && other.to_tensor(op.name, dtype).ndim() > 0) {
    dtype = float32;
  }
  return {a.to_tensor(op.name, dtype), b.to_tensor(op.name, dtype)};
}

}  // namespace

Tensor Elementwise::operator()(const Tensor& x) const { return std::move(invoke(ElementwiseOp(*this), {&x, 1})[0]); }

Tensor Elementwise::operator()(const Operand& a, const Operand& b) const {
  return std::move(invoke(ElementwiseOp(*this), to_tensors(*this, a, b))[0]);
}

Tensor Elementwise::operator()(const Tensor& condition, const Operand& a, const Operand& b) const {
  const auto [first, second] = to_tensors(*this, a, b);
  return std::move(invoke(ElementwiseOp(*this), std::array{condition, first, second})[0]);
}

void Elementwise::update(Tensor& target, const Operand& other) const {
  const ElementwiseOp op(*this);
  const Tensor operand = to_tensors(*this, target, other)[1];
  const Arrays::List inputs{&array_of(target), &array_of(operand)};
  const Array result = infer_checked(op, inputs)[0];
  check(sizes_agree(result.sizes, inputs[0]->sizes), "{}: the result has shape {} and cannot replace one of shape {}",
        name, result.sizes, inputs[0]->sizes);
  check<TypeError>(promote_weak(target.dtype(), result.dtype) == target.dtype(),
                   "{}: the result is {} and cannot replace {}", name, result.dtype, target.dtype());

  const bool is_recorded = is_symbolic(operand) || (is_grad_enabled() && operand.requires_grad());
  if (is_exclusive(target) && !is_recorded && result.dtype == target.dtype() && result.device == target.device()) {
    const Tensor value = operand.value();
    op.run(Arrays::List{inputs[0], &array_of(value)}, Arrays::List{inputs[0]});
  } else if (target.is_cell()) {
    const TracerScope scope(operand);
    const auto untaped = no_grad();
    const CellLock lock({target.impl().cell.get()});
    target.assign((*this)(target, operand));
  } else {
    target = (*this)(target, operand).astype(target.dtype());
  }
}

void register_elementwise(std::initializer_list<const Elementwise*> definitions) {
  for (const Elementwise* definition : definitions) register_op(std::make_shared<ElementwiseOp>(*definition));
}

const Elementwise* find_elementwise(std::string_view name) {
  const auto op = is_registered(name) ? std::dynamic_pointer_cast<ElementwiseOp>(make_op(name, {})) : nullptr;
  return op ? &op->definition() : nullptr;
}

Tensor by_instructions(std::string_view name, const Tensors& inputs) {
  // clang-format off
  constexpr std::array<const char*, opcode_count> operators{"", "", "",
      "negative", "abs", "sign", "floor", "ceil", "round", "trunc", "conj", "imag",
      "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh",
      "erf", "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "arctan2", "maximum",
      "minimum", "bitwise_and", "bitwise_or", "bitwise_xor", "equal", "not_equal", "less", "less_equal", "where"};
  // clang-format on
  static_assert(std::string_view(operators.back()) == "where", "one for each Opcode, in their order");
  const Program program = program_of(*make_op(name, {}), arrays_of(inputs));
  Tensors values;
  for (const Instruction& step : program.code()) {
    Tensors operands;
    for (const int operand : step.operands) {
      if (operand >= 0) operands.push_back(values[operand]);
    }
    values.push_back(step.opcode == Opcode::load       ? inputs[step.input]
                     : step.opcode == Opcode::constant ? scalar_tensor(step.constant, step.dtype)
                     : step.opcode == Opcode::cast     ? operands[0].astype(step.dtype)
                                                       : brim::invoke(operators[size_t(step.opcode)], operands)[0]);
  }
  return values[program.results()[0].value];
}

bool is_exclusive(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  return tensor.impl_pointer().use_count() == 1 && impl.storage && impl.storage.use_count() == 1 && !impl.history &&
         !is_broadcast(impl.array) && current_tracer() == nullptr;
}

}  // namespace detail

Tensor Operand::to_tensor(std::string_view op, DType number_dtype) const {
  if (!number_) return tensor_;
  if (tensor_.defined()) return tensor_.astype(number_dtype);
  check(number_->fits(number_dtype), "{}: {} is out of range for {}", op, *number_, number_dtype);
  return detail::scalar_tensor(*number_, number_dtype);
}

}  // namespace brim
