// This file is compiled once for each instruction set.

#include "brim/backends/cpu/matmul/panel.h"

#include <array>
#include <cstring>

#include "brim/backends/cpu/util/fixed_vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/matmul/panel.cpp"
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
constexpr int max_rows = 6;
constexpr int max_vectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr bool has_safe_masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_MEM_OPS_MIGHT_FAULT;

/// How many columns share a factor from the left side.
enum class Sharing : uint8_t { all, four, none };

struct Lookahead {
  const char* next;
  int64_t step;  // in bytes, for each row of the panel
};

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

/// Keeps a NaN, and turns -0.0 into 0.0. The processor's maximum does only one of the two.
HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x); }

/// Adds, multiplies or divides each sum by the element of `rows(row)` in its column.
template <Opcode Code, bool IsWhole, int Count, int Vectors, class RowAt>
HWY_INLINE void combine(Vector (&sums)[Count][Vectors], int64_t last_lanes, const RowAt& rows) {
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    const float* from = rows(row);
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i, from += lanes) {
      const Vector x = IsWhole || i < Vectors - 1 ? hn::LoadU(d, from) : load_first(from, last_lanes);
      Vector& sum = sums[row][i];
      sum = Code == Opcode::add ? sum + x : Code == Opcode::multiply ? sum * x : sum / x;
    }
  }
}

template <bool IsWhole, int Count, int Vectors>
HWY_INLINE void finish(const PanelProduct& p, int64_t first, Vector (&sums)[Count][Vectors]) {
  const int64_t last_lanes = p.columns - (Vectors - 1) * lanes;
  if (const Rows earlier = p.epilogue.earlier; earlier.data != nullptr) {
    combine<Opcode::add, IsWhole>(sums, last_lanes, [&](int row) { return earlier[first + row]; });
  }
  const float* operands = p.epilogue.operands;
  for (const Opcode step : p.epilogue.steps) {
    const auto same_for_all = [=](int /*row*/) { return operands; };
    if (step == Opcode::add) {
      combine<Opcode::add, IsWhole>(sums, last_lanes, same_for_all);
    } else if (step == Opcode::multiply) {
      combine<Opcode::multiply, IsWhole>(sums, last_lanes, same_for_all);
    } else {
      combine<Opcode::divide, IsWhole>(sums, last_lanes, same_for_all);
    }
    operands += p.epilogue.operand_pitch;
  }
  if (const Rows addend = p.epilogue.addend; addend.data != nullptr) {
    combine<Opcode::add, IsWhole>(sums, last_lanes, [&](int row) { return addend[first + row]; });
  }
  if (p.epilogue.has_relu) {
#pragma GCC unroll 32
    for (int i = 0; i < Count * Vectors; ++i) sums[i / Vectors][i % Vectors] = relu(sums[i / Vectors][i % Vectors]);
  }
  const Rows out = p.out;
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    float* to = out[first + row];
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i, to += lanes) {
      IsWhole || i < Vectors - 1 ? hn::StoreU(sums[row][i], d, to) : store_first(sums[row][i], to, last_lanes);
    }
  }
}

template <int Count, int Vectors>
HWY_INLINE void fetch(Rows rows, int64_t first) {
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
#pragma GCC unroll 8
    for (int i = 0; i < Vectors * lanes; i += 16) __builtin_prefetch(rows[first + row] + i, 0, 2);
  }
}

/// The bytes of one of every four lanes: the next one after each `part` segments.
HWY_INLINE Vector pick_for(int64_t segment, int64_t part) {
  const int lane = (segment >= part ? 1 : 0) + (segment >= 2 * part ? 1 : 0) + (segment >= 3 * part ? 1 : 0);
  return hn::BitCast(d, hn::Set(hn::RebindToSigned<decltype(d)>(), 0x03020100 + lane * 0x04040404));
}

HWY_INLINE Vector picked(Vector x, Vector pick) {
  const hn::RebindToSigned<decltype(d)> words;
  return hn::BitCast(d, hn::TableLookupBytes(hn::BitCast(words, x), hn::BitCast(words, pick)));
}

