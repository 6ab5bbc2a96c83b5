#pragma once

#include <string>

#include "brim/framework/tensor.h"

namespace brim::detail {

/// `x`, or a ValueError with `message` unless all of `condition` is true. A graph checks at every run.
Tensor checked(const Tensor& x, const Tensor& condition, std::string message);

}  // namespace brim::detail
