#pragma once

#include <vector>

#include "brim/ops/define.h"

namespace brim::detail::cpu {

/// Runs several CPU kernels on a few samples of the batch at a time, so that what passes between them stays in the
/// cache.
struct TiledBatch {
  static constexpr std::string_view name = "tiled_batch";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};

  /// How a kernel sees one of the tiled batch's inputs, outputs or local values, which are numbered in that order.
  struct Argument {
    enum Part : uint8_t {
      whole,
      samples,
      /// A sum over the batch. The tiled batch's output has one more axis, with an entry for each chunk.
      partial_sum,
    };

    int value;
    Part part;
  };

  struct Call {
    std::shared_ptr<const Op> op;
    std::vector<Argument> arguments;  // the inputs, then the outputs
    size_t input_count;
  };

  std::vector<Call> calls;
  int64_t chunks;
  int64_t chunk_samples;
  Outputs layouts;
  /// For the whole batch, and with its axis outermost.
  std::vector<Array> locals;
  /// For people: the names of the calls.
  std::string of;

  Attributes attributes() { return {{"of", &of}, {"samples", &chunk_samples}}; }
  Outputs infer(Arrays /*inputs*/) const { return layouts; }
  Kernel prepare(Arrays inputs, Arrays outputs) const;
};

}  // namespace brim::detail::cpu
