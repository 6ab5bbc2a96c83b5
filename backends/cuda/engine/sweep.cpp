#include "brim/backends/cuda/engine/sweep.h"

#include <numeric>

#include "brim/framework/util/check.h"

namespace brim::detail::cuda {
namespace {

constexpr std::string_view sweep_source = R"(
constexpr bool is_changed(int axis) { return (changed_axes >> axis & 1) != 0; }

// Each part of the batch has `vectors` vectors, and the same sources from its own start.
struct Sweep {
  struct { Item* to; const Item* from; } parts[repeats];
  int64 vectors;
  Nest<rank, 1> nest;

  Index stride(int axis) const { return nest.strides[0][axis]; }
};
)";

/// Repeats save arithmetic, but must leave enough threads to fill the GPU.
constexpr int64_t min_threads = int64_t{1} << 15U;

/// The parts have one length, so the last may overlap the one before, and write the same values again.
int64_t repeats_for(int64_t units, int64_t vectors, int64_t most) {
  int64_t repeats = most;
  const auto is_wasteful = [&] { return divide_up(units, repeats) * repeats > units + units / 16; };
  while (repeats > 1 && (vectors < repeats * min_threads || is_wasteful())) repeats /= 2;
  return repeats;
}

}  // namespace

Sweep::Sweep(const Array& input, const Array& output, const Ints& order, const std::function<bool(int)>& is_changed)
    : item_bytes(item_size(input.dtype)), from(input.data), to(output.data), reach(reach_of(input)) {
  for (const int64_t axis : order) {
    const Axis next{output.sizes[axis], input.strides[axis], is_changed(axis) ? static_cast<int>(axis) : -1};
    if (next.changed < 0 && next.size == 1) continue;
    if (next.changed < 0 && !axes.empty() && axes.back().changed < 0 && axes.back().stride == next.stride * next.size) {
      axes.back() = {axes.back().size * next.size, next.stride, -1};
    } else {
      axes.push_back(next);
    }
  }
  if (axes.empty()) axes.push_back({1, 1, -1});
}

int64_t Sweep::widen(int64_t max_bytes, int64_t common) {
  if (axes.back().stride != 1) return 1;
  const int64_t room = std::max(item_bytes, std::min({max_bytes, alignment_of(from), alignment_of(to)}));
  int64_t factor = std::gcd(std::gcd(room / item_bytes, common), axes.back().size);
  const std::span outer(axes.data(), axes.size() - 1);
  for (const Axis& axis : outer) factor = std::gcd(factor, axis.stride);
  for (Axis& axis : outer) axis.stride /= factor;
  axes.back().size /= factor;
  item_bytes *= factor;
  return factor;
}

void Sweep::launch(const std::string& definitions, std::string_view kernel, int64_t max_items, int64_t max_repeats,
                   const Words& rest) const {
  LoopNest nest{.strides = {Ints()}};
  uint64_t changed_axes = 0;
  for (const Axis& axis : axes) {
    changed_axes |= uint64_t{axis.changed >= 0} << nest.sizes.size();
    nest.sizes.push_back(axis.size);
    nest.strides[0].push_back(axis.stride);
  }
  const int64_t count = element_count("pad", nest.sizes);
  const int64_t items = std::gcd(std::gcd(max_items, count), std::max<int64_t>(1, alignment_of(to) / item_bytes));
  const int64_t batch = axes[0].changed < 0 ? axes[0].size : 1;
  const int64_t plane = count / batch;
  // The fewest planes that make whole vectors.
  const int64_t unit = items / std::gcd(items, plane);
  const int64_t repeats = repeats_for(batch / unit, count / items, max_repeats);
  const int64_t planes = divide_up(batch / unit, repeats) * unit;

  Words argument;
  for (int64_t part = 0; part < repeats; ++part) {
    const int64_t first = std::min(part * planes, batch - planes);
    argument.add(to + first * plane * item_bytes, from + first * axes[0].stride * item_bytes);
  }
  argument.add(planes * plane / items, nest, rest);
  cuda::launch(text("{}constexpr int rank = {}, items = {}, repeats = {};\nconstexpr uint64 changed_axes = {};\n{}{}{}",
                    index_type(std::max(count, reach)), axes.size(), items, repeats, changed_axes, definitions,
                    sweep_source, kernel),
               planes * plane / items, argument);
}

}  // namespace brim::detail::cuda
