// This file is compiled once for each instruction set.

#include "brim/backends/cpu/matmul/inner_product.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "brim/backends/cpu/util/fixed_vectors.h"
#include "brim/backends/cpu/util/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/matmul/inner_product.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "brim/backends/cpu/matmul/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
namespace {

// Of each six terms, two pairs go through the adders and two stay plain, which keeps all four units busy. The second
// pair takes differences, -(x2 - w3) * (x3 - w2), so that the excess of positive numbers cancels.
constexpr int64_t period = 6;
constexpr auto excess_signs = [] {
  std::array<float, inner_slab_depth> signs{};
  for (size_t k = 0; k < signs.size(); k += period) {
    signs[k] = 1;
    signs[k + 2] = -1;
  }
  return signs;
}();

constexpr int max_rows = 8;  // of a block
/// In bytes. With few blocks, it is better to fetch every other cache line of a slab than only its start.
constexpr int64_t max_fetch_step = 128;

/// An element is large from this share of the root mean square on.
constexpr float large = 1.0F / 8;

/// The power of two that takes elements with that sum of squares to about 1 / (2 * depth).
HWY_INLINE float factor_for(float squares, int64_t depth) {
  const auto exponent = static_cast<int32_t>(std::bit_cast<uint32_t>(squares * static_cast<float>(depth)) >> 23U);
  constexpr int32_t bias = 127;
  return std::bit_cast<float>((bias + bias / 2 - (exponent + 1) / 2) << 23);
}

HWY_INLINE Vector ones_where(hn::Mask<decltype(d)> mask) { return hn::IfThenElseZero(mask, hn::Set(d, 1)); }

void balance_panel(float* panel, int64_t depth, int64_t columns, ColumnNotes notes) {
  const int64_t pitch = divide_up(columns, lanes) * lanes;
  const auto size = static_cast<float>(depth);
  for (int64_t first = 0; first < pitch; first += lanes) {
    float* weights = panel + first;
    Vector squares = hn::Zero(d);
    Vector zeros = hn::Zero(d);
    Vector others = hn::Zero(d);  // than whole 256ths, and than numbers as large as the first
    for (int64_t k = 0; k < depth; ++k) {
      const Vector w = load(weights + k * pitch);
      const Vector many = w * hn::Set(d, 256);
      squares = hn::MulAdd(w, w, squares);
      zeros += ones_where(w == hn::Zero(d));
      others += ones_where(hn::And(many != hn::Trunc(many), hn::Abs(w) != hn::Abs(load(weights))));
    }
    // Programs rely on exact sums of round numbers, and on masks, which have a zero or so in each column. Larger
    // weights would be scaled so far down that their products with small numbers lose digits.
    const auto is_empty = zeros == hn::Set(d, size);
    const auto is_in_range = hn::And(squares > hn::Set(d, 0x1p-120F), squares < hn::Set(d, 256 * size));
    const auto suits = hn::And(is_in_range, others > hn::Zero(d));
    const bool is_masked = hn::GetLane(hn::SumOfLanes(d, hn::IfThenElseZero(suits, zeros))) >= lanes / 2.0F;
    HWY_ALIGN float factors[lanes];
    hn::Store(hn::IfThenElseZero(suits, squares), d, factors);
    for (float& factor : factors) factor = factor > 0 && !is_masked ? factor_for(factor, depth) : 1;

    const Vector factor = hn::Load(d, factors);
    const Vector least = hn::Sqrt(squares / hn::Set(d, size)) * hn::Set(d, large);
    Vector small = hn::Set(d, std::ceil(size / 32));  // so that at least as many large elements meet
    for (int64_t k = 0; k < depth; ++k) {
      const Vector w = load(weights + k * pitch);
      small += ones_where(hn::Abs(w) < least);
      store(w * factor, weights + k * pitch);
    }
    for (int64_t slab = 0; slab * inner_slab_depth < depth; ++slab) {
      Vector excess = hn::Zero(d);
      for (int64_t k = slab * inner_slab_depth; k + period <= std::min(depth, (slab + 1) * inner_slab_depth);
           k += period) {
        const float* w = weights + k * pitch;
        excess += hn::MulSub(load(w), load(w + pitch), load(w + 2 * pitch) * load(w + 3 * pitch));
      }
      store(excess, notes.excess(slab) + first);
    }
    const Vector never = hn::Set(d, std::numeric_limits<float>::infinity());
    store(hn::IfThenZeroElse(is_empty, hn::Set(d, 1) / factor), notes.scales() + first);
    store(is_masked ? never : hn::MaxOfLanes(d, hn::IfThenElse(hn::Or(suits, is_empty), small, never)),
          notes.demands() + first);
  }
}

float sum_of_squares(const float* row, int64_t depth) {
  Vector sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t k = 0;
  for (; k + 4 * lanes <= depth; k += 4 * lanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) sums[i] = hn::MulAdd(load(row + k + i * lanes), load(row + k + i * lanes), sums[i]);
  }
  for (; k < depth; k += lanes) {
    const Vector x = load_first(row + k, std::min(lanes, depth - k));
    sums[0] = hn::MulAdd(x, x, sums[0]);
  }
  return hn::GetLane(hn::SumOfLanes(d, (sums[0] + sums[1]) + (sums[2] + sums[3])));
}

