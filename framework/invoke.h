#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "brim/framework/attribute.h"
#include "brim/framework/tensor.h"

namespace brim {

/// Calls an operator by name: `invoke("pad", {x}, {{"widths", {1, 1}}, {"mode", "reflect"}})[0]`.
Tensors invoke(std::string_view name, const Tensors& inputs, const AttributeValues& attributes = {});

/// The names of all operators, sorted.
std::vector<std::string> list_ops();

namespace detail {

class Op;

/// The one path of every call: reads cells, then traces or executes, then records on the tape.
Tensors invoke(const Op& op, std::span<const Tensor> inputs);

/// Computes on values in memory, unseen by tracer and tape.
Tensors execute(const Op& op, std::span<const Tensor> inputs);

/// `op.expand` off the tape, which records the operator itself and not its parts.
std::optional<Tensors> expand_untaped(const Op& op, std::span<const Tensor> inputs);

/// Makes an operator known by its name. `prototype` holds the default of each attribute.
void register_op(std::shared_ptr<const Op> prototype);
bool is_registered(std::string_view name);
/// A new operator with the given attributes, and defaults for the rest.
std::shared_ptr<Op> make_op(std::string_view name, const AttributeValues& attributes);

}  // namespace detail
}  // namespace brim
