#include "brim/ops/cuda/resample.h"

#include "brim/framework/check.h"
#include "brim/ops/cuda/axis_table.h"
#include "brim/ops/cuda/sweep.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

constexpr int64_t most_repeats = 8;
/// What a thread's sums may take up in registers.
constexpr int64_t most_sum_bytes = 128;

/// A thread first copies its whole vector as if every item were plain, which most of a pad's gradient is. It then
/// sums the others, and overwrites them.
constexpr std::string_view resample_source = R"(
struct Term { int64 from, step, length; double weight; };
struct Axis { int64 plain_begin, plain_length, shift; const int64* starts; const Term* terms; };
struct Arguments { Sweep sweep; Slot zero; Axis axes[rank]; };
using Sums = Sum[most_repeats][width];

template <class S> S scaled(Weight weight, S value) {
  if constexpr (is_complex<S>) return {weight * value.re, weight * value.im};
  else return weight * value;
}

inline bool is_plain(const Axis& axis, Index index, int length = 1) {
  return index >= Index(axis.plain_begin) && index + length <= Index(axis.plain_begin + axis.plain_length);
}

template <int I> void add_terms(const Arguments& a, const Index (&indices)[rank], Index offset, Weight weight,
                                int copies, Sums& sums) {
  if constexpr (I == rank) {
    Item values[most_repeats];
    UNROLLED for (int r = 0; r < most_repeats; ++r) {
      values[r] = a.sweep.from[offset + (r < copies ? r : 0) * Index(a.sweep.step)];
    }
    UNROLLED for (int r = 0; r < most_repeats; ++r) {
      UNROLLED for (int w = 0; w < width; ++w) sums[r][w] = sums[r][w] + scaled(weight, convert<Sum>(values[r].at[w]));
    }
  } else if constexpr (!is_changed(I)) {
    add_terms<I + 1>(a, indices, offset + indices[I] * a.sweep.stride(I), weight, copies, sums);
  } else {
    const Axis& axis = a.axes[I];
    const Index index = indices[I], entry = index < Index(axis.plain_begin) ? index : index - Index(axis.plain_length);
    const bool plain = is_plain(axis, index);
    const int64 end = plain ? 1 : axis.starts[entry + 1];
    ROLLED for (int64 t = plain ? 0 : axis.starts[entry]; t < end; ++t) {
      const Term term = plain ? Term{index + axis.shift, 0, 1, 1} : axis.terms[t];
      const Weight factor = weight * (is_integer<Weight> ? Weight(convert<int64>(term.weight)) : Weight(term.weight));
      ROLLED for (Index i = 0; i < Index(term.length); ++i) {
        const Index from = Index(term.from) + i * Index(term.step);
        add_terms<I + 1>(a, indices, offset + from * a.sweep.stride(I), factor, copies, sums);
      }
    }
  }
}

inline void sum_item(const Arguments& a, Index position) {
  const Sweep& sweep = a.sweep;
  const int copies = sweep.copies(position + 1);
  if (copies == 0) return;
  Index indices[rank], rest = position;
  UNROLLED for (int i = rank - 1; i >= 0; --i) indices[i] = peel(rest, sweep.nest.sizes[i], i == 0);
  Sums sums;
  UNROLLED for (int i = 0; i < most_repeats * width; ++i) sums[i / width][i % width] = element<Sum>(a.zero);
  add_terms<0>(a, indices, 0, 1, copies, sums);
  UNROLLED for (int r = 0; r < most_repeats; ++r) {
    Item item;
    UNROLLED for (int w = 0; w < width; ++w) item.at[w] = convert<T>(sums[r][w]);
    if (r < copies) sweep.to[position + r * Index(sweep.period)] = item;
  }
}

// True if the `length` items from here on are plain and lie on one line.
inline bool locate(const Arguments& a, Index position, int length, Index& offset) {
  bool plain = true;
  offset = 0;
  UNROLLED for (int i = rank - 1; i >= 0; --i) {
    const Index index = peel(position, a.sweep.nest.sizes[i], i == 0);
    if (is_changed(i) || i == rank - 1) plain = plain && is_plain(a.axes[i], index, i == rank - 1 ? length : 1);
    offset += (is_changed(i) ? index + Index(a.axes[i].shift) : index) * a.sweep.stride(i);
  }
  return plain;
}

