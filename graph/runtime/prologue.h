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

/// A plan's invariant values, each of which is an output of some prologue.
class Invariants {
 public:
  std::shared_ptr<const Tensors> values(const Tensors& inputs) const;
  /// The same, and keeps nothing.
  Tensors compute(const Tensors& inputs) const;

 private:
  friend class ProloguePool;

  struct Use {
    std::shared_ptr<const Prologue> prologue;
    std::vector<std::pair<size_t, size_t>> outputs;  // one of the prologue's, and which invariant it is
  };

  template <class Run>
  Tensors collect(const Run& run) const;

  std::vector<Use> uses_;
  size_t count_ = 0;
  std::shared_ptr<const Prologue> whole_;  // if its outputs are the invariants, in their order
};

/// Lets the plans of one graph share what their prologues have in common, so that a new size does not pack the weights
/// again.
class ProloguePool {
 public:
  std::shared_ptr<const Invariants> get(Dataflow flow);

 private:
  struct Provider {
    std::weak_ptr<const Prologue> prologue;
    std::vector<size_t> outputs;
  };

  Mutex mutex_;
  std::map<std::string, Provider> providers_;  // by the fingerprint of a part
};

}  // namespace brim::detail
