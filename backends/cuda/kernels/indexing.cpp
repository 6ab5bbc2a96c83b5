#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/kernels/sort.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

constexpr std::string_view bounds_source = R"(
struct Fault { const char* op; const char* noun; int64 index, is_unsigned, axis, size; };

struct Bounds {
  volatile Fault* shared;
  Fault fault;
  int64 counts_from_end;

  // The position that an index names, or -1.
  Index resolve(int64 index) const {
    const int64 position = index < 0 && counts_from_end ? index + fault.size : index;
    if (uint64(position) < uint64(fault.size)) return position;
    if (shared->op == nullptr) {
      shared->noun = fault.noun;
      shared->index = index;
      shared->is_unsigned = fault.is_unsigned;
      shared->axis = fault.axis;
      shared->size = fault.size;
      shared->op = fault.op;
    }
    return -1;
  }
};
)";

/// The nest's arrays are x without its indexed axis, the indices, and the output.
constexpr std::string_view take_source = R"(
struct Arguments { Bounds bounds; const Item* x; const Given* indices; Item* out; int64 count, stride; Nest<rank, 3> nest; };

KERNEL(a) {
  for (Index position = first_thread(); position < Index(a.count); position += thread_count()) {
    const auto at = advance<0, rank>(a.nest, position);
    const Index index = a.bounds.resolve(a.indices[at.of[1]]);
    a.out[at.of[2]] = index < 0 ? Item{} : a.x[at.of[0] + index * Index(a.stride)];
  }
}
)";

/// The indices of each line are sorted, so equal ones are neighbours, in the order in which they were listed. The
/// thread at the first of them adds all their updates. The nest's arrays are the sums, the indices, the updates and
/// the entries, and only the last moves along the indexed axis.
constexpr std::string_view scatter_source = R"(
struct Arguments {
  Bounds bounds;
  T* sums;
  const Given* indices;
  const T* updates;
  const Entry* entries;
  int64 count, length, steps[3];
  Nest<rank, 4> nest;
};

KERNEL(a) {
  for (Index task = first_thread(); task < Index(a.count); task += thread_count()) {
    const auto at = advance<0, rank>(a.nest, task);
    const Entry* own = a.entries + at.of[3];
    Index run = 1;
    if (is_sorted) {
      const Index first = at.of[3] % Index(a.length), rest = Index(a.length) - first;
      if (first > 0 && own[-1].key == own->key) continue;
      Index limit = 1;
      for (; limit < rest && own[limit].key == own->key; limit *= 2) run = limit + 1;
      run += count_before(own + run, Position(smaller(limit, rest) - run), Entry{own->key, Position(a.length)});
    }
    const auto position = [&](Index i) { return is_sorted ? Index(own[i].position) : 0; };
    const Index index = a.bounds.resolve(a.indices[at.of[1] + position(0) * Index(a.steps[1])]);
    if (index < 0) continue;
    T& place = a.sums[at.of[0] + index * Index(a.steps[0])];
    Real sum = convert<Real>(place);
    _Pragma("unroll 8") for (Index i = 0; i < run; ++i) {
      sum = Real(wrapping(sum) + wrapping(convert<Real>(a.updates[at.of[2] + position(i) * Index(a.steps[2])])));
    }
    place = convert<T>(sum);
  }
}
)";

/// A maximum is the same in whatever order the threads arrive.
constexpr std::string_view writers_source = R"(
struct Arguments { Bounds bounds; const Given* positions; int64* writers; int64 count, stride; };

KERNEL(a) {
  for (int64 i = first_thread(); i < a.count; i += thread_count()) {
    const int64 position = a.bounds.resolve(a.positions[i * a.stride]);
    if (position >= 0) atomicMax(a.writers + position, a.bounds.fault.size + i);
  }
}
)";

