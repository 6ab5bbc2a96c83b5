#include "brim/backends/cuda/api.h"

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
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

/// A loop is recorded step by step, and each launch takes memory and time to prepare.
constexpr size_t max_recorded_launches = size_t{1} << 16U;

struct Recording {
  int64_t room = 0;  // in bytes
  std::unordered_map<std::byte*, size_t> sizes;
  std::unordered_set<std::byte*> memory;
  /// What the present task may use again, by size. It leaves them to one of the tasks that wait for it.
  std::multimap<size_t, std::byte*> spares;
  std::vector<std::shared_ptr<const void>> resources;
  std::function<void()> launch;

  ~Recording() {
    for (std::byte* data : memory) backend_of(device()).release(data);
  }
};

thread_local Recording* recording = nullptr;

class RecordingScope {
 public:
  explicit RecordingScope(Recording* own) : outer_(std::exchange(recording, own)) {}
  ~RecordingScope() { recording = outer_; }
  RecordingScope(const RecordingScope&) = delete;
  RecordingScope& operator=(const RecordingScope&) = delete;

 private:
  Recording* outer_;
};

struct GraphMemory {
  std::mutex mutex;
  std::shared_ptr<Storage> storage;
  int64_t bytes = 0;

  static GraphMemory& get() {
    static auto* instance = new GraphMemory;  // never destroyed: the driver may be gone by then
    return *instance;
  }
  void set(std::shared_ptr<Storage> other, int64_t size) {
    const std::lock_guard lock(mutex);
    storage = std::move(other);
    bytes = size;
  }
};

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

std::byte* allocate_for_recording(size_t bytes) {
  if (const auto fitting = recording->spares.lower_bound(bytes); fitting != recording->spares.end()) {
    const auto spare = recording->spares.extract(fitting);
    recording->memory.erase(spare.mapped());
    return spare.mapped();
  }
  recording->room -= static_cast<int64_t>(bytes);
  std::byte* data = recording->room < 0 ? nullptr : gpu().allocate(bytes);
  recording->sizes.emplace(data, bytes);
  return data;
}

/// It would happen at once, and not among the graph's kernels.
void refuse_in_recording() { check<Error>(recording == nullptr, "cuda: a graph cannot hold a copy or a wait"); }

class Memory final : public Backend {
 public:
  std::string why_unavailable() const override { return opened().failure; }

  std::byte* allocate(size_t bytes) const override {
    in_use.store(&gpu(), std::memory_order_release);
    if (recording != nullptr) return allocate_for_recording(bytes);
    if (std::byte* data = gpu().allocate(bytes)) return data;
    GraphMemory::get().set(nullptr, 0);
    return gpu().allocate(bytes);
  }
  void release(std::byte* data) const noexcept override {
    if (recording == nullptr) return in_use.load()->release(data);
    const auto own = recording->sizes.find(data);
    if (own != recording->sizes.end()) recording->spares.emplace(own->second, data);
    recording->memory.insert(data);
  }
  void empty_cache() const override {
    GraphMemory::get().set(nullptr, 0);
    if (const Gpu* started = in_use) started->trim_pool();
  }
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const override { return gpu().allocate_pinned(bytes); }

  void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const override {
    refuse_in_recording();
    gpu().copy_to_device(destination, source, bytes);
  }
  void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const override {
    refuse_in_recording();
    gpu().copy_to_host(destination, source, bytes);
    throw_index_fault(gpu());
  }
  void synchronize() const override {
    const Gpu* started = in_use;
    if (started == nullptr) return;
    refuse_in_recording();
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

std::function<void()> record(std::vector<Task> tasks, int64_t max_bytes) {
  const auto graph = std::make_shared<Recording>();
  graph->room = max_bytes;
  std::vector<decltype(graph->spares)> left(tasks.size());
  for (size_t i = 0; i < tasks.size(); ++i) {
    tasks[i].work = [&, i, work = std::move(tasks[i].work)] {
      const RecordingScope scope(graph.get());
      for (const int earlier : tasks[i].after) graph->spares.merge(left[earlier]);
      work();
      left[i].swap(graph->spares);
    };
  }
  graph->launch = gpu().capture(tasks);
  return [graph] { graph->launch(); };
}

bool is_recording() { return recording != nullptr; }

void keep_in_recording(std::shared_ptr<const void> resource) {
  if (recording == nullptr) return;
  check<Error>(recording->resources.size() < max_recorded_launches, "cuda: a graph has too many kernels");
  recording->resources.push_back(std::move(resource));
}

std::shared_ptr<Storage> upload(std::span<const std::byte> bytes) {
  const RecordingScope outside(nullptr);
  auto storage = std::make_shared<Storage>(bytes.size(), device());
  gpu().copy_to_device(storage->data(), bytes.data(), bytes.size());
  return storage;
}

std::shared_ptr<Storage> graph_memory(int64_t bytes) {
  GraphMemory& shared = GraphMemory::get();
  if (const std::lock_guard lock(shared.mutex); shared.storage && shared.bytes >= bytes) return shared.storage;
  shared.set(nullptr, 0);
  // With room to spare, since each growth has all graphs recorded again.
  const int64_t size = bytes + bytes / 8;
  auto storage = std::make_shared<Storage>(size, device());
  shared.set(storage, size);
  return storage;
}

}  // namespace detail::cuda

bool cuda::is_available() { return detail::cuda::why_unavailable().empty(); }

std::string cuda::device_name() { return detail::cuda::gpu().name(); }

void cuda::synchronize() { detail::synchronize(detail::cuda::device()); }

void cuda::set_allow_tf32(bool allowed) { detail::cuda::tf32_allowed = allowed; }
bool cuda::allows_tf32() { return detail::cuda::tf32_allowed; }

}  // namespace brim
