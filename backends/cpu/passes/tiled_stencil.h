#pragma once

#include <vector>

#include "brim/ops/capabilities.h"
#include "brim/ops/define.h"

namespace brim::detail::cpu {

/// Takes a tile of a grid through several programs that read their inputs shifted, as the slices of a pad are.
///
/// Each field of a tile has a buffer with a halo, wide enough for all the stages to come, so neighbouring tiles both
/// compute what lies between them. The buffers have one layout. A shift is then an offset, and a stage is one dense run
/// through its buffers, which computes the gaps between the rows too.
struct TiledStencil {
  static constexpr std::string_view name = "tiled_stencil";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};

  /// A part of a pad's border. It is placed on the grid's axis, so `run.to` is negative or past the end.
  struct Strip {
    int axis;
    Run run;
    std::optional<Scalar> fill = {};
  };

  /// A value with the sizes of the grid, or an input that broadcasts to them.
  struct Field {
    DType dtype;
    int input = -1;
    int output = -1;
    /// An input with one element needs no buffer.
    bool is_number = false;
    std::vector<Strip> strips = {};
  };

  struct Read {
    int field;
    Ints shift;
  };

  struct Stage {
    Program program;
    std::vector<Read> reads;
    std::vector<int> writes;
  };

  /// The sizes, and the order of the axes in memory.
  Array grid;
  std::vector<Field> fields;
  std::vector<Stage> stages;
  Outputs layouts;
  /// For people.
  int64_t stage_count = 0;

  /// Of one stage for each element, where a run through a buffer with no halo takes 1.
  double cost() const;

  Attributes attributes() { return {{"stages", &stage_count}}; }
  Outputs infer(Arrays /*inputs*/) const { return layouts; }
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  static Capabilities capabilities(Arrays /*inputs*/) { return {.writes_any_strides = true}; }
};

}  // namespace brim::detail::cpu