inline void copy(const Sweep& sweep, const Index (&offsets)[items], uint32 pending, int copies, Item* __restrict__ to,
                 const Item* __restrict__ from) {
#pragma unroll(items <= 4 ? 4 : 2)
  for (int r = 0; r < copies; ++r, to += Index(sweep.period), from += Index(sweep.step)) {
    Pack<Item, items> vector;
    UNROLLED for (int j = 0; j < items; ++j) vector.at[j] = pending >> j & 1 ? Item{} : from[offsets[j]];
    store(vector, to);
  }
}

KERNEL(Arguments a) {
  const Sweep& sweep = a.sweep;
  constexpr uint32 all = (1 << items) - 1;
  for (Index vector = first_thread(); vector < sweep.vectors(); vector += thread_count()) {
    const Index position = vector * items;
    uint32 pending = all;  // a bit for each item
    const int copies = sweep.copies(position + items);
    if (has_plain && copies == sweep.copies(position + 1)) {
      Index offsets[items];
      pending = 0;
      if (locate(a, position, items, offsets[0])) {
        UNROLLED for (int j = 1; j < items; ++j) offsets[j] = offsets[j - 1] + sweep.stride(rank - 1);
      } else {
        UNROLLED for (int j = 0; j < items; ++j) pending |= uint32(!locate(a, position + j, 1, offsets[j])) << j;
      }
      if (pending != all) copy(sweep, offsets, pending, copies, sweep.to + position, sweep.from);
    }
    ROLLED for (; pending != 0; pending &= pending - 1) sum_item(a, position + __ffs(pending) - 1);
  }
}
)";

bool is_identity(const AxisMap& map, int64_t input_size, int64_t output_size) {
  if (input_size != output_size || map.size() != 1) return false;
  return map[0].length == input_size && map[0].weight == 1 && map[0].to_step == 1 && map[0].from_step == 1;
}

void resample(const AxisMaps& maps, double zero, const Array& input, const Array& output) {
  if (output.count() == 0) return;
  if (input.count() == 0) return fill_array(output, 0);
  if (input.rank() == 0) return copy_array(input, output);

  const DType sum = is_inexact(input.dtype) ? compute_dtype(input.dtype) : uint64;
  const Ints order = memory_order(output);
  const StagedOutput dense(output, output.dtype, order);
  Sweep sweep(input, *dense, order,
              [&](int axis) { return !is_identity(maps[axis], input.sizes[axis], output.sizes[axis]); });
  const int64_t width = sweep.axes.back().changed < 0 ? sweep.widen(vector_bytes) : 1;

  Words rest;
  rest.add_element(is_complex(sum) ? Scalar(std::complex(zero, zero)) : Scalar(zero), sum);
  bool has_plain = true;
  std::vector<std::shared_ptr<const AxisTable>> tables;
  for (const Sweep::Axis& axis : sweep.axes) {
    const AxisTable table =
        axis.changed < 0 ? AxisTable{{0, axis.size}} : *tables.emplace_back(table_of(maps[axis.changed], axis.size));
    has_plain = has_plain && table.plain.length > 0;
    rest.add(table.plain, table.starts, table.terms);
  }
  sweep.launch(text("using T = {};\nusing Sum = {};\nusing Weight = {};\nconstexpr int width = {};\n"
                    "constexpr bool has_plain = {};\nusing Item = Pack<T, width>;\n",
                    input.dtype, sum, real_dtype(sum), width, has_plain),
               resample_source, has_plain ? sweep.items_per_vector() : 1,
               std::clamp<int64_t>(most_sum_bytes / (width * item_size(sum)), 1, most_repeats), rest);
  dense.commit();
}

}  // namespace

Kernel resample_kernel(AxisMaps maps, double zero) {
  return [maps = std::move(maps), zero](Arrays inputs, Arrays outputs) { resample(maps, zero, inputs[0], outputs[0]); };
}

}  // namespace brim::detail::cuda
