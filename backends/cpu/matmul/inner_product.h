#pragma once

#include "brim/backends/cpu/matmul/panel.h"

// Winograd's inner product trades a multiplication for two additions, which some processors do beside their products:
//
//   x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1
//
// The last two terms, the excess, are summed once for each row and each column. x and w must be about equally large, so
// rows and columns are first balanced, by powers of two. The rounding is then a share of |x| * |w|, and a plain sum's
// is a share of the sum of |x[k] * w[k]|. Those are within a fixed factor if a row has more large elements than any
// column has small ones, since some large ones must then meet. Other rows are summed plainly.
namespace brim::detail::cpu {

/// The products take weights faster than the second-level cache gives them, so a slab of a panel stays in the first.
/// Each slab is summed by itself, less its own excess, which so cannot pile up and round the sum.
inline constexpr int64_t inner_slab_depth = 96;

/// What is known of each column of a balanced panel, in rows of numbers.
struct ColumnNotes {
  static int64_t rows(int64_t depth) { return 2 + divide_up(depth, inner_slab_depth); }

  /// What gives the weights back.
  float* scales() const { return data; }
  /// The sum of the terms w0 * w1.
  float* excess(int64_t slab) const { return data + (2 + slab) * pitch; }
  /// How many large elements a row must have, for all columns of the vector. It is infinite if no row will do.
  float* demands() const { return data + pitch; }

  ColumnNotes operator+(int64_t first) const { return {data + first, pitch}; }

  float* data = nullptr;
  int64_t pitch = 0;
};

/// A balanced copy of some rows. Each has its `depth` elements, after the numbers below.
struct BalancedRows {
  /// Where the row has what gives its elements back, and the sum of its terms -x0 * x1.
  static constexpr int scale = -1;
  static int64_t excess(int64_t slab) { return -2 - slab; }

  float* operator[](int64_t row) const { return data + row * pitch; }

  float* data = nullptr;
  int64_t pitch = 0;
  int64_t count = 0;
};

struct InnerProductKernels {
  /// Scales the columns in place. Their sums can then not overflow.
  void (*balance_panel)(float* panel, int64_t depth, int64_t columns, ColumnNotes notes);
  /// Copies the rows of the left side that meet all columns' demands, into memory of this thread's. `offsets` is some
  /// lists with an entry for each row, in each of which those rows are moved to the front. It fetches `next` meanwhile.
  BalancedRows (*balance_rows)(const PanelProduct& product, ColumnNotes notes, std::span<int64_t> offsets);
  /// For a whole panel of more than one vector. `left` takes the place of the product's left side.
  void (*multiply)(const PanelProduct& product, const BalancedRows& left, ColumnNotes notes);
};

/// Null unless they are faster on this processor.
const InnerProductKernels* inner_product_kernels();

}  // namespace brim::detail::cpu
