#pragma once

#include <optional>

#include "brim/graph/dataflow.h"

namespace brim::detail {

class Runner;

/// How a graph uses the random generator.
struct Draws {
  const Cell* generator;
  size_t source;
  /// From the generator's state before a call to that after it. Null if more than the state decides that.
  std::shared_ptr<const Runner> advance;
};

std::optional<Draws> draws_of(const Dataflow& flow);

/// Takes a call's draws from the generator before the call runs, so that other threads can draw meanwhile.
/// Unless it is kept, or another thread has drawn since, it gives them back.
class DrawReservation {
 public:
  explicit DrawReservation(const Runner& advance);
  ~DrawReservation();
  DrawReservation(const DrawReservation&) = delete;
  DrawReservation& operator=(const DrawReservation&) = delete;

  const Tensor& state() const { return before_; }
  void keep() { after_ = Tensor(); }

 private:
  Tensor before_;
  Tensor after_;
};

}  // namespace brim::detail
