#pragma once

#include <nanobind/nanobind.h>

namespace brim::python {

/// Calls `function`, and tells `listener` of each frame that it enters and each line that is about to run.
/// Returns its result, and whether every line was seen, which a debugger can prevent.
nanobind::tuple call_with_hook(nanobind::handle listener, nanobind::handle function);

}  // namespace brim::python
