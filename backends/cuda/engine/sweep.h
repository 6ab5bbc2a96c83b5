#pragma once

#include <functional>

#include "brim/backends/cuda/engine/launch.h"

namespace brim::detail::cuda {

/// How pad and resample walk a dense output. A thread works out where its few adjacent items come from, and then uses
/// that for several planes of the batch, so that the index arithmetic does not hold up the memory.
struct Sweep {
  struct Axis {
    int64_t size;    // in the output
    int64_t stride;  // in the input
    int changed;     // which axis of the arrays this is, or -1 for a merger of those that only pass through
  };

  /// `output` is dense in `order`, and not empty.
  Sweep(const Array& input, const Array& output, const Ints& order, const std::function<bool(int)>& is_changed);

  /// Makes items of up to `max_bytes` from neighbours on the innermost axis, by a factor that divides `common` as
  /// well as every size, stride and address. Returns that factor.
  int64_t widen(int64_t max_bytes, int64_t common = 0);

  /// Launches `kernel` after `definitions`. Its parameter is a `Sweep` of the device, followed by `rest`.
  /// The limits, on the items of a thread's vector and on the planes that it serves, are powers of two.
  void launch(const std::string& definitions, std::string_view kernel, int64_t max_items, int64_t max_repeats,
              const Words& rest) const;

  SmallVector<Axis, 6> axes;  // outermost first
  int64_t item_bytes;
  const std::byte* from;
  std::byte* to;
  int64_t reach;
};

}  // namespace brim::detail::cuda
