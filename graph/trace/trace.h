#pragma once

#include <optional>

#include "brim/autograd/autograd.h"
#include "brim/framework/state/assumptions.h"
#include "brim/graph/dataflow.h"

namespace brim::detail {

/// The general graph of `function`, with dead nodes removed. Changes no state.
/// Inputs are named "input" or "input0", "input1", ..., and outputs likewise.
/// `assumptions`, if given, receives what else the graph relies on. With a `caller` that includes the Tensor handles
/// that the function captures, and a function that stores a traced tensor outside itself is refused.
Dataflow trace(const TensorFunction& function, const Tensors& examples, Assumptions* assumptions = nullptr,
               std::optional<Caller> caller = {});

}  // namespace brim::detail
