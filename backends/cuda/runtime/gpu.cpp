#include "brim/backends/cuda/api.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "brim/framework/util/check.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/scalar.h"

namespace brim {
namespace detail::cuda {
namespace {

std::atomic<bool> tf32_allowed = false;
/// Null until memory has been asked for. Until then there is nothing to wait for, and no need to start the driver.
std::atomic<const Gpu*> in_use = nullptr;

struct Opened {
  std::string failure;
  const Gpu* gpu = open_driver(failure);
};

const Opened& opened() {
  static const auto* instance = new Opened;  // never destroyed: static tensors may outlive it otherwise
  return *instance;
}

struct Recording {
  std::vector<std::byte*> memory;
  std::vector<std::shared_ptr<const void>> resources;
  std::function<void()> launch;

  ~Recording() {
    for (std::byte* data : memory) release(data);
  }
};

thread_local Recording* recording = nullptr;

void throw_index_fault(const Gpu& device) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  IndexFault& shared = *device.index_fault();
  if (shared.op == nullptr) return;
  device.wait();  // another thread's kernel may still be writing it
  const IndexFault fault = std::exchange(shared, {});
  const Scalar index = fault.is_unsigned != 0 ? Scalar(static_cast<uint64_t>(fault.index)) : Scalar(fault.index);
  fail<IndexError>("{}: {} {} is out of range for axis {} of size {}, in an earlier call on cuda", fault.op, fault.noun,
                   index, fault.axis, fault.size);
}

}  // namespace

const Gpu& gpu() {
  check(opened().gpu != nullptr, "device cuda is not available: {}", opened().failure);
  return *opened().gpu;
}

const std::string& why_unavailable() { return opened().failure; }

std::byte* allocate(size_t bytes) {
  in_use.store(&gpu(), std::memory_order_release);
  return gpu().allocate(bytes);
}

void release(std::byte* data) noexcept {
  if (recording != nullptr) return recording->memory.push_back(data);
  in_use.load()->release(data);
}

void trim_pool() {
  if (const Gpu* device = in_use) device->trim_pool();
}

void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) {
  gpu().copy_to_host(destination, source, bytes);
  throw_index_fault(gpu());
}

std::function<void()> record(const std::function<void()>& work) {
  const auto graph = std::make_shared<Recording>();
  {
    const std::unique_ptr<Recording, void (*)(Recording*)> scope(recording = graph.get(),
                                                                 [](Recording*) { recording = nullptr; });
    graph->launch = gpu().capture(work);
  }
  return [graph] { graph->launch(); };
}

void keep_in_recording(std::shared_ptr<const void> resource) {
  if (recording != nullptr) recording->resources.push_back(std::move(resource));
}

}  // namespace detail::cuda

bool cuda::is_available() { return detail::cuda::why_unavailable().empty(); }

std::string cuda::device_name() { return detail::cuda::gpu().name(); }

void cuda::synchronize() {
  const detail::cuda::Gpu* device = detail::cuda::in_use;
  if (device == nullptr) return;
  device->wait();
  detail::cuda::throw_index_fault(*device);
}

void cuda::set_allow_tf32(bool allowed) { detail::cuda::tf32_allowed = allowed; }
bool cuda::allows_tf32() { return detail::cuda::tf32_allowed; }

}  // namespace brim
