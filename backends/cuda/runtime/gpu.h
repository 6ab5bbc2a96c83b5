#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "brim/framework/device.h"

// All that Brim asks of CUDA. Work from every thread goes to one stream of the first GPU, so it runs in call order.

namespace brim::detail::cuda {

/// A kernel cannot throw. It leaves this instead, and the next wait for the GPU throws an IndexError.
struct IndexFault {
  const char* op = nullptr;  // null while there is no fault
  const char* noun = nullptr;
  int64_t index = 0;
  int64_t is_unsigned = 0;
  int64_t axis = 0;
  int64_t size = 0;
};

/// What one kernel may use.
struct Limits {
  int64_t shared_bytes;  // in each block
  int64_t parameter_bytes;
};

/// The driver. Only a build that has the toolkit's headers implements it.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual const std::string& name() const = 0;
  virtual Limits limits() const = 0;

  /// Null if the memory is used up.
  virtual std::byte* allocate(size_t bytes) const = 0;
  /// Work that is already queued may still use the memory.
  virtual void release(std::byte* data) const noexcept = 0;
  virtual void trim_pool() const = 0;
  virtual void wait() const = 0;
  /// Host memory that the GPU copies to and from directly.
  virtual std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const = 0;

  // The host's memory is free for other use when these return. Only a small copy to the device does not wait.
  virtual void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const = 0;
  virtual void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const = 0;

  /// Runs `extern "C" __global__ void run`, which `source` defines after `prelude`. `argument` is its one parameter.
  /// The prelude is the same in every call.
  virtual void launch(const std::string& prelude, const std::string& source, int64_t blocks, int64_t threads,
                      std::string_view argument) const = 0;
  /// The stream to give to cuBLASLt and cuDNN.
  virtual void* library_stream() const = 0;
  /// In memory that both the host and the kernels see.
  virtual IndexFault* index_fault() const = 0;

  /// Gathers this thread's kernels during `work` into a graph, and returns what launches it. Copies and allocations
  /// are not recorded: they happen at once.
  virtual std::function<void()> capture(const std::function<void()>& work) const = 0;
};

/// Throws if there is none.
const Gpu& gpu();
/// Why the GPU cannot be used, or empty if it can. The first call loads the libraries.
const std::string& why_unavailable();

/// "cuda"
Device device();

/// `Gpu::capture`, with a graph that owns the memory that `work` frees.
std::function<void()> record(const std::function<void()>& work);
/// Gives the graph that this thread is recording, if any, a share in something that a kernel needs.
void keep_in_recording(std::shared_ptr<const void> resource);

// These depend on whether the build has the toolkit's headers.

/// Null, with the reason in `failure`, if the driver, a GPU or NVRTC is missing.
const Gpu* open_driver(std::string& failure);
/// Why `compile`, which needs no GPU, cannot work, or empty if it can.
const std::string& why_no_compiler();
/// Machine code for a compute capability, such as 90.
std::string compile(const std::string& source, int architecture);
/// The version and options of the compiler.
std::string compiler_identity();

}  // namespace brim::detail::cuda
