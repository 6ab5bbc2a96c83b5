#pragma once

#include "brim/framework/array.h"

namespace brim::detail::cpu {

void last_writers(const Array& positions, const Array& output);

}  // namespace brim::detail::cpu