/// Operators' names are literals, so the fault may point to one.
Words bounds_of(const IndexedAxis& along, const char* noun, DType index_dtype, int64_t size) {
  Words words;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): an operator's name is a literal
  words.add(gpu().index_fault(), IndexFault{along.op.data(), noun, 0, index_dtype == uint64, along.axis, size},
            along.allows_negative && is_signed_integer(index_dtype));
  return words;
}

std::string source_of(std::string_view kernel, const std::string& definitions, DType index_dtype, int64_t reach) {
  return text("{}using Given = {};\n{}{}{}", index_type(reach), index_dtype, definitions, bounds_source, kernel);
}

LoopNest nest_of(const Ints& sizes, const Array& indexed, const Array& indices, const Array& listed) {
  return {sizes,
          {broadcast_strides(indexed, sizes), broadcast_strides(indices, sizes), broadcast_strides(listed, sizes)}};
}

void take_along_axis(const IndexedAxis& along, const Array& x, const Array& indices, const Array& output) {
  if (output.count() == 0) return;
  LoopNest nest = nest_of(output.sizes, x, indices, output);
  nest.strides[0][along.axis] = 0;
  nest = coalesce(nest, memory_order(output), 1);
  Words argument = bounds_of(along, along.noun, indices.dtype, x.sizes[along.axis]);
  argument.add(x.data, indices.data, output.data, output.count(), x.strides[along.axis], nest);
  const std::string definitions =
      text("using Item = {};\nconstexpr int rank = {};\n", item_type(item_size(x.dtype)), nest.sizes.size());
  launch(source_of(take_source, definitions, indices.dtype, std::max(reach_of(nest), reach_of(x))), output.count(),
         argument);
}

void scatter_add(const IndexedAxis& along, const Array& x, const Array& indices, const Array& given,
                 const Array& output) {
  Ints sizes = x.sizes;
  const int64_t length = sizes[along.axis] = indices.sizes[along.axis];
  copy_array(x, output);
  const int64_t count = element_count(along.op, sizes);
  if (count == 0) return;

  const GpuInput staged(given);
  const Array& updates = *staged;
  Array listed = indices;
  for (int axis = 0; axis < listed.rank(); ++axis) {
    if (axis != along.axis && listed.strides[axis] == 0) listed.sizes[axis] = 1;
  }
  const bool counts_from_end = along.allows_negative && is_signed_integer(indices.dtype);
  const SortedLines sorted(listed, along.axis, length > 1 ? length : 0,
                           {.added_to_negatives = counts_from_end ? x.sizes[along.axis] : 0});
  LoopNest nest = nest_of(sizes, output, indices, updates);
  const int64_t reach = std::max({reach_of(output), reach_of(indices), reach_of(updates), count});
  Ints steps;
  for (Ints& strides : nest.strides) steps.push_back(std::exchange(strides[along.axis], 0));
  nest.strides.push_back(sorted.strides());
  nest = coalesce(nest, memory_order(output), 1);

  Words argument = bounds_of(along, "index", indices.dtype, x.sizes[along.axis]);
  argument.add(output.data, indices.data, updates.data, sorted.entries(), count, length, steps, nest);
  const std::string definitions =
      text("using T = {};\nusing Real = {};\nconstexpr int rank = {};\nconstexpr bool is_sorted = {};\n{}", x.dtype,
           compute_dtype(x.dtype), nest.sizes.size(), length > 1, sorted.definitions());
  launch(source_of(scatter_source, definitions, indices.dtype, reach), count, argument);
}

void last_writers(const Array& positions, const Array& output) {
  const StagedOutput writers(output, int64, {0});
  kernels::arange[device()](0, 1, *writers);
  Words argument = bounds_of({"last_writers", 0, false}, "position", int64, output.count());
  argument.add(positions.data, writers->data, positions.count(), positions.strides[0]);
  launch(source_of(writers_source, "", int64, output.count()), positions.count(), argument);
  writers.commit();
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::take_along_axis.set(device(), take_along_axis);
  kernels::scatter_add.set(device(), scatter_add);
  kernels::last_writers.set(device(), last_writers);
}

}  // namespace brim::detail::cuda
