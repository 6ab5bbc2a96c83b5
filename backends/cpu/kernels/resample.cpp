#include <algorithm>

#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/dispatch.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

struct Level {
  const AxisMap* map;
  int64_t from_stride;
  int64_t to_stride;
};

/// Dense arrays, seen as a batch of planes. The axes that no map changes at either end are merged away.
struct Planes {
  int64_t batch = 1;
  int64_t from_size = 1;  // of one plane
  int64_t to_size = 1;
  int64_t block = 1;  // adjacent numbers that move together
  SmallVector<Level, 4> levels;
};

Planes planes_of(const AxisMaps& maps, const Array& input, const Array& output, const Ints& order) {
  const auto is_unchanged = [&](int64_t axis) {
    if (input.sizes[axis] != output.sizes[axis] || maps[axis].size() != 1) return false;
    const Run& run = maps[axis][0];
    return run.length == input.sizes[axis] && run.weight == 1 && run.to_step == 1 && run.from_step == 1;
  };
  Planes planes{.block = is_complex(input.dtype) ? 2 : 1};
  size_t first = 0;
  size_t last = order.size();
  while (last > 1 && is_unchanged(order[last - 1])) planes.block *= input.sizes[order[--last]];
  while (first + 1 < last && is_unchanged(order[first])) planes.batch *= input.sizes[order[first++]];
  planes.from_size = planes.to_size = planes.block;
  while (last > first) {
    const int64_t axis = order[--last];
    planes.levels.insert_at(0, {&maps[axis], planes.from_size, planes.to_size});
    planes.from_size *= input.sizes[axis];
    planes.to_size *= output.sizes[axis];
  }
  return planes;
}

/// The terms of `map` that write to [low, high).
AxisMap clip(const AxisMap& map, int64_t low, int64_t high) {
  AxisMap clipped;
  for (Run run : map) {
    if (run.to_step != 0) {
      const int64_t step = std::abs(run.to_step);
      const int64_t to_enter = run.to_step > 0 ? low - run.to : run.to - high + 1;
      const int64_t skipped = std::max<int64_t>(0, divide_up(to_enter, step));
      run.length = std::min(run.length, divide_up(to_enter + high - low, step)) - skipped;
      run.to += skipped * run.to_step;
      run.from += skipped * run.from_step;
    }
    if (run.length > 0 && run.to >= low && run.to < high) clipped.push_back(run);
  }
  return clipped;
}

template <class T>
void add_scaled(T* __restrict to, const T* __restrict from, int64_t count, T weight) {
  for (int64_t i = 0; i < count; ++i) to[i] += weight * from[i];
}

template <class T>
T weight_as(double weight) {
  if constexpr (std::is_integral_v<T>) return convert<int64_t>(weight);
  return static_cast<T>(weight);
}

template <class T>
void add_row(const AxisMap& map, int64_t block, T* __restrict to_row, const T* __restrict from_row, T outer_weight) {
  for (const Run& run : map) {
    T* to = to_row + run.to * block;
    const T* from = from_row + run.from * block;
    const T weight = outer_weight * weight_as<T>(run.weight);
    if (run.to_step == 1 && run.from_step == 1) {
      add_scaled(to, from, run.length * block, weight);
    } else if (block == 1) {
      for (int64_t i = 0; i < run.length; ++i) to[i * run.to_step] += weight * from[i * run.from_step];
    } else {
      for (int64_t i = 0; i < run.length; ++i) {
        add_scaled(to + i * run.to_step * block, from + i * run.from_step * block, block, weight);
      }
    }
  }
}

template <class T>
void add_levels(std::span<const Level> levels, T* to, const T* from, T outer_weight) {
  const Level& level = levels[0];
  if (levels.size() == 1) return add_row(*level.map, level.to_stride, to, from, outer_weight);
  for (const Run& run : *level.map) {
    const T weight = outer_weight * weight_as<T>(run.weight);
    for (int64_t i = 0; i < run.length; ++i) {
      add_levels(levels.subspan(1), to + (run.to + i * run.to_step) * level.to_stride,
                 from + (run.from + i * run.from_step) * level.from_stride, weight);
    }
  }
}

template <class T>
void resample(const Planes& planes, T* output, const T* input, double zero) {
  const Level& top = planes.levels[0];
  const int64_t slabs = planes.to_size / top.to_stride;
  // Threads own parts of the output, so that no sum depends on their number.
  const int64_t slab_work = std::max(planes.from_size, planes.to_size) / slabs;
  parallel_for(planes.batch * slabs, slab_work, [&](int64_t begin, int64_t end) {
    SmallVector<Level, 4> levels = planes.levels;
    AxisMap clipped;
    for (int64_t plane = begin / slabs; plane * slabs < end; ++plane) {
      const int64_t low = std::max<int64_t>(0, begin - plane * slabs);
      const int64_t high = std::min(slabs, end - plane * slabs);
      levels[0].map = high - low == slabs ? top.map : &(clipped = clip(*top.map, low, high));
      T* to = output + plane * planes.to_size;
      std::fill(to + low * top.to_stride, to + high * top.to_stride, weight_as<T>(zero));
      add_levels<T>(levels, to, input + plane * planes.from_size, 1);
    }
  });
}

/// Integers wrap around in their own width. Bools must not, and a product of 16-bit integers could overflow an int.
DType sum_dtype(DType dtype) {
  if (is_inexact(dtype)) return compute_dtype(dtype);
  return dtype == bool_ || item_size(dtype) == 2 ? int32 : dtype;
}

void run_resample(const AxisMaps& maps, const Array& input, const Array& output, double zero) {
  if (output.count() == 0) return;
  if (input.count() == 0) return fill_array(output, 0);
  if (input.rank() == 0) return copy_array(input, output);

  const DType dtype = sum_dtype(input.dtype);
  const Ints order = memory_order(output);
  const StagedInput from(input, dtype, order);
  const StagedOutput to(output, dtype, order);
  const Planes planes = planes_of(maps, input, output, order);
  const auto resample_as = [&]<class T>(T /*type*/) { resample(planes, to->as<T>(), from->as<T>(), zero); };
  if (is_inexact(dtype)) {
    real_dtype(dtype) == float32 ? resample_as(float{}) : resample_as(double{});
  } else if (item_size(dtype) == 1) {
    resample_as(uint8_t{});
  } else {
    item_size(dtype) == 4 ? resample_as(uint32_t{}) : resample_as(uint64_t{});
  }
  to.commit();
}

Kernel resample_kernel(AxisMaps maps, double zero) {
  return [maps = std::move(maps), zero](Arrays inputs, Arrays outputs) {
    run_resample(maps, inputs[0], outputs[0], zero);
  };
}

}  // namespace

BRIM_AT_STARTUP { kernels::resample.set(Device(), resample_kernel); }

}  // namespace brim::detail::cpu
