#pragma once

#include "brim/graph/control/body.h"

namespace brim::detail {

/// True if the body gives, for a part of a batch, that part of what it gives for the whole. The first input, and any
/// other whose sizes differ between `whole` and `part`, has the batch on its first axis, as all outputs then do.
bool keeps_samples_apart(const Dataflow& body, const Layouts& whole, const Layouts& part, const Shape& sizes);

}  // namespace brim::detail
