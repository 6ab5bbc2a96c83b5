#pragma once

#include "brim/framework/tensor.h"

namespace brim::detail {

/// A matrix in 8 or 4 bits. Its columns are cut into groups, and an element is
///
///     rows[0][r] * columns[0][c] * scale / 255 * (code / 2^bits - zero / 256) + rows[1][r] * columns[1][c]
///
/// with the scale and the zero of its row and group. Rows and columns are padded to whole panels and groups.
struct QuantizedMatrix {
  static constexpr int64_t panel_rows = 16;
  /// More could overflow a sum of 32 bits.
  static constexpr int64_t max_group_size = 256;

  /// uint8 (panels, groups, group size / 8, bits / 4, 16, 4). Each 4 bytes are a little-endian word with neighbouring
  /// codes of one row: the even ones in its low half and the odd ones in its high half, each from the lowest bits up.
  /// A shift and a mask then give a pair of 16-bit factors in each lane.
  Tensor codes;
  /// uint8 (panels, groups, 2, 16): the scales, then the zeros.
  Tensor scales;
  /// Floating, (2, rows) and (2, columns). Their dtype is the matrix's.
  Tensor rows, columns;
};

/// Of a floating matrix that is finite and not empty. `group_size` is a multiple of 8.
QuantizedMatrix quantize_matrix(const Tensor& matrix, int64_t bits, int64_t group_size);
Tensor dequantize(const QuantizedMatrix& matrix);
/// The rows at a vector of indices, none of them negative.
Tensor dequantize_rows(const QuantizedMatrix& matrix, const Tensor& indices);
/// `x` times the transposed matrix. On the CPU each group of `x` is rounded to 16 bits of its largest element.
Tensor quantized_matmul(const Tensor& x, const QuantizedMatrix& matrix);

}  // namespace brim::detail
