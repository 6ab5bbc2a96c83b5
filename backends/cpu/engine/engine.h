#pragma once

#include "brim/backends/cpu/engine/tile_kernels.h"
#include "brim/ops/engine/loop_nest.h"
#include "brim/ops/program.h"

namespace brim::detail::cpu {

/// A program, set up for one layout of its arguments.
///
/// The two innermost axes are cut into tiles that fit the first-level cache, and each instruction runs over a whole
/// tile before the next. A task is one tile of the kept axes, with a run of tiles of the reduced axes. The tasks
/// depend on the layout alone, so a sum has the same bits on any number of threads.
class Loop {
 public:
  Loop(const Program& program, Arrays inputs, Arrays outputs);

  /// The arrays have the layouts given to the constructor.
  void run(Arrays inputs, Arrays outputs) const;

 private:
  class Joiner;
  class Worker;

  static constexpr size_t max_links = 16;

  /// A `Link`, by the steps that give its tile and its number. -1 is none.
  struct LinkSteps {
    Link::Action action;
    int16_t tile = -1;
    int16_t number = -1;
  };

  struct Step {
    Instruction instruction;
    TileKernel kernel = nullptr;
    int buffer = 0;
    int stored_to = -1;  // an argument that it may write straight into
    /// It depends on broadcast inputs alone, so it has a buffer of its own and reruns only when they move.
    bool invariant = false;
    /// It is the same everywhere, and is computed once, as one element.
    bool uniform = false;
    /// It is uniform, and something reads it as a whole tile.
    bool spread = false;
    alignas(8) std::array<std::byte, 16> constant{};
    /// If there are any, it is a chain that starts from its first operand.
    SmallVector<LinkSteps, 4> links;

    template <class Visit>
    void for_each_operand(const Visit& visit) const {
      for (const int operand : instruction.operands) {
        if (operand >= 0) visit(operand);
      }
      for (const LinkSteps& link : links) {
        if (link.tile >= 0) visit(link.tile);
      }
    }
  };

  struct Sink {
    Result result;
    TileKernel combine = nullptr;  // null for a store
    RowFoldKernel fold_rows = nullptr;
    int accumulator = 0;
  };

  void choose_tiles(bool reduces);
  void divide_work(int first_reduced);
  void compile(const Program& program, Arrays inputs);
  /// Gives a step its kernel, or the one that takes a uniform operand as a number.
  void choose_kernel(Step& step);
  void join_steps(const Program& program);
  void assign_buffers(const Program& program);
  /// True if one kernel goes straight from the inputs to the output, so that a tile need not fit the cache.
  bool needs_no_buffer() const;
  void fill_identities(Arrays outputs) const;

  int input_count_;
  bool is_empty_ = false;
  LoopNest nest_;  // its arrays are the inputs, then the outputs
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;

  Ints tile_counts_;
  Ints kept_axes_;
  Ints reduced_axes_;
  int64_t kept_tiles_ = 1;
  int64_t reduced_tiles_ = 1;
  int64_t tiles_per_task_ = 1;
  int64_t cost_ = 1;    // of an element, where a copy takes 1
  int64_t splits_ = 1;  // tasks per kept tile

  SmallVector<Step, 12> steps_;
  SmallVector<int, 12> varying_steps_;
  SmallVector<Sink, 2> sinks_;
  ChainKernel chain_ = nullptr;
  int buffer_count_ = 0;
  int64_t buffer_bytes_ = 0;
};

/// Runs a short program on a few elements in less time than a Loop takes to set up. False if it does not suit that.
bool run_if_small(const Program& program, Arrays inputs, Arrays outputs);

}  // namespace brim::detail::cpu
