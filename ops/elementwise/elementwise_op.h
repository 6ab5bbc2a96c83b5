#pragma once

#include "brim/framework/catalog.h"
#include "brim/framework/op.h"
#include "brim/ops/program.h"

namespace brim::detail {

/// Which dtypes an elementwise operator takes, after promotion.
enum class Domain : uint8_t {
  all,
  numbers,       // not bool
  real_numbers,  // neither bool nor complex
  bits,          // bool and integers
  inexact,       // bool and integers become float32
  floating,      // likewise, and not complex
  complex,
};

/// The whole definition of an elementwise operator. Broadcasting, promotion and its kernels on every device follow.
struct Elementwise {
  std::string_view name;
  int arity;
  Domain domain;
  /// Its operands arrive promoted, and half types as float32.
  Term (*formula)(const Term* x);
  Keeps keeps = Keeps::nothing;
  /// The gradient of input `i`, which needs one. Null if the operator has no gradient.
  Tensor (*gradient)(const Backward& b, int i) = nullptr;
  /// Input 0 is a bool that takes no part in promotion.
  bool has_condition = false;

  Tensor operator()(const Tensor& x) const;
  Tensor operator()(const Operand& a, const Operand& b) const;
  Tensor operator()(const Tensor& condition, const Operand& a, const Operand& b) const;

  /// `target = target op other`, in the buffer of `target` if nothing else holds it.
  void update(Tensor& target, const Operand& other) const;
};

/// A formula of one instruction.
template <Opcode Code>
Term unary(const Term* x) {
  return x[0].with(Code);
}
template <Opcode Code>
Term binary(const Term* x) {
  return x[0].with(Code, x[1]);
}

/// An input as the operator computed on it. In its own dtype, say uint8, a rule's arithmetic could wrap.
inline Tensor wide_input(const Backward& b, int i) { return b.input(i).astype(compute_dtype(b.grad().dtype())); }

void register_elementwise(std::initializer_list<const Elementwise*> definitions);
/// Null for any other operator.
const Elementwise* find_elementwise(std::string_view name);
/// The same result from one operator for each instruction of the formula, for a format that has only those.
Tensor by_instructions(std::string_view name, const Tensors& inputs);

/// True if writing into the tensor's memory cannot be seen by any other handle, tape or trace.
bool is_exclusive(const Tensor& tensor);

}  // namespace brim::detail
