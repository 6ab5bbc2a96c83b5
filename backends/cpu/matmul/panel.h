#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "brim/framework/util/ints.h"
#include "brim/ops/program.h"

// The float32 matrix product under Brim's own convolutions and small matmuls. Its right side is a panel: a few vectors'
// worth of columns, with the rows one after another. Offsets and strides count elements.
namespace brim::detail::cpu {

struct Rows {
  float* data = nullptr;
  const int64_t* offsets = nullptr;

  float* operator[](int64_t row) const { return data + offsets[row]; }
};

/// What happens to a sum on its way out of the registers, in this order.
struct Epilogue {
  const float* bias = nullptr;  // one for each column
  /// The sums over earlier parts of the depth.
  Rows earlier;
  /// Each adds, multiplies or divides, by a row of `operands` that has a number for each column.
  std::span<const Opcode> steps;
  const float* operands = nullptr;
  int64_t operand_pitch = 0;
  Rows addend;
  bool has_relu = false;

  /// For the columns from `first` on.
  Epilogue operator+(int64_t first) const {
    Epilogue rest = *this;
    if (bias != nullptr) rest.bias += first;
    if (operands != nullptr) rest.operands += first;
    if (addend.data != nullptr) rest.addend.data += first;
    return rest;
  }
};

/// out[i][j] = the sum over segments s and k < depth of left[i][s + k * step] * panel[the next row][j].
struct PanelProduct {
  Rows left;
  int64_t rows;
  std::span<const int64_t> segments;
  int64_t depth;
  int64_t step = 1;
  const float* panel;
  int64_t columns;
  Rows out;
  Epilogue epilogue = {};
  /// What the caller reads next, which is fetched into the cache meanwhile. It need not all exist.
  const float* next = nullptr;
  int64_t next_size = 0;
  /// The same for what lies scattered: a run as long as a row of the panel, for each row.
  Rows ahead = {};
  /// Saves fetching `out` and the addend ahead.
  bool is_out_cached = false;
};

inline constexpr int64_t one_segment[] = {0};

struct Matrix {
  float* data;
  int64_t row_stride;
  int64_t column_stride = 1;
};

/// The kernels for the processor's widest vectors.
struct PanelKernels {
  int64_t lanes;
  /// The columns of a full panel.
  int64_t width;
  /// False without vectors that have a fused multiply-add.
  bool is_fast;
  void (*multiply)(const PanelProduct& product);
  /// The same with left[i][s + k * step + j]: each column has its own factors.
  void (*multiply_depthwise)(const PanelProduct& product);
  /// The same for groups of four columns. The segments come in four equal parts, and in each part all of a group take
  /// the factors of one of its columns.
  void (*multiply_by_fours)(const PanelProduct& product);
  /// `multiply` for one row, and so many whole panels that follow one another.
  void (*multiply_row)(const PanelProduct& product, int64_t panels);
  void (*copy)(Matrix to, Matrix from, int64_t rows, int64_t columns);

  /// The distance between the rows of a panel.
  int64_t pitch(int64_t columns) const { return divide_up(columns, lanes) * lanes; }
  /// Copies columns into a panel, and zeroes what is left of its last vector, which could be slow subnormal numbers.
  void pack(float* panel, Matrix from, int64_t rows, int64_t columns) const {
    if (columns % lanes != 0) std::fill_n(panel, rows * pitch(columns), 0.0F);
    copy({panel, pitch(columns)}, from, rows, columns);
  }
};

const PanelKernels& panel_kernels();

}  // namespace brim::detail::cpu
