#pragma once

#include <string_view>

#include "brim/framework/array.h"

namespace brim::detail::cpu {

/// The axis that indices point into.
struct IndexedAxis {
  std::string_view op;
  int axis;
  bool allows_negative = true;
  const char* noun = "index";  // for messages
};

void take_along_axis(const IndexedAxis& along, const Array& x, const Array& indices, const Array& output);
void scatter_add(const IndexedAxis& along, const Array& x, const Array& indices, const Array& updates,
                 const Array& output);

}  // namespace brim::detail::cpu