/// Left to itself, GCC writes some sums over a factor, and has to move them back.
HWY_INLINE void add_product(Vector a, Vector b, Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

template <Sharing Kind, int Count, int Vectors>
HWY_INLINE void add_products(const PanelProduct& p, const float* const (&left)[Count], int64_t& k, const float* panel,
                             Vector pick, Vector (&sums)[Count][Vectors]) {
  Vector right[Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Vectors; ++i) right[i] = hn::LoadU(d, panel + i * lanes);
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    const float* from = left[row] + k;
    Vector factor = Kind != Sharing::all ? hn::Zero(d) : hn::Set(d, *from);
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i, from += lanes) {
      const bool is_whole = i < Vectors - 1 || (!has_safe_masks && p.columns == Vectors * lanes);
      if constexpr (Kind != Sharing::all)
        factor = is_whole ? hn::LoadU(d, from) : load_first(from, p.columns - i * lanes);
      if constexpr (Kind == Sharing::four) factor = picked(factor, pick);
      add_product(factor, right[i], sums[row][i]);
    }
  }
  k += p.step;
  asm("" : "+r"(k));  // or the compiler advances a pointer for each row
}

// A core that runs two threads gives each only half its instructions, so every one beside the products counts.
template <Sharing Kind, int Count, int Vectors>
void multiply_blocks(const PanelProduct& product, int64_t first, int64_t last, Lookahead& lookahead) {
  constexpr int64_t pitch = Vectors * lanes;
  const PanelProduct p = product;  // which no store can change
  auto [next, next_step] = lookahead;
  const int64_t paired =
      HWY_NATIVE_FMA && Kind == Sharing::all && Count > max_rows / 2 && next_step <= 32 ? p.depth / 2 * 2 * pitch : 0;
  HWY_ALIGN float bias[pitch];
  for (int i = 0; i < pitch; i += lanes) {
    const float* given = p.epilogue.bias;
    hn::Store(given == nullptr ? hn::Zero(d) : load_first(given + i, std::min(lanes, p.columns - i)), d, bias + i);
  }
  for (; first < last; first += Count) {
    asm("" : "+m"(bias));  // there are no registers to keep it in
    const float* left[Count];
    Vector sums[Count][Vectors];
#pragma GCC unroll 8
    for (int row = 0; row < Count; ++row) {
      left[row] = p.left[first + row];
#pragma GCC unroll 8
      for (int i = 0; i < Vectors; ++i) sums[row][i] = hn::Load(d, bias + i * lanes);
    }
    if (!p.is_out_cached) {
      fetch<Count, Vectors>(p.out, first);
      if (p.epilogue.addend.data != nullptr) fetch<Count, Vectors>(p.epilogue.addend, first);
    }
    if (p.ahead.data != nullptr) fetch<Count, Vectors>(p.ahead, first);
    const float* panel = p.panel;
    for (const int64_t& segment : p.segments) {
      int64_t k = segment;
      const Vector pick =
          pick_for(Kind == Sharing::four ? &segment - p.segments.data() : 0, std::ssize(p.segments) / 4);
      const float* end = panel + p.depth * pitch;
      for (const float* stop = panel + paired; panel != stop; next += 2 * next_step, panel += 2 * pitch) {
        __builtin_prefetch(next, 0, 2);
        add_products<Kind>(p, left, k, panel, pick, sums);
        add_products<Kind>(p, left, k, panel + pitch, pick, sums);
      }
      for (; panel != end; next += next_step, panel += pitch) {
        __builtin_prefetch(next, 0, 2);
        add_products<Kind>(p, left, k, panel, pick, sums);
      }
    }
    p.columns == pitch ? finish<true>(p, first, sums) : finish<false>(p, first, sums);
  }
  lookahead.next = next;
}

template <Sharing Kind, size_t... Index>
constexpr auto block_kernels(std::index_sequence<Index...> /*all*/) {
  return std::array{multiply_blocks<Kind, Index % max_rows + 1, Index / max_rows + 1>...};
}

