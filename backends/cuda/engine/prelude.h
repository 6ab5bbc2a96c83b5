#pragma once

#include <string>

namespace brim::detail::cuda {

/// Device source that precedes every kernel: the element types, addressing, `convert`, and the instructions that need
/// a function. It includes no header, so NVRTC needs no toolkit beside it.
const std::string& prelude();

}  // namespace brim::detail::cuda
