#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "brim/framework/runtime/allocator.h"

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
  int architecture;              // the compute capability, such as 90
  int64_t shared_bytes;          // declared, in each block
  int64_t dynamic_shared_bytes;  // asked for at the launch
  int64_t parameter_bytes;
};

struct Grid {
  int64_t blocks;
  int64_t threads;
  int64_t shared_bytes = 0;  // of the prelude's `shared_memory`; the same in every launch of a kernel
};

/// A part of a graph. Its kernels run in order, once those of the earlier tasks that it names have ended.
struct Task {
  std::function<void()> work;
  std::vector<int> after;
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

  // The host's memory is free for other use when these return. Only a copy to the host waits for earlier work.
  virtual void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const = 0;
  virtual void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const = 0;

  /// Runs `extern "C" __global__ void run`, which `source` defines after `prelude`. `argument` is its one parameter.
  /// The prelude is the same in every call.
  virtual void launch(const std::string& prelude, const std::string& source, const Grid& grid,
                      std::string_view argument) const = 0;
  /// The stream to give to cuBLASLt and cuDNN.
  virtual void* library_stream() const = 0;
  /// In memory that both the host and the kernels see.
  virtual IndexFault* index_fault() const = 0;

  /// Gathers the kernels that the tasks launch into a graph, and returns what launches it. Copies and allocations
  /// are not recorded: they happen at once.
  virtual std::function<void()> capture(std::span<const Task> tasks) const = 0;
};

/// Throws if there is none.
const Gpu& gpu();
/// Why the GPU cannot be used, or empty if it can. The first call loads the libraries.
const std::string& why_unavailable();

/// "cuda"
Device device();

/// `Gpu::capture`, with a graph that owns the memory that the tasks free. Throws if that is more than `max_bytes`, or
/// if the graph would be very long.
std::function<void()> record(std::vector<Task> tasks, int64_t max_bytes);
bool is_recording();
/// Gives the graph that this thread is recording, if any, a share in something that a kernel needs.
void keep_in_recording(std::shared_ptr<const void> resource);
/// A copy on the GPU of what kernels only read. It is made at once, even during a recording.
std::shared_ptr<Storage> upload(std::span<const std::byte> bytes);

/// Memory of at least that size, which all graphs work in: they run one at a time, and leave nothing there.
/// It is let go when a larger one is asked for, when memory runs out, and by `empty_cache`.
std::shared_ptr<Storage> graph_memory(int64_t bytes);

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
