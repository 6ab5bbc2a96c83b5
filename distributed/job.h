#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "brim/framework/dtype.h"

namespace brim::detail {

/// The processes that `mpirun` started. A fault in the transport ends them all, with MPI's own message.
/// Only one thread at a time may communicate.
class Job {
 public:
  virtual ~Job() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Waits for all ranks. Unless they all give this text, each throws an error that quotes the first line to differ.
  /// The first line names the call. It comes before each of the two calls below.
  virtual void meet(const std::string& description) = 0;
  /// In place. `dtype` is float32 or float64.
  virtual void sum(std::span<std::byte> data, DType dtype) = 0;
  /// From rank 0.
  virtual void broadcast(std::span<std::byte> data) = 0;
};

// These depend on whether the build has Open MPI's header.

/// Empty if MPI can be used.
const std::string& why_no_mpi();
/// The first call starts MPI. Throws if there is none.
Job& job();

}  // namespace brim::detail
