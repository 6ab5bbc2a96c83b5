#pragma once

#include "brim/backends/cpu/engine/machine_code.h"
#include "brim/backends/cpu/engine/tile_kernels.h"
#include "brim/ops/engine/loop_nest.h"
#include "brim/ops/program.h"

namespace brim::detail::cpu {

/// A program, set up for one layout of its arguments.
///
/// The two innermost axes are cut into tiles that fit the first-level cache. Machine code does what it can of
/// the program, after each other instruction has run over the whole tile. A task is one tile of the kept axes, with a
/// run of tiles of the reduced axes. The tasks depend on the layout alone, so a sum has the same bits on any number of
/// threads.
class Loop {
 public:
  /// One that runs again and again repays machine code for fewer elements.
  Loop(const Program& program, Arrays inputs, Arrays outputs, bool is_reused);

  /// The arrays have the layouts given to the constructor.
  void run(Arrays inputs, Arrays outputs) const;

 private:
  class Worker;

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
    /// The machine code computes it, or reads it where it lies.
    bool compiled = false;
    alignas(8) std::array<std::byte, 16> constant{};
  };

  struct Sink {
    Result result;
    TileKernel combine = nullptr;  // null for a store
    RowFoldKernel fold_rows = nullptr;
    int accumulator = 0;
    /// Where the machine code leaves its tile, unless it can write the output or add to the accumulator.
    int buffer = -1;
    bool is_added_by_code = false;
  };

  void choose_tiles(bool reduces);
  void divide_work(int first_reduced);
  void list_steps(const Program& program, Arrays inputs);
  void compile(const Program& program);
  /// True if going through a tile row by row saves a copy, and the rows are long enough for that.
  bool gains_by_rows() const;
  /// Gives a step its kernel, or the one that takes a uniform operand as a number.
  void choose_kernel(Step& step);
  void assign_buffers();
  /// True if one kernel reads the inputs where they lie, so that hardly anything of a tile must stay in the cache.
  bool reads_in_place() const;
  /// Makes the tiles of such a loop larger and fewer, where that changes no sum.
  void grow_tiles(bool reduces);
  void fill_identities(Arrays outputs) const;
  /// `partial` has a result for each split, along its first axis.
  void combine_splits(const Sink& sink, const Array& partial, Array output) const;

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
  std::shared_ptr<const MachineCode> code_;
  SmallVector<int, 12> code_inputs_;  // steps
  bool by_rows_ = false;
  int buffer_count_ = 0;
  int64_t buffer_bytes_ = 0;
};

/// Runs a short program on a few elements in less time than a Loop takes to set up. False if it does not suit that.
bool run_if_small(const Program& program, Arrays inputs, Arrays outputs);

}  // namespace brim::detail::cpu
