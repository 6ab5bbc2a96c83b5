#pragma once

#include <cuda.h>

#include <functional>
#include <optional>
#include <vector>

#include "kernels.h"

// As on a GPU, work is queued, and has not run until something waits for it. That also lets many kernels be compiled
// for the host at once.
namespace brim::stand_in {

struct Task {
  std::function<void()> run;
  std::optional<Kernel> kernel;         // which must be compiled first
  std::vector<CUgraphNode> after = {};  // in a graph, whose nodes are their positions
};

/// On the default stream, or into the graph that another stream captures.
void enqueue(Task task, CUstream stream = nullptr);
/// How many tasks the default stream has been given.
int64_t stream_position();
bool is_idle();
/// Runs the default stream up to that position.
void wait(int64_t position = stream_position());

}  // namespace brim::stand_in

/// Work goes to such a stream only to be captured.
struct CUstream_st {
  std::optional<std::vector<brim::stand_in::Task>> captured;
  std::vector<CUgraphNode> ends;  // what the next task comes after
};
