#include <numeric>

#include "brim/backends/cuda/engine/sweep.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

/// Each item of a vector takes a load and an address of its own, so longer vectors of narrow items run out of
/// registers.
constexpr int64_t max_items = 4;

/// `source_of` follows `PaddedAxis::at`.
constexpr std::string_view pad_source = R"(
struct Axis { int64 first, size, before, priority; Slot constants[2]; };
struct Arguments { Sweep sweep; Axis axes[rank]; };

// For a position outside [0, size).
inline Index source_of(Index position, Index size) {
  if (mode == edge || size == 1) return position < 0 ? 0 : size - 1;
  const Index period = mode == wrap ? size : mode == reflect ? 2 * size - 2 : 2 * size;
  Index phase = position < 0 ? position + period : mode == wrap ? position - period : position;
  // Most pads are narrower than the axis, and need no division.
  if (is_wide) phase = (phase % period + period) % period;
  return phase < size ? phase : period - phase - (mode == symmetric);
}

struct Source {
  Index offset = 0;
  int priority = -1;  // of the axis whose constant this is, if any
  Item constant{};
  bool is_straight = false;  // the rest of the vector follows along the innermost axis

  Item at(const Item* from) const { return mode == constant_mode && priority >= 0 ? constant : from[offset]; }
};

inline Source locate(const Arguments& a, Index position) {
  Source source;
  UNROLLED for (int i = rank - 1; i >= 0; --i) {
    const Axis& axis = a.axes[i];
    const Index size = axis.size, to = peel(position, a.sweep.nest.sizes[i], i == 0);
    Index from = is_changed(i) ? to - Index(axis.before) : to;
    if (i == rank - 1) source.is_straight = from >= 0 && from + items <= size && to + items <= Index(a.sweep.nest.sizes[i].size);
    if (is_changed(i) && (from < 0 || from >= size)) {
      if (mode == constant_mode && int(axis.priority) > source.priority) {
        source.priority = axis.priority;
        source.constant = from < 0 ? element<Item>(axis.constants[0]) : element<Item>(axis.constants[1]);
      }
      from = mode == constant_mode ? 0 : source_of(from, size);
    }
    source.offset += (is_changed(i) ? from + Index(axis.first) : from) * a.sweep.stride(i);
  }
  return source;
}

KERNEL(a) {
  const Sweep& sweep = a.sweep;
  for (Index vector = first_thread(); vector < Index(sweep.vectors); vector += thread_count()) {
    const Index position = vector * items;
    Source sources[items];
    sources[0] = locate(a, position);
    if (sources[0].is_straight) {
      UNROLLED for (int j = 1; j < items; ++j) {
        sources[j] = sources[j - 1];
        sources[j].offset += sweep.stride(rank - 1);
      }
    } else {
      UNROLLED for (int j = 1; j < items; ++j) sources[j] = locate(a, position + j);
    }
    // Many loads come before the first store, or each would wait for the last.
    constexpr int batch = repeats < 8 ? repeats : 8;
    UNROLLED for (int first = 0; first < repeats; first += batch) {
      Pack<Item, items> vectors[batch];
      UNROLLED for (int r = 0; r < batch; ++r) {
        UNROLLED for (int j = 0; j < items; ++j) vectors[r].at[j] = sources[j].at(sweep.parts[first + r].from);
      }
      UNROLLED for (int r = 0; r < batch; ++r) store(vectors[r], sweep.parts[first + r].to + position);
    }
  }
}
)";

std::string mode_source(PadMode mode, bool is_wide) {
  return text(
      "enum Mode {{ constant_mode, edge, reflect, symmetric, wrap }};\n"
      "constexpr Mode mode = {};\nconstexpr bool is_wide = {};\n",
      mode == PadMode::constant ? "constant_mode" : to_string(mode), is_wide);
}

