// This file is compiled once for each instruction set.

#include "brim/ops/cpu/panel.h"

#include <array>
#include <cstring>

// Scalable vectors cannot be kept in arrays.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/ops/cpu/panel.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Vector = hn::Vec<hn::ScalableTag<float>>;

constexpr hn::ScalableTag<float> d;
constexpr int64_t lanes = hn::MaxLanes(d);
// The sums of a block, a row of the panel and one factor fill the registers: 16 of them with AVX2, and else 32.
constexpr int most_rows = 6;
constexpr int most_vectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr bool has_safe_masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_MEM_OPS_MIGHT_FAULT;

HWY_INLINE Vector load_first(const float* from, int64_t count) {
  if constexpr (has_safe_masks) return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  HWY_ALIGN float buffer[lanes] = {};
  std::memcpy(buffer, from, count * sizeof(float));
  return hn::Load(d, buffer);
}

HWY_INLINE void store_first(Vector value, float* to, int64_t count) {
  if constexpr (has_safe_masks) return hn::BlendedStore(value, hn::FirstN(d, count), d, to);
  HWY_ALIGN float buffer[lanes];
  hn::Store(value, d, buffer);
  std::memcpy(to, buffer, count * sizeof(float));
}

template <int Count, int Vectors>
HWY_INLINE void finish(const PanelProduct& p, int64_t first, Vector (&sums)[Count][Vectors]) {
  const Epilogue epilogue = p.epilogue;
  const int64_t last_lanes = p.columns - (Vectors - 1) * lanes;
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    float* out = p.out[first + row];
    const float* addend = epilogue.addend.data != nullptr ? epilogue.addend[first + row] : nullptr;
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) {
      const bool is_whole = i < Vectors - 1 || last_lanes == lanes;
      Vector sum = sums[row][i];
      if (addend != nullptr)
        sum += is_whole ? hn::LoadU(d, addend + i * lanes) : load_first(addend + i * lanes, last_lanes);
      if (epilogue.rectifies) sum = hn::IfThenZeroElse(hn::Le(sum, hn::Zero(d)), sum);
      is_whole ? hn::StoreU(sum, d, out + i * lanes) : store_first(sum, out + i * lanes, last_lanes);
    }
  }
}

template <int Count, int Vectors>
void multiply_block(const PanelProduct& p, int64_t first, const char* next, int64_t next_step) {
  const float* left[Count];
  Vector sums[Count][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Vectors; ++i) {
    const float* bias = p.epilogue.bias;
    const Vector start =
        bias == nullptr ? hn::Zero(d) : load_first(bias + i * lanes, std::min(lanes, p.columns - i * lanes));
#pragma GCC unroll 8
    for (int row = 0; row < Count; ++row) sums[row][i] = start;
  }
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    left[row] = p.left[first + row];
    for (int i = 0; i < Vectors * lanes; i += 16) {
      __builtin_prefetch(p.out[first + row] + i, 1, 2);
      if (p.epilogue.addend.data != nullptr) __builtin_prefetch(p.epilogue.addend[first + row] + i, 0, 2);
    }
  }

  const float* panel = p.panel;
  const int64_t step = p.step;
  for (int64_t k : p.segments) {
    const float* end = panel + p.depth * Vectors * lanes;
    do {
      __builtin_prefetch(next, 0, 2);
      Vector right[Vectors];
#pragma GCC unroll 8
      for (int i = 0; i < Vectors; ++i) right[i] = hn::LoadU(d, panel + i * lanes);
#pragma GCC unroll 8
      for (int row = 0; row < Count; ++row) {
        const Vector factor = hn::Set(d, left[row][k]);
#pragma GCC unroll 8
        for (int i = 0; i < Vectors; ++i) sums[row][i] = hn::MulAdd(factor, right[i], sums[row][i]);
      }
      k += step;
      next += next_step;
      panel += Vectors * lanes;
    } while (panel != end);
  }
  finish(p, first, sums);
}

template <size_t... Index>
constexpr auto block_kernels(std::index_sequence<Index...> /*all*/) {
  return std::array{multiply_block<Index % most_rows + 1, Index / most_rows + 1>...};
}

