#include "brim/backends/cuda/api.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/backend.h"
#include "brim/framework/scalar.h"
#include "brim/framework/util/check.h"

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
    for (std::byte* data : memory) backend_of(device()).release(data);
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

class Memory final : public Backend {
 public:
  std::string why_unavailable() const override { return opened().failure; }

  std::byte* allocate(size_t bytes) const override {
    in_use.store(&gpu(), std::memory_order_release);
    return gpu().allocate(bytes);
  }
  void release(std::byte* data) const noexcept override {
    if (recording != nullptr) return recording->memory.push_back(data);
    in_use.load()->release(data);
  }
  void empty_cache() const override {
    if (const Gpu* started = in_use) started->trim_pool();
  }
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const override { return gpu().allocate_pinned(bytes); }

  void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const override {
    gpu().copy_to_device(destination, source, bytes);
  }
  void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const override {
    gpu().copy_to_host(destination, source, bytes);
    throw_index_fault(gpu());
  }
  void synchronize() const override {
    const Gpu* started = in_use;
    if (started == nullptr) return;
    started->wait();
    throw_index_fault(*started);
  }
};

}  // namespace

const Gpu& gpu() {
  check(opened().gpu != nullptr, "device cuda is not available: {}", opened().failure);
  return *opened().gpu;
}

const std::string& why_unavailable() { return opened().failure; }

Device device() {
  static const Device registered = register_backend("cuda", *new Memory);  // never destroyed, as static tensors need it
  return registered;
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

void cuda::synchronize() { detail::synchronize(detail::cuda::device()); }

void cuda::set_allow_tf32(bool allowed) { detail::cuda::tf32_allowed = allowed; }
bool cuda::allows_tf32() { return detail::cuda::tf32_allowed; }

}  // namespace brim
