// Pads and reduces a large input one band at a time, so that it comes from memory once.

#include "brim/ops/pad/reduced.h"

#include "brim/framework/runtime/allocator.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/pad/operator.h"

namespace brim::detail::cpu {
namespace {

/// A band stays in the second-level cache while the copy and one reduction after another read it.
constexpr int64_t band_elements = 65536;
/// With fewer, the engine shares the work among threads better.
constexpr int64_t min_bands = 16;

bool pad_and_reduce(const Array& x, const Array& y, const Ints& widths, Opcode combine,
                    std::span<const Array> results) {
  const Ints order = memory_order(x);
  const int64_t outer = *std::find_if(order.begin(), order.end() - 1, [&](int64_t axis) { return x.sizes[axis] > 1; });
  const int64_t thickness = band_elements / (x.count() / x.sizes[outer]);
  const int64_t bands = thickness > 0 ? divide_up(x.sizes[outer], thickness) : 0;
  if (bands < min_bands) return false;

  // Along the axis that is cut, each band has a result of its own. The cuts follow from the layout alone.
  const auto across = std::ranges::find(results, 1, [&](const Array& result) { return result.sizes[outer]; });
  Ints sizes = x.sizes;
  sizes[outer] = across != results.end() ? bands : 0;
  Array partial = dense_like("pad", x, compute_dtype(x.dtype), sizes);
  const Storage storage(partial.bytes(), Device());
  partial.data = storage.data();
  const Array place = part_of(y, outer, widths[2 * outer], x.sizes[outer]);
  Pad zeros{.widths = widths};
  zeros.widths[2 * outer] = zeros.widths[2 * outer + 1] = 0;
  parallel_for(bands, band_elements, [&](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; ++band) {
      const auto band_of = [&](const Array& array) { return part_of(array, outer, band * thickness, thickness); };
      const Array from = band_of(x);
      const Array to = band_of(place);
      zeros.run(Arrays::List{&from}, Arrays::List{&to});
      for (auto result = results.begin(); result != results.end(); ++result) {
        reduce_array(combine, from, result == across ? part_of(partial, outer, band, 1) : band_of(*result));
      }
    }
  });
  if (across != results.end()) reduce_array(combine, partial, *across);
  return true;
}

}  // namespace

BRIM_AT_STARTUP { kernels::pad_and_reduce.set(Device(), pad_and_reduce); }

}  // namespace brim::detail::cpu
