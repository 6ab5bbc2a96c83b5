#pragma once

#include <string>
#include <vector>

#include "brim/autograd/autograd.h"
#include "brim/graph/dataflow.h"

namespace brim::detail {

/// The general graph of `function`, with dead nodes removed. Changes no state.
/// Inputs are named "input" or "input0", "input1", ..., and outputs likewise.
/// `assumptions`, if given, receives what else the graph relies on: settings, and the dtypes and shapes of cells.
Dataflow trace(const TensorFunction& function, const Tensors& examples,
               std::vector<std::function<bool()>>* assumptions = nullptr);

}  // namespace brim::detail
