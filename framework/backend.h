#pragma once

#include <cstddef>
#include <memory>

#include "brim/framework/device.h"
#include "brim/framework/runtime/startup.h"

// A back end is three things, each registered at startup: its memory here, its kernels in ops/kernels.h, and its
// passes in graph/passes/passes.h. tests/toy_backend is the smallest one that trains a model.
namespace brim::detail {

/// The memory of a device other than the CPU, whose memory is the host's. Work on it may be queued.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Empty if tensors can live on it.
  virtual std::string why_unavailable() const { return {}; }

  /// Null if the memory is used up.
  virtual std::byte* allocate(size_t bytes) const = 0;
  /// Work that is already queued may still use the memory.
  virtual void release(std::byte* data) const noexcept = 0;
  virtual void empty_cache() const {}
  /// Host memory that the device copies to and from quickly.
  virtual std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const;

  // The host's memory is free for other use when these return.
  virtual void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const = 0;
  virtual void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const = 0;
  virtual void synchronize() const {}
};

/// Makes `name` a device. Both arguments must live for good.
Device register_backend(const char* name, const Backend& backend);
const Backend& backend_of(Device device);
void empty_device_caches();

}  // namespace brim::detail