/// Returns how many elements are large.
HWY_INLINE int64_t balance_row(const float* from, float* to, int64_t depth, float squares) {
  const float factor = factor_for(squares, depth);
  const Vector least = hn::Set(d, std::sqrt(squares / static_cast<float>(depth)) * large);
  size_t count = 0;
  for (int64_t slab = 0, k = 0; k < depth; ++slab) {
    Vector excess = hn::Zero(d);
    const auto take = [&](Vector x, Vector signs) HWY_ATTR {
      count += hn::CountTrue(d, hn::Abs(x) > least);
      x *= hn::Set(d, factor);
      hn::Store(x, d, to + k);
      excess = hn::NegMulAdd(x * signs, hn::Reverse2(d, x), excess);
      k += lanes;
    };
    if (k + inner_slab_depth <= depth) {
#pragma GCC unroll 8
      for (int i = 0; i < inner_slab_depth; i += lanes) take(load(from + k), load(excess_signs.data() + i));
    } else {
      for (const float* signs = excess_signs.data(); k < depth; signs += lanes) {
        take(load_first(from + k, std::min(lanes, depth - k)),
             load_first(signs, std::clamp<int64_t>(depth / period * period - k, 0, lanes)));
      }
    }
    to[BalancedRows::excess(slab)] = hn::GetLane(hn::SumOfLanes(d, excess));
  }
  to[BalancedRows::scale] = 1 / factor;
  return static_cast<int64_t>(count);
}

BalancedRows balance_rows(const PanelProduct& p, ColumnNotes notes, std::span<int64_t> offsets) {
  thread_local Scratch scratch;
  const int64_t depth = p.depth * std::ssize(p.segments);
  float demand = 0;
  for (int64_t i = 0; i < p.columns; i += lanes) demand = std::max(demand, notes.demands()[i]);
  if (demand > static_cast<float>(depth)) return {};
  const int64_t before = divide_up(1 + divide_up(depth, inner_slab_depth), lanes) * lanes;
  const int64_t pitch = before + divide_up(depth, lanes) * lanes;
  BalancedRows rows{scratch.take<float>((p.rows + max_rows) * pitch) + before, pitch};
  const auto is_gap = [&](int64_t segment, int64_t next) { return next != segment + p.depth; };
  const bool is_one_run = std::ranges::adjacent_find(p.segments, is_gap) == p.segments.end();
  // Each row is measured while the one before is copied, which need then not wait for its sum.
  const auto joined = [&](int64_t row) -> const float* {
    if (is_one_run) return p.left[row] + p.segments[0];
    float* to = rows[row];
    for (const int64_t segment : p.segments) to = std::copy_n(p.left[row] + segment, p.depth, to);
    return rows[row];
  };
  const float* ahead = p.next;
  const int64_t ahead_step = divide_up(p.next_size, p.rows);
  const float* next = joined(0);
  float next_squares = sum_of_squares(next, depth);
  for (int64_t row = 0; row < p.rows; ++row) {
    const float* from = next;
    for (const float* end = std::min(ahead + ahead_step, p.next + p.next_size); ahead < end; ahead += lanes)
      __builtin_prefetch(ahead, 0, 2);
    for (int64_t k = 0; is_one_run && row + 3 < p.rows && k < depth; k += lanes)
      __builtin_prefetch(p.left[row + 3] + k);
    const float squares = next_squares;
    if (row + 1 < p.rows) next_squares = sum_of_squares(next = joined(row + 1), depth);
    const bool suits = squares > 0x1p-100F && squares < 0x1p100F &&
                       static_cast<float>(balance_row(from, rows[rows.count], depth, squares)) >= demand;
    if (!suits) continue;
    for (int64_t list = 0; rows.count < row && list < std::ssize(offsets); list += p.rows)
      std::swap(offsets[list + rows.count], offsets[list + row]);
    ++rows.count;
  }
  return rows;
}

