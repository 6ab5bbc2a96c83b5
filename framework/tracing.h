#pragma once

#include <memory>
#include <span>

#include "brim/framework/state/assumptions.h"
#include "brim/framework/tensor.h"

namespace brim::detail {

class Cell;
class Op;

/// Receives operators, sizes and state in place of running them. `graph/` implements it.
class Tracer : public std::enable_shared_from_this<Tracer> {
 public:
  /// That of a loop's body shares the assumptions of the trace that the loop is in.
  explicit Tracer(Tracer* outer = nullptr);
  virtual ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  virtual Tensors apply(const Op& op, std::span<const Tensor> inputs) = 0;
  virtual Tensor read(const std::shared_ptr<Cell>& cell) = 0;
  virtual void write(const std::shared_ptr<Cell>& cell, const Tensor& value) = 0;

  /// Has every reader of a computed `value`, earlier or later, read `op(value, value)` instead.
  virtual void intercept(const Tensor& value, std::shared_ptr<const Op> op) = 0;

  virtual Dim size(const Tensor& tensor, int axis) = 0;
  /// The size that a 0-d int64 value stands for.
  virtual Dim to_dim(const Tensor& scalar) = 0;
  /// Limits the graph to the inputs for which `scalar` is `expected`.
  virtual void guard(const Tensor& scalar, int64_t expected) = 0;

  Assumptions& assumptions() { return outer_ ? outer_->assumptions() : assumptions_; }

 protected:
  Tracer* outer() const { return outer_.get(); }

 private:
  std::shared_ptr<Tracer> outer_;
  Assumptions assumptions_;
};

/// The innermost tracer on this thread, or null.
Tracer* current_tracer();
/// A symbolic tensor or size keeps its tracer alive, so without one there is no need to look for them.
bool any_tracer_exists();

/// Sends this thread's operators to a tracer, or with null runs them, until it is destroyed.
class TracerScope {
 public:
  explicit TracerScope(Tracer* tracer);
  /// Enters the graph that `tensor` belongs to, if any, so that operators on weights alone are recorded too.
  explicit TracerScope(const Tensor& tensor);
  ~TracerScope();
  TracerScope(const TracerScope&) = delete;
  TracerScope& operator=(const TracerScope&) = delete;

 private:
  Tracer* previous_;
};

}  // namespace brim::detail
