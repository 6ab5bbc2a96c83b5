#pragma once

#include "brim/framework/op.h"

namespace brim::detail::cpu {

/// The role of `matmul`.
struct MatrixProduct {};

/// The most axes that `prepare_matmul` takes.
inline constexpr int max_matmul_axes = 12;

/// In float32. The operands have at least two axes, and their batch axes broadcast.
Kernel prepare_matmul(const Array& a, const Array& b, const Array& product);

}  // namespace brim::detail::cpu
