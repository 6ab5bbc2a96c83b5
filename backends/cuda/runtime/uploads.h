#pragma once

#include <array>
#include <mutex>

#include "brim/backends/cuda/runtime/driver_calls.h"

namespace brim::detail::cuda {

/// Copies to the GPU that do not wait for the work before them. A small one is put in pinned memory. A large one
/// crosses on a stream of its own, while the GPU computes, into spare memory there. Both then take their turn.
class Uploads {
 public:
  /// With the context entered, as for `copy`.
  explicit Uploads(const DriverCalls& driver);

  void copy(std::byte* destination, const std::byte* source, size_t bytes);
  /// Frees the spare memory on the GPU.
  void trim();

 private:
  /// One half is filled while the GPU reads the other.
  struct Ring {
    size_t half_bytes;
    std::byte* memory = nullptr;
    std::array<CUevent, 2> emptied{};
    size_t half = 0;
    size_t used = 0;
  };

  /// Waits only for a GPU that is a whole half behind.
  std::byte* take(Ring& ring, size_t bytes) const;
  bool overlap(std::byte* destination, const std::byte* source, size_t bytes);
  void require(CUresult result) const { driver_.require(result, "copying to the GPU"); }

  const DriverCalls& driver_;
  CUstream stream_ = nullptr;
  std::mutex pinned_mutex_;
  Ring pinned_;
  std::mutex landing_mutex_;
  Ring landing_;
};

}  // namespace brim::detail::cuda