struct Slab {
  int64_t index;
  const float* panel;
  int64_t depth;
  const float* excess;  // of the columns
  /// What is read next, which is fetched meanwhile.
  const char* next;
  int64_t next_step;
};

// The steps are in assembly, since the compiler would reorder them, and run out of registers.
HWY_INLINE Vector spread(const float* from) {
  Vector x;
  asm volatile("vbroadcastss %1, %0" : "=v"(x.raw) : "m"(*from));
  return x;
}

template <bool Subtracts, int Count, int Vectors>
HWY_INLINE void add_pair(const float* const (&left)[Count], int64_t k, const float* panel,
                         Vector (&sums)[Count][Vectors]) {
  Vector right[2 * Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < 2 * Vectors; ++i) right[i] = hn::Load(d, panel + i * lanes);
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    const Vector x0 = spread(left[row] + k);
    const Vector x1 = spread(left[row] + k + 1);
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) {
      __m512 a;
      __m512 b;
      if constexpr (Subtracts) {
        asm volatile("vsubps %6, %3, %1\n vsubps %5, %4, %2\n vfnmadd231ps %1, %2, %0"
                     : "+v"(sums[row][i].raw), "=&v"(a), "=&v"(b)
                     : "v"(x0.raw), "v"(x1.raw), "v"(right[i].raw), "v"(right[Vectors + i].raw));
      } else {
        asm volatile("vaddps %6, %3, %1\n vaddps %5, %4, %2\n vfmadd231ps %1, %2, %0"
                     : "+v"(sums[row][i].raw), "=&v"(a), "=&v"(b)
                     : "v"(x0.raw), "v"(x1.raw), "v"(right[i].raw), "v"(right[Vectors + i].raw));
      }
    }
  }
}

template <int Count, int Vectors>
HWY_INLINE void add_term(const float* const (&left)[Count], int64_t k, const float* panel,
                         Vector (&sums)[Count][Vectors]) {
  Vector right[Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Vectors; ++i) right[i] = hn::Load(d, panel + i * lanes);
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    const Vector x = spread(left[row] + k);
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i)
      asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sums[row][i].raw) : "v"(x.raw), "v"(right[i].raw));
  }
}

/// It is a function of its own, through memory, because GCC otherwise keeps moving the sums between registers.
template <int Count, int Vectors>
HWY_NOINLINE void multiply_block(const float* first, int64_t left_pitch, Slab& slab, float* stored) {
  constexpr int64_t pitch = Vectors * lanes;
  auto [index, panel, depth, excess, next, next_step] = slab;
  const float* left[Count];
#pragma GCC unroll 8
  for (int row = 0; row < Count; ++row) {
    left[row] = first + row * left_pitch + index * inner_slab_depth;
    asm("" : "+r"(left[row]));
  }
  Vector sums[Count][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Count * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] =
        hn::Set(d, first[i / Vectors * left_pitch + BalancedRows::excess(index)]) - load(excess + i % Vectors * lanes);
  }
  int64_t k = 0;
  for (; k + period <= depth; k += period, panel += period * pitch) {
    asm("" : "+r"(k));  // or the compiler advances a pointer for each load
    __builtin_prefetch(next);
    add_pair<false>(left, k, panel, sums);
    add_term(left, k + 4, panel + 4 * pitch, sums);
    __builtin_prefetch(next + next_step);
    add_pair<true>(left, k + 2, panel + 2 * pitch, sums);
    __builtin_prefetch(next + 2 * next_step);
    add_term(left, k + 5, panel + 5 * pitch, sums);
    next += 3 * next_step;
  }
#pragma GCC unroll 1
  for (; k < depth; ++k, panel += pitch) add_term(left, k, panel, sums);
  if (index > 0) combine<Opcode::add, true>(sums, lanes, [=](int row) { return stored + row * pitch; });
#pragma GCC unroll 32
  for (int i = 0; i < Count * Vectors; ++i) hn::Store(sums[i / Vectors][i % Vectors], d, stored + i * lanes);
  slab.next = next;
}

