#include "brim/backends/cuda/runtime/gpu.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "brim/backends/cuda/runtime/spare_buffers.h"
#include "brim/backends/cuda/runtime/uploads.h"
#include "brim/framework/io/disk_cache.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cuda {
namespace {

/// Where this thread's kernels go: the shared stream, except during a capture.
thread_local CUstream kernel_stream = shared_stream;

constexpr size_t max_kernels = 4096;
// No call reports this. CUDA 12.1 raised it for Volta and later, which is all that CUDA 13 supports.
constexpr int64_t max_parameter_bytes = CUDA_VERSION >= 13000 ? 32764 : 4096;

struct LoadedKernel {
  std::shared_ptr<CUmod_st> module;
  CUfunction function = nullptr;
};

class Driver final : public Gpu, private DriverCalls {
 public:
  Driver() {
    require(cuInit(0), "starting the driver");
    check<Error>(why_no_compiler().empty(), "{}", why_no_compiler());
    CUdevice device = 0;
    require(cuDeviceGet(&device, 0), "finding a GPU");
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      require(cuDeviceGetAttribute(&value, which, device), "reading the GPU's properties");
      return value;
    };
    limits_ = {10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
               attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
               attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), max_parameter_bytes};
    std::array<char, 256> name{};
    require(cuDeviceGetName(name.data(), name.size(), device), "reading the GPU's name");
    name_ = name.data();
    require(cuDevicePrimaryCtxRetain(&context_, device), "opening the GPU");
    enter();

