#include "brim/backends/cuda/engine/axis_table.h"
#include "brim/backends/cuda/engine/sweep.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

constexpr int64_t max_repeats = 16;
/// What a thread's sums may take up in registers.
constexpr int64_t max_sum_bytes = 128;

/// A thread sums one item in several planes. Its neighbours take the next items, so the loads of a warp stay together.
constexpr std::string_view resample_source = R"(
struct Term { int64 from, step, length; double weight; };
struct Axis { int64 plain_begin, plain_length, shift; const int64* starts; const Term* terms; };
struct Arguments { Sweep sweep; Slot zero; Axis axes[rank]; };
using Sums = Sum[repeats][width];

template <class S> S scaled(Weight weight, S value) {
  if constexpr (is_complex<S>) return {weight * value.re, weight * value.im};
  else return weight * value;
}

template <int I> void add_terms(const Arguments& a, const Index (&indices)[rank], Index offset, Weight weight,
                                Sums& sums) {
  if constexpr (I == rank) {
    Item values[repeats];
    UNROLLED for (int r = 0; r < repeats; ++r) values[r] = a.sweep.parts[r].from[offset];
    UNROLLED for (int r = 0; r < repeats; ++r) {
      UNROLLED for (int w = 0; w < width; ++w) sums[r][w] = sums[r][w] + scaled(weight, convert<Sum>(values[r].at[w]));
    }
  } else if constexpr (!is_changed(I)) {
    add_terms<I + 1>(a, indices, offset + indices[I] * a.sweep.stride(I), weight, sums);
  } else {
    const Axis& axis = a.axes[I];
    const Index index = indices[I], entry = index < Index(axis.plain_begin) ? index : index - Index(axis.plain_length);
    const bool plain = index >= Index(axis.plain_begin) && entry < Index(axis.plain_begin);
    const int64 end = plain ? 1 : axis.starts[entry + 1];
    ROLLED for (int64 t = plain ? 0 : axis.starts[entry]; t < end; ++t) {
      const Term term = plain ? Term{index + axis.shift, 0, 1, 1} : axis.terms[t];
      const Weight factor = weight * (is_integer<Weight> ? Weight(convert<int64>(term.weight)) : Weight(term.weight));
      ROLLED for (Index i = 0; i < Index(term.length); ++i) {
        const Index from = Index(term.from) + i * Index(term.step);
        add_terms<I + 1>(a, indices, offset + from * a.sweep.stride(I), factor, sums);
      }
    }
  }
}

KERNEL_WITH_MANY_LOADS(a) {
  for (Index position = first_thread(); position < Index(a.sweep.vectors); position += thread_count()) {
    Index indices[rank], rest = position;
    UNROLLED for (int i = rank - 1; i >= 0; --i) indices[i] = peel(rest, a.sweep.nest.sizes[i], i == 0);
    Sums sums;
    UNROLLED for (int i = 0; i < repeats * width; ++i) sums[i / width][i % width] = element<Sum>(a.zero);
    add_terms<0>(a, indices, 0, 1, sums);
    UNROLLED for (int r = 0; r < repeats; ++r) {
      Item item;
      UNROLLED for (int w = 0; w < width; ++w) item.at[w] = convert<T>(sums[r][w]);
      a.sweep.parts[r].to[position] = item;
    }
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
  std::vector<std::shared_ptr<const AxisTable>> tables;
  for (const Sweep::Axis& axis : sweep.axes) {
    const AxisTable table =
        axis.changed < 0 ? AxisTable{{0, axis.size}} : *tables.emplace_back(table_of(maps[axis.changed], axis.size));
    rest.add(table.plain, table.starts, table.terms);
  }
  sweep.launch(text("using T = {};\nusing Sum = {};\nusing Weight = {};\nconstexpr int width = {};\n"
                    "using Item = Pack<T, width>;\n",
                    input.dtype, sum, real_dtype(sum), width),
               resample_source, 1, std::clamp<int64_t>(max_sum_bytes / (width * item_size(sum)), 1, max_repeats), rest);
  dense.commit();
}

Kernel resample_kernel(AxisMaps maps, double zero) {
  return [maps = std::move(maps), zero](Arrays inputs, Arrays outputs) { resample(maps, zero, inputs[0], outputs[0]); };
}

}  // namespace

BRIM_AT_STARTUP { kernels::resample.set(device(), resample_kernel); }

}  // namespace brim::detail::cuda
