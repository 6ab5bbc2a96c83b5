#pragma once

#include <map>

#include "brim/graph/runtime/plan.h"

namespace brim::detail {

/// Computes a plan's invariant values, and keeps them until one of the weights that they come from changes.
/// Thread-safe.
class Prologue {
 public:
  /// `flow` reads the inputs at `positions`.
  Prologue(Dataflow flow, std::vector<size_t> positions);

  std::shared_ptr<const Tensors> values(const Tensors& inputs) const;
  /// The same, and keeps nothing.
  Tensors compute(const Tensors& inputs) const;

 private:
  std::vector<size_t> positions_;
  Plan plan_;
  mutable Mutex mutex_;
  mutable Tensors seen_;  // held, so that their memory cannot come to mean something else
  mutable uint64_t loans_ = 0;
  mutable std::shared_ptr<const Tensors> values_;
};

/// Lets the plans of one graph share a prologue, so that a new image size does not pack the weights again.
class ProloguePool {
 public:
  std::shared_ptr<const Prologue> get(Dataflow flow);

 private:
  Mutex mutex_;
  std::map<std::string, std::weak_ptr<const Prologue>> prologues_;
};

}  // namespace brim::detail
