#pragma once

#include "brim/graph/trace/hybrid_cache.h"
#include "convert.h"

namespace brim::python {

/// Calls `function(tensors)`, which returns a list of tensors and the structure that they came from.
/// Under a trace, it refuses a function that gives a new value to a plain tensor from outside.
detail::FlatResult call_flat(nb::handle function, const Tensors& tensors);

}  // namespace brim::python