/// Modes that only shift the input do not care where one element ends, so the innermost padded axis may take in the
/// block inside it, and be cut into wider items.
void widen_items(Sweep& sweep, std::vector<PaddedAxis>& sources, PadMode mode) {
  auto& axes = sweep.axes;
  const bool only_shifts = mode == PadMode::constant || mode == PadMode::wrap;
  const Sweep::Axis block = axes.back();
  const auto scale = [&](int64_t times, int64_t over) {
    PaddedAxis& source = sources[axes.back().changed];
    for (int64_t* length : {&source.first, &source.size, &source.before}) *length = *length * times / over;
  };
  if (only_shifts && axes.size() > 1 && block.changed < 0 && block.stride == 1) {
    if (const Sweep::Axis outer = axes[axes.size() - 2]; outer.changed >= 0 && outer.stride == block.size) {
      axes.pop_back();
      axes.back() = {outer.size * block.size, 1, outer.changed};
      scale(block.size, 1);
    }
  }
  if (axes.back().changed < 0) {
    sweep.widen(vector_bytes);
  } else if (only_shifts) {
    const PaddedAxis& source = sources[axes.back().changed];
    scale(1, sweep.widen(vector_bytes, std::gcd(std::gcd(source.first, source.size), source.before)));
  }
}

/// The same pad with a `before` no larger than the sizes, however far a crop has moved the window.
PaddedAxis near_origin(PaddedAxis source, int64_t output_size) {
  if (source.mode == PadMode::constant || source.mode == PadMode::edge || source.size == 1) {
    source.before = std::clamp(source.before, -source.size, output_size);
  } else {
    source.before %= 2 * (source.mode == PadMode::reflect ? source.size - 1 : source.size);
  }
  return source;
}

void pad(const Array& input, const Array& output, std::span<const PaddedAxis> axes, std::span<const Scalar> constants) {
  if (input.rank() == 0) return copy_array(input, output);
  std::vector<PaddedAxis> sources;
  for (int axis = 0; axis < input.rank(); ++axis) sources.push_back(near_origin(axes[axis], output.sizes[axis]));
  const PadMode mode = axes[0].mode;
  const Ints order = memory_order(output);
  const StagedOutput dense(output, output.dtype, order);
  Sweep sweep(input, *dense, order, [&](int axis) {
    return sources[axis].first != 0 || sources[axis].before != 0 || sources[axis].size != output.sizes[axis];
  });
  widen_items(sweep, sources, mode);

  Words rest;
  bool is_wide = false;
  for (const Sweep::Axis& axis : sweep.axes) {
    const PaddedAxis source = axis.changed < 0 ? PaddedAxis{.size = axis.size} : sources[axis.changed];
    const int64_t widest = std::max(source.before, axis.size - source.before - source.size);
    is_wide = is_wide || (widest >= source.size && mode != PadMode::constant && mode != PadMode::edge);
    // A position may be two periods, each of twice the size, away from the output.
    sweep.reach = std::max(sweep.reach, 2 * source.size + axis.size);
    rest.add(source.first, source.size, source.before, axis.changed);
    for (const int side : {0, 1}) {
      rest.add_element(
          axis.changed < 0 || constants.empty() ? 0 : constants[(2 * axis.changed + side) % constants.size()],
          input.dtype);
    }
  }
  const int64_t max_repeats = std::clamp<int64_t>(32 / sweep.item_bytes, 4, 16);
  sweep.launch(text("using Item = {};\n{}", item_type(sweep.item_bytes), mode_source(mode, is_wide)), pad_source,
               max_items, max_repeats, rest);
  dense.commit();
}

Kernel pad_kernel(const Array& /*input*/, const Array& /*output*/, std::span<const PaddedAxis> axes,
                  std::span<const Scalar> constants) {
  if (axes.empty() || axes[0].mode != PadMode::constant) constants = {};
  return [axes = std::vector(axes.begin(), axes.end()), constants = std::vector(constants.begin(), constants.end())](
             Arrays in, Arrays out) { pad(in[0], out[0], axes, constants); };
}

}  // namespace

BRIM_AT_STARTUP { kernels::pad.set(device(), pad_kernel); }

}  // namespace brim::detail::cuda
