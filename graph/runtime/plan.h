#pragma once

#include "brim/framework/runtime/fork.h"
#include "brim/graph/passes/passes.h"

namespace brim::detail {

class Invariants;
class ProloguePool;

/// The kernel of a loop that makes the same calls of its device in every run, so that a replay can hold them.
struct FixedLoop {
  Kernel kernel;

  void operator()(Arrays inputs, Arrays outputs) const { kernel(inputs, outputs); }
};

/// A specialised graph made ready to run: optimised, each value given a layout and a place, each kernel set up.
/// What it computes never changes, and any number of threads may run it at once.
class Plan {
 public:
  /// The layouts of the inputs, strides included, are those in `draft.flow.values`. With no pool it has no prologue.
  explicit Plan(Draft draft, ProloguePool* pool = nullptr);
  ~Plan();

  /// The outputs live outside the arena, so they stay valid for as long as they are kept. `cells`, by the inputs'
  /// positions, are those that the inputs were read from. One that the caller will update may be changed in place.
  Tensors run(const Tensors& inputs, std::span<const Cell* const> cells = {}) const;

  // For a loop, which computes its invariants once for all steps. An input that only `inputs` holds may be changed.
  Tensors invariants_for(const Tensors& inputs) const;
  Tensors run_with(const Tensors& inputs, const Tensors& invariant, std::span<const Cell* const> cells = {}) const;

  /// Tells this plan from all others that there ever were.
  uint64_t id() const { return id_; }
  /// After the passes.
  const Dataflow& flow() const { return flow_; }
  const Node& node_of(size_t kernel) const { return *steps_[kernel].node; }
  /// How many kernels a run calls. Views cost none.
  size_t kernel_count() const { return steps_.size(); }
  /// On all devices.
  int64_t arena_bytes() const;
  bool is_replayed() const { return replayer_ && replayer_->is_recorded(); }

  /// A piece of memory, of which one or more values are views.
  struct Block {
    enum class Kind : uint8_t { input, constant, result, arena };
    Kind kind;
    int64_t position;  // the index of the input or constant, or the offset in the arena
    int64_t bytes = 0;
    int first_step = 0;
    int last_step = 0;
    Device device;
    int overwrites = -1;  // the input whose memory a result takes if it can
  };

  struct Slot {
    Array layout;
    int block;
    int64_t offset = 0;  // in bytes
  };

  struct Step {
    const Node* node;
    std::vector<int> slots;  // the inputs, then the outputs
    size_t input_count;
    Kernel kernel;
    Device device;
    /// Of a step that changes a part of a cell: see `Capabilities`.
    std::function<std::function<void()>(Arrays inputs)> save_part = {};

    /// `arguments` starts with this step's.
    void call(std::span<const Array* const> arguments) const {
      kernel(arguments.first(input_count), arguments.subspan(input_count, slots.size() - input_count));
    }
  };

  /// What one run writes to, apart from tensors. Frames are reused, so a warm run allocates nothing per node.
  struct Frame {
    std::vector<Array> arrays;                       // by slot
    std::vector<const Array*> arguments;             // of every step, one after another
    std::vector<std::byte*> starts;                  // by block
    std::vector<std::shared_ptr<Storage>> storages;  // by block, of the results
  };

  /// One run of all a device's steps at once, in an arena of its own, as a CUDA graph does it.
  class Replay {
   public:
    virtual ~Replay() = default;
    /// In place of each of those steps, which may read a value from the CPU that later ones overwrite.
    virtual void pass(const Step& step, const Frame& frame) = 0;
    /// After the last step.
    virtual void launch(const Frame& frame) = 0;
  };

  /// Decides, for a back end that has them, when a plan gets a replay. Thread-safe.
  class Replayer {
   public:
    virtual ~Replayer() = default;
    /// At the start of each run, when the frame has its inputs. Null to run step by step.
    virtual std::unique_ptr<Replay> replay_for(const Frame& frame) = 0;
    virtual bool is_recorded() const = 0;
  };

  // What a replay is made from. The first blocks are the inputs.
  const std::vector<Block>& blocks() const { return blocks_; }
  const std::vector<Slot>& slots() const { return slots_; }
  const std::vector<Step>& steps() const { return steps_; }
  const Tensors& constants() const { return constants_; }
  int64_t arena_bytes(Device device) const;

 private:
  friend class Repetition;

  struct Arena {
    Device device;
    int64_t bytes;
  };

  int add_slot(Array layout, Block block);
  /// Gives a value that a kernel writes its slot, unless it has one.
  void add_output(ValueId id, const Draft& draft, std::vector<int>& slot_of);
  void add_node(const Node& node, const Draft& draft, std::vector<int>& slot_of);
  void place_blocks();
  /// Returns the size of that device's arena.
  int64_t place_arena(Device device);
  std::unique_ptr<Frame> lease_frame() const;
  void point_arrays(Frame& frame) const;
  /// `undo` receives what puts back the parts of cells that they change.
  void run_steps(const Frame& frame, size_t first, size_t end, Replay* replay = nullptr,
                 std::vector<std::function<void()>>* undo = nullptr) const;
  /// Runs the steps that may overwrite cells, with those cells locked.
  void run_updates(Frame& frame, const Tensors& inputs, std::span<const Cell* const> cells, Replay* replay) const;

  uint64_t id_;
  bool updates_carries_;
  Dataflow flow_;
  std::shared_ptr<const Invariants> invariants_;
  Tensors constants_;
  std::vector<Block> blocks_;
  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<int> outputs_;
  std::vector<int> overwriting_blocks_;
  size_t first_update_ = 0;    // the step
  std::vector<Arena> arenas_;  // one for each device that has a step
  std::unique_ptr<Replayer> replayer_;

  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

}  // namespace brim::detail
