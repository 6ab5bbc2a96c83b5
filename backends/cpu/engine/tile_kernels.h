#pragma once

#include "brim/ops/program.h"

namespace brim::detail::cpu {

/// One instruction on `count` adjacent elements. `out` may be one of the operands.
using TileKernel = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

// Each returns null for a combination that it does not cover. `operand` is the dtype of the last operand.
TileKernel vector_kernel(Opcode opcode, DType operand, DType result);
/// For float32, where the operand at `position` is one number.
TileKernel number_kernel(Opcode opcode, int position);
TileKernel scalar_kernel(Opcode opcode, DType operand);
TileKernel cast_kernel(DType from, DType to);

/// Combines each dense row into one element. `out` may be `rows`.
using RowFoldKernel = void (*)(float* out, const float* rows, int64_t count, int64_t columns);
inline constexpr int64_t min_folded_columns = 16;
/// Null unless it is for a sum or a maximum.
RowFoldKernel row_fold_kernel(Opcode combine);

}  // namespace brim::detail::cpu
