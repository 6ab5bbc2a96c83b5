#include "brim/ops/cuda/sweep.h"

#include <numeric>

#include "brim/framework/check.h"

namespace brim::detail::cuda {
namespace {

constexpr std::string_view sweep_source = R"(
constexpr bool is_changed(int axis) { return (changed_axes >> axis & 1) != 0; }

// Item i + r * period of the output has the sources of item i, moved by r * step.
struct Sweep {
  Item* to;
  const Item* from;
  int64 count, period, step, repeats;
  Nest<rank, 1> nest;

  Index vectors() const { return (Index(smaller(period, count)) + items - 1) / items; }
  // How many repeats of the first `end` items lie inside the output. Only the last can be cut short.
  int copies(Index end) const { return int(repeats) - (end > Index(count - (repeats - 1) * period)); }
  Index stride(int axis) const { return nest.strides[0][axis]; }
};
)";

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

int64_t Sweep::widen(int64_t most_bytes, int64_t common) {
  if (axes.back().stride != 1) return 1;
  const int64_t room = std::max(item_bytes, std::min({most_bytes, alignment_of(from), alignment_of(to)}));
  int64_t factor = std::gcd(std::gcd(room / item_bytes, common), axes.back().size);
  const std::span outer(axes.data(), axes.size() - 1);
  for (const Axis& axis : outer) factor = std::gcd(factor, axis.stride);
  for (Axis& axis : outer) axis.stride /= factor;
  axes.back().size /= factor;
  item_bytes *= factor;
  return factor;
}

void Sweep::launch(const std::string& definitions, std::string_view kernel, int64_t items_per_thread,
                   int64_t most_repeats, const Words& rest) const {
  LoopNest nest{.strides = {Ints()}};
  uint64_t changed_axes = 0;
  for (const Axis& axis : axes) {
    changed_axes |= uint64_t{axis.changed >= 0} << nest.sizes.size();
    nest.sizes.push_back(axis.size);
    nest.strides[0].push_back(axis.stride);
  }
  const int64_t count = element_count("pad", nest.sizes);
  const int64_t batch = axes[0].changed < 0 ? axes[0].size : 1;
  const int64_t plane = count / batch;
  // Each repeat starts on a whole vector.
  const int64_t unit = items_per_thread / std::gcd(items_per_thread, plane);
  const int64_t planes = std::min(batch, divide_up(batch, most_repeats * unit) * unit);
  const int64_t period = planes * plane;

  Words argument;
  argument.add(to, from, count, period, planes * axes[0].stride, divide_up(batch, planes), nest);
  for (const int64_t word : rest.list()) argument.add(word);
  cuda::launch(
      text("{}constexpr int rank = {}, items = {}, most_repeats = {};\nconstexpr uint64 changed_axes = {};\n{}{}{}",
           index_type(std::max(count, reach)), axes.size(), items_per_thread, most_repeats, changed_axes, definitions,
           sweep_source, kernel),
      divide_up(period, items_per_thread), argument);
}

}  // namespace brim::detail::cuda
