#pragma once

#include "brim/backends/cpu/convolution/operators.h"

namespace brim::detail::cpu {

/// Takes a band of an image's rows at a time through a chain of 2-D convolutions, so that what passes between them
/// stays in the cache. The rows that two bands share are kept, and computed only once by each thread.
struct BandedConvolutions {
  static constexpr std::string_view name = "banded_convolutions";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};

  struct Link {
    TiledConvolution convolution;
    /// The chain's inputs are numbered first, and then each link's output.
    std::vector<int> inputs;
    Array output;
  };

  std::vector<Link> links;
  /// Of the last output.
  int64_t band_rows;
  /// Into how many parts a sample's rows are cut for the threads.
  int64_t parts;
  /// For people: the algorithms.
  std::string of;

  Attributes attributes() { return {{"of", &of}, {"rows", &band_rows}}; }
  Outputs infer(Arrays /*inputs*/) const { return {links.back().output}; }
  Kernel prepare(Arrays inputs, Arrays outputs) const;
};

}  // namespace brim::detail::cpu
