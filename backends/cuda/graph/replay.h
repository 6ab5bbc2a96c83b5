#pragma once

#include "brim/graph/runtime/plan.h"
#include "brim/backends/cuda/graph/batched_copy.h"

namespace brim::detail {

/// A plan's kernels on the GPU, recorded as one CUDA graph.
///
/// A graph has its addresses built in, and a plan's inputs and results are new buffers in every call. So the graph
/// works in memory of its own: its first kernel copies the inputs in, and its last copies the results out. The steps
/// on the CPU, such as a learning rate's, run beforehand, and what the GPU needs of them is sent along in one copy.
/// An input that has never moved, such as a weight in inference, is read where it lies until it does.
class Plan::CudaReplay {
 public:
  /// Null if the CPU reads from the GPU midway, if the copies would cost more than the launches that they save, or if
  /// the capture fails.
  static std::shared_ptr<const CudaReplay> record(const Plan& plan);

  /// False once a switch that chooses kernels has changed.
  bool is_current() const;
  /// Does all the plan's steps. The frame needs no arena on the GPU.
  void run(const Frame& frame) const;

 private:
  /// The bytes of a block that cross between a call's memory and the graph's.
  struct Crossing {
    int block;
    int64_t first;  // from the block's start; negative for a reversed input
    int64_t bytes;
    int64_t position;  // in the graph's memory
    int64_t first_piece;
  };

  struct Crossings {
    std::vector<Crossing> list;
    int64_t pieces = 0;
    int64_t bytes = 0;
  };

  explicit CudaReplay(const Plan& plan);
  int64_t reserve(int64_t bytes);
  void add_crossing(Crossings& crossings, int block, int64_t first, int64_t bytes);
  bool is_sent(int slot) const;
  bool repays() const;
  void launch_steps() const;

  const Plan& plan_;
  bool allows_tf32_;
  Crossings inputs_;
  Crossings results_;
  int64_t memory_bytes_ = 0;      // the arena, the crossings, and then the message
  int64_t message_position_ = 0;  // the message holds the list of copies, and then the values from the CPU
  std::vector<int64_t> sent_;     // the position in the message of each of those, in the order of their use
  std::unique_ptr<Storage> memory_;
  std::function<void()> launch_;
  mutable std::mutex mutex_;  // a message and its launch go together
};

}  // namespace brim::detail