void multiply(const PanelProduct& p) {
  static constexpr auto kernels = block_kernels(std::make_index_sequence<most_rows * most_vectors>());
  const auto* by_rows = &kernels[(p.columns - 1) / lanes * most_rows];
  const int64_t blocks = divide_up(p.rows, most_rows);
  const int64_t depth = p.depth * std::ssize(p.segments);
  const int64_t next_step = p.next == nullptr ? 0 : std::min(64L, divide_up(p.next_size * 4, blocks * depth));
  const auto* next = reinterpret_cast<const char*>(p.next == nullptr ? p.panel : p.next);
  // A block of few rows would wait for its own sums, so the shortfall is shared out.
  const int64_t shortfall = blocks * most_rows - p.rows;
  for (int64_t block = 0, first = 0; block < blocks; ++block, next += next_step * depth) {
    const int64_t count = blocks < shortfall ? (p.rows - first) / (blocks - block) : most_rows - (block < shortfall);
    by_rows[count - 1](p, first, next, next_step);
    first += count;
  }
}

/// `from` holds up to a vector's worth of columns, of as many rows, and each column is contiguous.
template <bool IsWhole>
HWY_INLINE void transpose_square(Matrix to, Matrix from, int64_t rows, int64_t columns) {
  Vector lines[lanes];
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    const float* column = from.data + i * from.column_stride;
    lines[i] = IsWhole ? hn::LoadU(d, column) : i < columns ? load_first(column, rows) : hn::Zero(d);
  }
#if HWY_TARGET != HWY_SCALAR
  // Each round moves one bit of an element's lane into the number of its vector, and one the other way.
#pragma GCC unroll 4
  for (int round = 1; round < lanes; round *= 2) {
    Vector sorted[lanes];
#pragma GCC unroll 16
    for (int i = 0; i < lanes / 2; ++i) {
      sorted[i] = hn::ConcatEven(d, lines[2 * i + 1], lines[2 * i]);
      sorted[i + lanes / 2] = hn::ConcatOdd(d, lines[2 * i + 1], lines[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) lines[i] = sorted[i];
  }
#endif
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    if (!IsWhole && i >= rows) break;
    float* row = to.data + i * to.row_stride;
    IsWhole || columns == lanes ? hn::StoreU(lines[i], d, row) : store_first(lines[i], row, columns);
  }
}

void transpose(Matrix to, Matrix from, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += lanes) {
    for (int64_t row = 0; row < rows; row += lanes) {
      const Matrix target{to.data + row * to.row_stride + column, to.row_stride};
      const Matrix source{from.data + row + column * from.column_stride, 1, from.column_stride};
      if (row + lanes <= rows && column + lanes <= columns) {
        transpose_square<true>(target, source, lanes, lanes);
      } else {
        transpose_square<false>(target, source, std::min(lanes, rows - row), std::min(lanes, columns - column));
      }
    }
  }
}

void copy(Matrix to, Matrix from, int64_t rows, int64_t columns) {
  if (to.column_stride != 1 || (columns == 1 && to.row_stride == 1)) {
    std::swap(to.row_stride, to.column_stride);
    std::swap(from.row_stride, from.column_stride);
    std::swap(rows, columns);
  }
  if (to.column_stride == 1 && from.column_stride == 1) {
    if (to.row_stride == columns && from.row_stride == columns) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row, to.data += to.row_stride, from.data += from.row_stride) {
      int64_t i = 0;
      for (; i + lanes <= columns; i += lanes) hn::StoreU(hn::LoadU(d, from.data + i), d, to.data + i);
      if (i < columns) store_first(load_first(from.data + i, columns - i), to.data + i, columns - i);
    }
  } else if (to.column_stride == 1 && std::abs(from.row_stride) == 1 && std::min(rows, columns) >= 4) {
    if (from.row_stride < 0) {
      to = {to.data + (rows - 1) * to.row_stride, -to.row_stride};
      from.data -= rows - 1;
    }
    transpose(to, from, rows, columns);
  } else {
    for (int64_t column = 0; column < columns; ++column, to.data += to.column_stride, from.data += from.column_stride) {
      for (int64_t row = 0; row < rows; ++row) to.data[row * to.row_stride] = from.data[row * from.row_stride];
    }
  }
}

}  // namespace

const PanelKernels* find_kernels() {
  static constexpr PanelKernels kernels{lanes, most_vectors * lanes, HWY_NATIVE_FMA != 0, multiply, copy};
  return &kernels;
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(find_kernels);

const PanelKernels& panel_kernels() { return *HWY_DYNAMIC_DISPATCH(find_kernels)(); }

}  // namespace brim::detail::cpu
#endif
