#pragma once

#include <string>

#include "brim/graph/dataflow.h"

namespace brim::detail {

/// Says which condition on the inputs' sizes has failed. `values` are those of the call so far, by their ids.
std::string guard_message(const Dataflow& flow, const Guard& guard, const Tensors& values);

}  // namespace brim::detail
