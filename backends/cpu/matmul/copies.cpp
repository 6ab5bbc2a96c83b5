// Brings matrices into the layouts that the products read. This file is compiled once for each instruction set.

#include <utility>

#include "brim/backends/cpu/matmul/panel.h"
#include "brim/backends/cpu/util/fixed_vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/matmul/copies.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "brim/backends/cpu/util/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

/// `from` holds up to a vector's worth of columns, of as many rows, and each column is contiguous.
template <bool IsWhole, class T>
HWY_INLINE void transpose_square(Matrix to, const T* from, int64_t stride, int64_t rows, int64_t columns) {
  Vector lines[lanes];
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    const T* column = from + i * stride;
    lines[i] = IsWhole ? load(column) : i < columns ? load_first(column, rows) : hn::Zero(d);
  }
#if HWY_TARGET == HWY_AVX2
  // Moves between the halves of a vector are slow here, so only the last of three rounds makes any.
  Vector pairs[lanes];
#pragma GCC unroll 8
  for (int i = 0; i < lanes; i += 2) {
    pairs[i] = hn::InterleaveLower(d, lines[i], lines[i + 1]);
    pairs[i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const auto four = [&](int first) {
      const __m256 a = pairs[first + i / 2].raw;
      const __m256 b = pairs[first + i / 2 + 2].raw;
      return Vector{i % 2 == 0 ? _mm256_shuffle_ps(a, b, 0x44) : _mm256_shuffle_ps(a, b, 0xEE)};
    };
    lines[i] = hn::ConcatLowerLower(d, four(4), four(0));
    lines[i + 4] = hn::ConcatUpperUpper(d, four(4), four(0));
  }
#elif HWY_TARGET != HWY_SCALAR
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

template <class T>
void transpose(Matrix to, const T* from, int64_t stride, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += lanes) {
    for (int64_t row = 0; row < rows; row += lanes) {
      const Matrix target{to.data + row * to.row_stride + column, to.row_stride};
      const T* source = from + row + column * stride;
      if (row + lanes <= rows && column + lanes <= columns) {
        transpose_square<true>(target, source, stride, lanes, lanes);
      } else {
        transpose_square<false>(target, source, stride, std::min(lanes, rows - row), std::min(lanes, columns - column));
      }
    }
  }
}

template <class T>
void copy_from(Matrix to, const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns) {
  if (to.column_stride != 1 || (columns == 1 && to.row_stride == 1)) {
    std::swap(to.row_stride, to.column_stride);
    std::swap(row_stride, column_stride);
    std::swap(rows, columns);
  }
  if (to.column_stride == 1 && column_stride == 1) {
    if (to.row_stride == columns && row_stride == columns) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row, to.data += to.row_stride, from += row_stride) {
      int64_t i = 0;
      for (; i + lanes <= columns; i += lanes) store(load(from + i), to.data + i);
      if (i < columns) store_first(load_first(from + i, columns - i), to.data + i, columns - i);
    }
  } else if (to.column_stride == 1 && column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row, to.data += to.row_stride, from += row_stride) {
      const Vector value = hn::Set(d, *from);
      int64_t i = 0;
      for (; i + lanes <= columns; i += lanes) store(value, to.data + i);
      if (i < columns) store_first(value, to.data + i, columns - i);
    }
  } else if (to.column_stride == 1 && columns == 3 && to.row_stride == 3 && row_stride == 1 && rows >= lanes) {
    // The planes of a colour image. The last vector overlaps the one before it.
    for (int64_t done = 0; done < rows; done += lanes) {
      const int64_t row = std::min(done, rows - lanes);
      const T* red = from + row;
      hn::StoreInterleaved3(load(red), load(red + column_stride), load(red + 2 * column_stride), d, to.data + 3 * row);
    }
  } else if (to.column_stride == 1 && std::abs(row_stride) == 1 && std::min(rows, columns) >= 4) {
    if (row_stride < 0) {
      to = {to.data + (rows - 1) * to.row_stride, -to.row_stride};
      from -= rows - 1;
    }
    transpose(to, from, column_stride, rows, columns);
  } else {
    for (int64_t column = 0; column < columns; ++column, to.data += to.column_stride, from += column_stride) {
      for (int64_t row = 0; row < rows; ++row) to.data[row * to.row_stride] = from[row * row_stride];
    }
  }
}

void copy(Matrix to, ElementMatrix from, int64_t rows, int64_t columns) {
  const auto& [start, row_stride, column_stride] = from;
  start.is_half ? copy_from(to, start.as<BFloat16>(), row_stride, column_stride, rows, columns)
                : copy_from(to, start.as<float>(), row_stride, column_stride, rows, columns);
}

HWY_INLINE Vector joined(Vector low, Vector high) {
  return hn::Or(hn::BitCast(d, hn::ShiftRight<16>(hn::BitCast(words, low))), high);
}

/// `second` may be null.
template <class T>
HWY_INLINE void pair_adjacent(float* to, const T* first, const T* second, int64_t columns) {
  int64_t i = 0;
  for (; i + lanes <= columns; i += lanes)
    store(joined(load(first + i), second != nullptr ? load(second + i) : hn::Zero(d)), to + i);
  if (i == columns) return;
  const Vector high = second != nullptr ? load_first(second + i, columns - i) : hn::Zero(d);
  store_first(joined(load_first(first + i, columns - i), high), to + i, columns - i);
}

template <class T>
void pair_from(Matrix to, const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns) {
  if (rows == 3 && to.row_stride == 1 && to.column_stride == 2 && column_stride == 1 && columns >= lanes) {
    // The planes of a colour image, as in `copy_from`.
    for (int64_t done = 0; done < columns; done += lanes) {
      const int64_t column = std::min(done, columns - lanes);
      const T* red = from + column;
      hn::StoreInterleaved2(joined(load(red), load(red + row_stride)), joined(load(red + 2 * row_stride), hn::Zero(d)),
                            d, to.data + 2 * column);
    }
    return;
  }
  const bool are_pairs = sizeof(T) == 2 && row_stride == 1 && column_stride % 2 == 0 &&
                         reinterpret_cast<uintptr_t>(from) % sizeof(float) == 0;
  const int64_t done = are_pairs ? rows / 2 : 0;
  if (done > 0) copy_from(to, reinterpret_cast<const float*>(from), 1, column_stride / 2, done, columns);
  for (int64_t row = 2 * done; row < rows; row += 2) {
    float* target = to.data + row / 2 * to.row_stride;
    const T* first = from + row * row_stride;
    const T* second = row + 1 < rows ? first + row_stride : nullptr;
    if (to.column_stride == 1 && column_stride == 1) {
      pair_adjacent(target, first, second, columns);
      continue;
    }
    const auto bits = [](float x) { return std::bit_cast<uint32_t>(x); };
    for (int64_t i = 0, at = 0; i < columns; ++i, at += column_stride)
      target[i * to.column_stride] = std::bit_cast<float>(bits(first[at]) >> 16U | (second ? bits(second[at]) : 0));
  }
}

void pair_rows(Matrix to, ElementMatrix from, int64_t rows, int64_t columns) {
  const auto& [start, row_stride, column_stride] = from;
  start.is_half ? pair_from(to, start.as<BFloat16>(), row_stride, column_stride, rows, columns)
                : pair_from(to, start.as<float>(), row_stride, column_stride, rows, columns);
}

}  // namespace

void set_copies(PanelKernels& kernels) {
  kernels.copy = copy;
  kernels.pair_rows = pair_rows;
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
