// The gradient of a pad whose two borders copy different parts of an axis, as nearly all do. Each position then has
// its own copy and at most one run of others, which need no table. `resample` takes the rest.

#include <numeric>

#include "brim/backends/cuda/engine/sweep.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

/// So long a run of the innermost axis is loaded all at once.
constexpr int64_t max_unrolled_run = 2;
// Of each thread: the narrow items that it stores at once, and all its sums.
constexpr int64_t max_stored_bytes = 8;
constexpr int64_t max_folded_bytes = 64;

constexpr std::string_view fold_source = R"(
// The positions from `first` on, of which there are `length`, have more copies: `run` from `from + step * position` on.
struct Border { int64 first, length, from, step, run; };
struct Axis { int64 before; Border borders[2]; };
struct Arguments { Sweep sweep; Axis axes[rank]; };
using Sums = Sum[repeats][items][width];

struct Copies { Index own, other, run; };
inline Copies copies_of(const Arguments& a, int axis, Index position) {
  const Index stride = a.sweep.stride(axis);
  if (!is_changed(axis)) return {position * stride, 0, 0};
  Copies copies{(position + Index(a.axes[axis].before)) * stride, 0, 0};
  UNROLLED for (const Border& border : a.axes[axis].borders) {
    if (position < Index(border.first) || position >= Index(border.first + border.length)) continue;
    copies.other = (Index(border.from) + Index(border.step) * position) * stride;
    copies.run = border.run;
  }
  return copies;
}

// A thread's items lie in one row. Their loads wait for no branch, so that all are in flight at once.
__forceinline__ void add_row(const Arguments& a, const Copies (&row)[items], Index offset, Sums& sums) {
  constexpr int terms = is_changed(rank - 1) ? 1 + unrolled_run : 1;
  const Index stride = a.sweep.stride(rank - 1);
  Item values[repeats][items][terms];
  UNROLLED for (int i = 0; i < repeats * items * terms; ++i) {
    const int r = i / terms / items, j = i / terms % items, t = i % terms;
    const Item* from = a.sweep.parts[r].from + offset;
    values[r][j][t] = t == 0 ? from[row[0].own + j * stride] : t <= row[j].run ? from[row[j].other + (t - 1) * stride] : Item{};
  }
  UNROLLED for (int i = 0; i < repeats * items * terms * width; ++i) {
    const int w = i % width, t = i / width % terms, j = i / width / terms % items, r = i / width / terms / items;
    if (t <= row[j].run) sums[r][j][w] += convert<Sum>(values[r][j][t].at[w]);
  }
  UNROLLED for (int j = 0; j < items && has_long_runs; ++j) {
    _Pragma("unroll 8") for (Index t = unrolled_run; t < row[j].run; ++t) {
      UNROLLED for (int r = 0; r < repeats; ++r) {
        sums[r][j][0] += convert<Sum>(a.sweep.parts[r].from[offset + row[j].other + t * stride].at[0]);
      }
    }
  }
}

template <int I>
__forceinline__ void add_rows(const Arguments& a, const Index (&indices)[rank], const Copies (&row)[items], Index offset, Sums& sums) {
  if constexpr (I == rank - 1) {
    add_row(a, row, offset, sums);
  } else {
    const Copies copies = copies_of(a, I, indices[I]);
    ROLLED for (Index t = -1; t < copies.run; ++t) {
      add_rows<I + 1>(a, indices, row, offset + (t < 0 ? copies.own : copies.other + t * a.sweep.stride(I)), sums);
    }
  }
}

KERNEL_WITH_BOUNDS(a, block_threads, 4) {
  for (Index vector = first_thread(); vector < Index(a.sweep.vectors); vector += thread_count()) {
    Index indices[rank], rest = vector * items;
    UNROLLED for (int i = rank - 1; i >= 0; --i) indices[i] = peel(rest, a.sweep.nest.sizes[i], i == 0);
    Copies row[items];
    UNROLLED for (int j = 0; j < items; ++j) row[j] = copies_of(a, rank - 1, indices[rank - 1] + j);
    Sums sums;
    UNROLLED for (int i = 0; i < repeats * items * width; ++i) sums[i / width / items][i / width % items][i % width] = -0.0f;
    add_rows<0>(a, indices, row, 0, sums);
    UNROLLED for (int r = 0; r < repeats; ++r) {
      Pack<Item, items> result;
      UNROLLED for (int i = 0; i < items * width; ++i) result.at[i / width].at[i % width] = convert<T>(sums[r][i / width][i % width]);
      store(result, a.sweep.parts[r].to + vector * items);
    }
  }
}
)";

