#pragma once

#include "brim/autograd/autograd.h"
#include "brim/graph/control/operators.h"

// What the gradients of loops and branches share: each is an operator of the same kind, on a body that is traced here.
namespace brim::detail {

/// Which of a body's inputs and outputs a gradient passes. Zeros sent through the others could turn into NaN.
struct Activity {
  /// The first `carries` outputs are the next step's inputs.
  Activity(const Dataflow& body, std::vector<bool> wanted, std::vector<bool> arriving, size_t carries);

  std::vector<bool> inputs;
  std::vector<bool> outputs;
};

/// For each output: whether a gradient can pass from it to an input that is marked, in any number of steps.
std::vector<bool> outputs_reached(const Dataflow& body, std::vector<bool> inputs, size_t carries);

/// The dtype, device and sizes of an input of the call. With `is_row`, those of one of its rows.
Array form_of(const Tensor& tensor, bool is_row = false);

/// `function`, which captures nothing, as a body. It is given inputs of these forms, and then the sizes.
Dataflow trace_closed(const std::vector<Array>& forms, const Shape& sizes, const TensorFunction& function);

/// Runs `body` on the tape, and gives the gradient of each input that is wanted, with zeros for none. `grads` has one
/// entry for each output. `visit` sees each value that a node makes, and may add it to the `targets`, whose gradients
/// follow in the result.
using VisitValue = std::function<void(ValueId id, Tensor& value, Tensors& targets)>;
Tensors pull_back(const Dataflow& body, Tensors inputs, const std::vector<bool>& wanted, const Tensors& grads,
                  const VisitValue& visit = {});

}  // namespace brim::detail