template <int Count, int Vectors>
HWY_INLINE void finish_block(const PanelProduct& p, const BalancedRows& rows, Place place, const float* stored,
                             const float* scales, const float* bias) {
  Vector sums[Count][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Count * Vectors; ++i) {
    const Vector scale = hn::Set(d, rows[place.first_row + i / Vectors][BalancedRows::scale]);
    sums[i / Vectors][i % Vectors] = hn::Load(d, stored + i * lanes) * scale;
  }
  scale_sums(sums, scales, bias);
  finish<false>(p.epilogue, p.out, place, sums);
}

template <int Vectors = 4>
void multiply(const PanelProduct& product, const BalancedRows& rows, ColumnNotes notes) {
  if constexpr (Vectors > 2) {
    if (product.columns <= (Vectors - 1) * lanes) return multiply<Vectors - 1>(product, rows, notes);
  }
  // The sums, two rows of the panel, two factors and two results of the adders fill the registers.
  constexpr int count = std::min(max_rows, 28 / Vectors - 2);
  constexpr int64_t pitch = Vectors * lanes;
  const PanelProduct p = product;  // which no store can change
  const int64_t depth = p.depth * std::ssize(p.segments);
  const int64_t blocks = divide_up(rows.count, count);
  const int64_t in_full_blocks = (rows.count - (count - 1) * blocks) * count;
  thread_local Scratch scratch;
  auto* stored = scratch.take<float>(blocks * count * pitch);
  HWY_ALIGN float bias[pitch];
  for (int64_t i = 0; i < pitch; i += lanes) {
    __builtin_prefetch(notes.scales() + i);
    if (p.epilogue.bias != nullptr) __builtin_prefetch(p.epilogue.bias + i);
  }
  const int64_t slabs = divide_up(depth, inner_slab_depth);
  for (int64_t index = 0; index < slabs; ++index) {
    const bool is_last = index + 1 == slabs;
    const float* panel = p.panel + index * inner_slab_depth * pitch;
    // Where the next panel follows, the slab before a short last one has already fetched its start.
    const bool runs_on = !is_last || (index > 0 && p.next == p.panel + depth * pitch);
    Slab slab{index,
              panel,
              std::min(inner_slab_depth, depth - index * inner_slab_depth),
              notes.excess(index),
              reinterpret_cast<const char*>(runs_on ? panel + inner_slab_depth * pitch : p.next),
              std::min<int64_t>(max_fetch_step, divide_up(2 * pitch * sizeof(float), blocks))};
    const float* next_excess = is_last ? notes.excess(0) + pitch : notes.excess(index + 1);
    for (int64_t i = 0; i < pitch; i += lanes) __builtin_prefetch(next_excess + i);
    // The last block may reach past the rows. It then reads what lies there, and stores none of it.
    for (int64_t row = 0; row < rows.count; row += row < in_full_blocks ? count : count - 1) {
      const Place place{row, std::min<int64_t>(row < in_full_blocks ? count : count - 1, rows.count - row), 0,
                        p.columns};
      for (int64_t i = row; is_last && i < row + place.rows; ++i) {
        fetch<1, Vectors>(p.out, i);
        if (p.epilogue.addend.exists()) fetch<1, Vectors>(p.epilogue.addend, i);
      }
      float* sums = stored + (slabs > 1 ? row * pitch : 0);
      (row < in_full_blocks ? multiply_block<count, Vectors>
                            : multiply_block<count - 1, Vectors>)(rows[row], rows.pitch, slab, sums);
      if (is_last && row == 0) copy_bias<Vectors>(p, bias);
      if (is_last) finish_block<count, Vectors>(p, rows, place, sums, notes.scales(), bias);
    }
  }
}

}  // namespace

const InnerProductKernels* find_inner_products() {
  static constexpr InnerProductKernels kernels{balance_panel, balance_rows, multiply<>};
  // That is Zen 5 and later. Intel's adders share their ports with the multipliers.
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect") ? &kernels : nullptr;
}
#else
const InnerProductKernels* find_inner_products() { return nullptr; }
#endif

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(find_inner_products);

const InnerProductKernels* inner_product_kernels() { return HWY_DYNAMIC_DISPATCH(find_inner_products)(); }

}  // namespace brim::detail::cpu
#endif