    // A pool of its own, since the default one's settings belong to the whole process.
    const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    require(cuMemPoolCreate(&pool_, &properties), "making a memory pool");
    // By default a pool gives freed memory back at every synchronisation.
    cuuint64_t threshold = UINT64_MAX;
    require(cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold), "setting up the memory pool");

    // With unified addressing, the GPU sees pinned memory at the host's address.
    void* pinned = nullptr;
    require(cuMemHostAlloc(&pinned, sizeof(IndexFault), CU_MEMHOSTALLOC_DEVICEMAP), "pinning memory");
    fault_ = new (pinned) IndexFault;

    uploads_.emplace(static_cast<const DriverCalls&>(*this));
    // Not blocking, so that during a capture the shared stream stays open to this thread and to all others.
    require(cuStreamCreate(&capture_stream_, CU_STREAM_NON_BLOCKING), "making a stream");
  }

  const std::string& name() const override { return name_; }
  Limits limits() const override { return limits_; }

  std::byte* allocate(size_t bytes) const override {
    if (keeps_spares_) bytes = SpareBuffers::capacity_for(bytes);
    if (std::byte* spare = spares_.take(bytes)) return spare;
    enter();
    CUdeviceptr address = 0;
    CUresult result = cuMemAllocFromPoolAsync(&address, bytes, pool_, shared_stream);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      trim_pool();
      result = cuMemAllocFromPoolAsync(&address, bytes, pool_, shared_stream);
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    require(result, "allocating");
    if (keeps_spares_) spares_.add(std::bit_cast<std::byte*>(address), bytes);
    return std::bit_cast<std::byte*>(address);
  }

  void release(std::byte* data) const noexcept override {
    if (spares_.keep(data)) return;
    // These fail only once the context is lost, as it is at exit, and then the memory has gone with it.
    if (cuCtxSetCurrent(context_) == CUDA_SUCCESS) cuMemFreeAsync(address_of(data), shared_stream);
  }

  void trim_pool() const override {
    for (std::byte* spare : spares_.take_all()) release(spare);
    wait();
    uploads_->trim();
    require(cuMemPoolTrimTo(pool_, 0), "trimming the memory pool");
  }

  void wait() const override {
    enter();
    require(cuStreamSynchronize(shared_stream), "waiting for the GPU");
  }

  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const override {
    enter();
    void* pinned = nullptr;
    require(cuMemHostAlloc(&pinned, bytes, 0), "pinning memory");
    return {static_cast<std::byte*>(pinned), cuMemFreeHost};
  }

  void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const override {
    enter();
    uploads_->copy(destination, source, bytes);
  }

  void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const override {
    enter();
    require(cuMemcpyDtoH(destination, address_of(source), bytes), "copying from the GPU");
  }

  void launch(const std::string& prelude, const std::string& source, const Grid& grid,
              std::string_view argument) const override {
    enter();
    size_t bytes = argument.size();
    std::array<void*, 5> parameters{CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<char*>(argument.data()),
                                    CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
    const auto kernel = kernels_.get(source, [&] { return load_kernel(prelude + source, grid.shared_bytes); });
    keep_in_recording(kernel);
    require(cuLaunchKernel(kernel->function, grid.blocks, 1, 1, grid.threads, 1, 1, grid.shared_bytes, kernel_stream,
                           nullptr, parameters.data()),
            "launching a kernel");
  }

  void* library_stream() const override {
    enter();
    return kernel_stream;
  }

  IndexFault* index_fault() const override { return fault_; }

  std::function<void()> capture(std::span<const Task> tasks) const override {
    enter();
    const std::lock_guard lock(capture_mutex_);
    // Relaxed, so that the tasks and other threads may allocate, copy and load kernels meanwhile.
    require(cuStreamBeginCapture(capture_stream_, CU_STREAM_CAPTURE_MODE_RELAXED), "starting a graph");
    kernel_stream = capture_stream_;
    std::exception_ptr failure;
    try {
      capture_tasks(tasks);
    } catch (...) {
      failure = std::current_exception();
    }
    kernel_stream = shared_stream;
    CUgraph graph = nullptr;
    const CUresult ended = cuStreamEndCapture(capture_stream_, &graph);
    const std::unique_ptr<CUgraph_st, decltype(cuGraphDestroy)> graph_owner(graph, cuGraphDestroy);
    if (failure) std::rethrow_exception(failure);
    require(ended, "recording a graph");

    CUgraphExec executable = nullptr;
    require(cuGraphInstantiateWithFlags(&executable, graph, 0), "preparing a graph");
    return [this, owner = std::shared_ptr<CUgraphExec_st>(executable, cuGraphExecDestroy)] {
      enter();
      require(cuGraphLaunch(owner.get(), shared_stream), "launching a graph");
    };
  }

 private:
  /// On every call, because another library on this thread may have changed the context.
  void enter() const { require(cuCtxSetCurrent(context_), "entering the context"); }

  void capture_tasks(std::span<const Task> tasks) const {
    std::vector<std::vector<CUgraphNode>> ends;  // by task
    for (const Task& task : tasks) {
      std::vector<CUgraphNode> before;
      for (const int other : task.after) before.insert(before.end(), ends[other].begin(), ends[other].end());
      std::ranges::sort(before);
      before.erase(std::ranges::unique(before).begin(), before.end());
      require(cuStreamUpdateCaptureDependencies_v2(capture_stream_, before.data(), nullptr, before.size(),
                                                   CU_STREAM_SET_CAPTURE_DEPENDENCIES),
              "recording a graph");
      task.work();
      CUstreamCaptureStatus status{};
      const CUgraphNode* nodes = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      size_t count = 0;
      require(cuStreamGetCaptureInfo_v3(capture_stream_, &status, nullptr, nullptr, &nodes, &edges, &count),
              "recording a graph");
      ends.emplace_back(nodes, nodes + count);
    }
  }

  std::shared_ptr<const LoadedKernel> load_kernel(const std::string& source, int64_t shared_bytes) const {
    const std::string code =
        cached_on_disk("kernels", text("sm_{} {}\n{}", limits_.architecture, compiler_identity(), source),
                       [&] { return compile(source, limits_.architecture); });
    CUmodule module = nullptr;
    require(cuModuleLoadData(&module, code.data()), "loading a kernel");
    const auto unload = [this](CUmodule loaded) {
      // Launches may still be queued.
      if (cuCtxSetCurrent(context_) == CUDA_SUCCESS && cuStreamSynchronize(shared_stream) == CUDA_SUCCESS) {
        cuModuleUnload(loaded);
      }
    };
    LoadedKernel kernel{{module, unload}};
    require(cuModuleGetFunction(&kernel.function, module, "run"), "finding a kernel");
    if (shared_bytes > 0) {
      require(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 static_cast<int>(shared_bytes)),
              "giving a kernel shared memory");
    }
    return std::make_shared<const LoadedKernel>(std::move(kernel));
  }

  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  IndexFault* fault_ = nullptr;
  std::string name_;
  Limits limits_{};
  mutable std::optional<Uploads> uploads_;
  mutable std::mutex capture_mutex_;
  CUstream capture_stream_ = nullptr;  // never destroyed: cuDNN's handle may still name it
  // Spare capacity and reuse would hide faults from compute-sanitizer.
  bool keeps_spares_ = std::getenv("BRIM_CUDA_EXACT_BUFFERS") == nullptr;
  mutable SpareBuffers spares_;
  mutable LruCache<LoadedKernel> kernels_{max_kernels};
};

}  // namespace

const Gpu* open_driver(std::string& failure) {
  failure = load_once<Driver>().failure;
  return load_once<Driver>().api;
}

}  // namespace brim::detail::cuda