template <Sharing Kind>
void multiply(const PanelProduct& p) {
  static constexpr auto kernels = block_kernels<Kind>(std::make_index_sequence<max_rows * max_vectors>());
  const auto* by_rows = &kernels[(p.columns - 1) / lanes * max_rows];
  if (p.rows == 0) return;
  const int64_t blocks = divide_up(p.rows, max_rows);
  const int64_t depth = p.depth * std::ssize(p.segments);
  const int64_t next_step = p.next == nullptr ? 0 : std::min(64L, divide_up(p.next_size * 4, blocks * depth));
  Lookahead lookahead{reinterpret_cast<const char*>(p.next == nullptr ? p.panel : p.next), next_step};
  // A block of few rows would wait for its own sums, so all blocks have about as many.
  const int64_t count = divide_up(p.rows, blocks);
  const int64_t in_full_blocks = (p.rows - (count - 1) * blocks) * count;
  by_rows[count - 1](p, 0, in_full_blocks, lookahead);
  if (in_full_blocks < p.rows) by_rows[count - 2](p, in_full_blocks, p.rows, lookahead);
}

/// One row has too few sums in a panel to keep the multipliers busy, so it takes several whole panels side by side.
void multiply_row(const PanelProduct& product, int64_t panels) {
  constexpr int64_t pitch = max_vectors * lanes;
  constexpr int together = 8 / max_vectors;
  const int64_t panel_size = product.depth * std::ssize(product.segments) * pitch;
  PanelProduct p = product;
  const auto advance = [&] {
    p.panel += panel_size;
    p.out.data += pitch;
    p.epilogue = p.epilogue + pitch;
  };
  for (; panels >= together; panels -= together) {
    Vector sums[together][1][max_vectors];
#pragma GCC unroll 8
    for (int i = 0; i < together * max_vectors; ++i) {
      sums[i / max_vectors][0][i % max_vectors] =
          p.epilogue.bias == nullptr ? hn::Zero(d) : hn::LoadU(d, p.epilogue.bias + i * lanes);
    }
    const float* panel = p.panel;
    for (const int64_t segment : p.segments) {
      const float* left = p.left[0] + segment;
      for (int64_t k = 0; k < p.depth; ++k, panel += pitch) {
        const Vector factor = hn::Set(d, left[k * p.step]);
#pragma GCC unroll 8
        for (int i = 0; i < together * max_vectors; ++i) {
          Vector& sum = sums[i / max_vectors][0][i % max_vectors];
          sum = hn::MulAdd(factor, hn::LoadU(d, panel + i / max_vectors * panel_size + i % max_vectors * lanes), sum);
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < together; ++i, advance()) finish<true>(p, 0, sums[i]);
  }
  for (; panels > 0; --panels, advance()) multiply<Sharing::all>(p);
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
  } else if (to.column_stride == 1 && from.column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row, to.data += to.row_stride, from.data += from.row_stride) {
      const Vector value = hn::Set(d, *from.data);
      int64_t i = 0;
      for (; i + lanes <= columns; i += lanes) hn::StoreU(value, d, to.data + i);
      if (i < columns) store_first(value, to.data + i, columns - i);
    }
  } else if (to.column_stride == 1 && columns == 3 && to.row_stride == 3 && from.row_stride == 1 && rows >= lanes) {
    // The planes of a colour image. The last vector overlaps the one before it.
    for (int64_t done = 0; done < rows; done += lanes) {
      const int64_t row = std::min(done, rows - lanes);
      const float* red = from.data + row;
      hn::StoreInterleaved3(hn::LoadU(d, red), hn::LoadU(d, red + from.column_stride),
                            hn::LoadU(d, red + 2 * from.column_stride), d, to.data + 3 * row);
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
  static constexpr PanelKernels kernels{lanes,
                                        max_vectors * lanes,
                                        HWY_NATIVE_FMA != 0,
                                        multiply<Sharing::all>,
                                        multiply<Sharing::none>,
                                        lanes >= 4 ? multiply<(lanes >= 4 ? Sharing::four : Sharing::none)> : nullptr,
                                        multiply_row,
                                        copy};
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
