#pragma once

#include <memory>
#include <string>

#include "brim/framework/tensor.h"

namespace brim {

namespace detail {
class Recorder;
}

/// A graph built by hand: operators on its inputs add nodes. Copies share one graph. Build it on one thread.
class Graph {
 public:
  Graph();

  /// `any_size` leaves a size free.
  Tensor input(const std::string& name, const Ints& shape, DType dtype = float32) const;

  /// Adds the nodes for the gradients of `y`, or of its sum, with respect to `xs`: values of the graph or parameters.
  Tensors gradients(const Tensor& y, const Tensors& xs, const Tensor& grad_y = {}) const;

 private:
  friend class Executor;

  std::shared_ptr<detail::Recorder> recorder_;
};

/// Runs the part of a Graph that the fetched values need, and every assignment to a cell that the graph holds.
class Executor {
 public:
  explicit Executor(Graph graph, Device device = {});

  /// `feed` may leave out the inputs that are not needed. Thread-safe while the graph is not being added to.
  Tensors run(const TensorDict& feed, const Tensors& fetch) const;

 private:
  struct Cache;

  Graph graph_;
  Device device_;
  std::shared_ptr<Cache> cache_;
};

}  // namespace brim
