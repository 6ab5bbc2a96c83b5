#pragma once

#include <mutex>

#include "brim/graph/dataflow.h"

namespace brim::detail {

/// A specialised graph made ready to run: optimised, each value given a layout and a place, each kernel set up.
/// What it computes never changes, and any number of threads may run it at once.
class Plan {
 public:
  /// The layouts of the inputs, strides included, are those in `flow.values`.
  explicit Plan(Dataflow flow);
  ~Plan();

  /// The outputs live outside the arena, so they stay valid for as long as they are kept.
  Tensors run(const Tensors& inputs) const;

  /// How many kernels a run calls. Views cost none.
  size_t kernel_count() const { return steps_.size(); }
  int64_t arena_bytes() const { return cpu_arena_bytes_ + cuda_arena_bytes_; }
  /// True once a run is the launch of one CUDA graph.
  bool is_replayed() const;

 private:
  /// A piece of memory, of which one or more values are views.
  struct Block {
    enum class Kind : uint8_t { input, constant, result, arena };
    Kind kind;
    int64_t position;  // the index of the input or constant, or the offset in the arena
    int64_t bytes = 0;
    int first_step = 0;
    int last_step = 0;
    Device device;
  };

  struct Slot {
    Array layout;
    int block;
    int64_t offset = 0;  // in bytes
  };

  struct Step {
    std::shared_ptr<const Op> op;
    std::vector<int> slots;  // the inputs, then the outputs
    size_t input_count;
    Kernel kernel;
    bool is_on_gpu = false;

    /// `arguments` starts with this step's.
    void call(std::span<const Array* const> arguments) const {
      kernel(arguments.first(input_count), arguments.subspan(input_count, slots.size() - input_count));
    }
  };

  /// What one run writes to, apart from tensors. Frames are reused, so a warm run allocates nothing per node.
  struct Frame {
    std::vector<Array> arrays;            // by slot
    std::vector<const Array*> arguments;  // of every step, one after another
    std::vector<std::byte*> starts;       // by block
  };

  class CudaReplay;

  int add_slot(Array layout, Block block);
  void add_node(const Node& node, std::vector<int>& slot_of);
  void place_blocks();
  /// Returns the size of that device's arena.
  int64_t place_arena(Device device);
  std::unique_ptr<Frame> lease_frame() const;
  /// Null unless the plan is warm and gains by it.
  std::shared_ptr<const CudaReplay> warm_replay(const Tensors& inputs) const;
  void run_steps(const Frame& frame) const;

  Tensors constants_;
  std::vector<Block> blocks_;
  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<int> outputs_;
  int64_t cpu_arena_bytes_ = 0;
  int64_t cuda_arena_bytes_ = 0;
  bool uses_gpu_ = false;

  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
  mutable int64_t runs_on_gpu_ = 0;
  mutable std::vector<std::byte*> steady_inputs_;  // the address that each has had in every run, or null
  mutable std::shared_ptr<const CudaReplay> replay_;
};

}  // namespace brim::detail