struct Border {
  int64_t first = 0;
  int64_t length = 0;
  int64_t from = 0;
  int64_t step = 0;
  int64_t run = 0;
};

struct FoldedAxis {
  int64_t before = 0;
  std::array<Border, 2> borders;
};

/// Nothing if the pad crops this axis, or if its borders copy the same position.
std::optional<FoldedAxis> folded(const PaddedAxis& axis, int64_t size, int64_t padded_size) {
  const int64_t after = padded_size - axis.before - size;
  if (axis.size != size || axis.before < 0 || after < 0) return {};
  FoldedAxis result{axis.before};
  for (const auto& [side, to, width] : {std::tuple{0, int64_t{0}, axis.before}, {1, axis.before + size, after}}) {
    if (width == 0) continue;
    const int64_t first = axis.at(to).from;
    const int64_t last = axis.at(to + width - 1).from;
    const int64_t step = last < first ? -1 : 1;
    if (axis.mode != PadMode::edge && (width >= size || std::abs(last - first) != width - 1)) return {};
    result.borders[side] = axis.mode == PadMode::edge
                               ? Border{first, 1, to, 0, width}
                               : Border{std::min(first, last), width, to - step * first, step, 1};
  }
  const auto& [one, other] = result.borders;
  const bool overlap = std::max(one.first, other.first) < std::min(one.first + one.length, other.first + other.length);
  return overlap ? std::nullopt : std::optional(result);
}

void fold(const std::vector<FoldedAxis>& axes, const Array& grad, const Array& result) {
  const Ints order = memory_order(result);
  const StagedOutput dense(result, result.dtype, order);
  Sweep sweep(grad, *dense, order, [&](int axis) { return grad.sizes[axis] != result.sizes[axis]; });
  const int64_t width = sweep.axes.back().changed < 0 ? sweep.widen(vector_bytes) : 1;
  Words rest;
  int64_t longest_run = 0;
  for (const Sweep::Axis& axis : sweep.axes) {
    const FoldedAxis found = axis.changed < 0 ? FoldedAxis() : axes[axis.changed];
    rest.add(found);
    longest_run = std::max(found.borders[0].run, found.borders[1].run);
  }
  const int64_t items = std::gcd(sweep.axes.back().size, std::max<int64_t>(1, max_stored_bytes / sweep.item_bytes));
  const int64_t repeats =
      std::clamp<int64_t>(max_folded_bytes / (items * width * item_size(compute_dtype(grad.dtype))), 1, 8);
  sweep.launch(text("using T = {};\nusing Sum = {};\nconstexpr int width = {}, unrolled_run = {};\n"
                    "constexpr bool has_long_runs = {};\nusing Item = Pack<T, width>;\n",
                    grad.dtype, compute_dtype(grad.dtype), width, std::min(longest_run, max_unrolled_run),
                    longest_run > max_unrolled_run),
               fold_source, items, repeats, rest);
  dense.commit();
}

Kernel prepare_fold(const Array& grad, const Array& result, std::span<const PaddedAxis> padded) {
  if (!is_floating(grad.dtype) || grad.rank() == 0 || padded[0].mode == PadMode::constant) return {};
  std::vector<FoldedAxis> axes;
  for (int axis = 0; axis < grad.rank(); ++axis) {
    const std::optional<FoldedAxis> found = folded(padded[axis], result.sizes[axis], grad.sizes[axis]);
    if (!found) return {};
    axes.push_back(*found);
  }
  return [axes](Arrays inputs, Arrays outputs) { fold(axes, inputs[0], outputs[0]); };
}

}  // namespace

BRIM_AT_STARTUP { kernels::pad_gradient.set(device(), prepare_fold); }

}  // namespace brim::detail::cuda
