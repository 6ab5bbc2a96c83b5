#include "brim/backends/cuda/runtime/gpu.h"

#include <cuda.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "brim/backends/cuda/runtime/library.h"
#include "brim/backends/cuda/runtime/spare_buffers.h"
#include "brim/framework/io/disk_cache.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cuda {
namespace {

/// The legacy default stream, which all threads share.
constexpr std::nullptr_t shared_stream = nullptr;
/// Where this thread's kernels go: the shared stream, except during a capture.
thread_local CUstream kernel_stream = shared_stream;

constexpr size_t max_kernels = 4096;
constexpr size_t largest_staged_copy = size_t{16} << 10U;
constexpr size_t stage_bytes = size_t{512} << 10U;
// No call reports this. CUDA 12.1 raised it for Volta and later, which is all that CUDA 13 supports.
constexpr int64_t max_parameter_bytes = CUDA_VERSION >= 13000 ? 32764 : 4096;

/// Pinned memory for small copies to the GPU. A copy from any other memory may wait for the stream.
struct Stage {
  std::shared_ptr<std::byte> memory;
  size_t used = 0;
  CUevent copied = nullptr;
};

struct LoadedKernel {
  std::shared_ptr<CUmod_st> module;
  CUfunction function = nullptr;
};

CUdeviceptr address_of(const std::byte* data) { return std::bit_cast<CUdeviceptr>(data); }

class Driver final : public Gpu {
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
    architecture_ = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    limits_ = {attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK), max_parameter_bytes};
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

    for (Stage& stage : stages_) {
      stage.memory = allocate_pinned(stage_bytes);
      require(cuEventCreate(&stage.copied, CU_EVENT_DISABLE_TIMING), "making an event");
    }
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
    if (bytes > largest_staged_copy) {
      return require(cuMemcpyHtoD(address_of(destination), source, bytes), "copying to the GPU");
    }
    const std::lock_guard lock(stage_mutex_);
    // One stage is filled while the GPU reads the other, so this waits only for a GPU that is a whole stage behind.
    if (stages_[0].used + bytes > stage_bytes) {
      require(cuEventRecord(stages_[0].copied, shared_stream), "copying to the GPU");
      require(cuEventSynchronize(stages_[1].copied), "copying to the GPU");
      std::swap(stages_[0], stages_[1]);
      stages_[0].used = 0;
    }
    std::byte* staged = stages_[0].memory.get() + std::exchange(stages_[0].used, stages_[0].used + bytes);
    std::memcpy(staged, source, bytes);
    require(cuMemcpyHtoDAsync(address_of(destination), staged, bytes, shared_stream), "copying to the GPU");
  }

  void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const override {
    enter();
    require(cuMemcpyDtoH(destination, address_of(source), bytes), "copying from the GPU");
  }

  void launch(const std::string& prelude, const std::string& source, int64_t blocks, int64_t threads,
              std::string_view argument) const override {
    enter();
    size_t bytes = argument.size();
    std::array<void*, 5> parameters{CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<char*>(argument.data()),
                                    CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
    const auto kernel = kernels_.get(source, [&] { return load_kernel(prelude + source); });
    keep_in_recording(kernel);
    require(cuLaunchKernel(kernel->function, blocks, 1, 1, threads, 1, 1, 0, kernel_stream, nullptr, parameters.data()),
            "launching a kernel");
  }

  void* library_stream() const override {
    enter();
    return kernel_stream;
  }

  IndexFault* index_fault() const override { return fault_; }

  std::function<void()> capture(const std::function<void()>& work) const override {
    enter();
    const std::lock_guard lock(capture_mutex_);
    // Relaxed, so that `work` and other threads may allocate, copy and load kernels meanwhile.
    require(cuStreamBeginCapture(capture_stream_, CU_STREAM_CAPTURE_MODE_RELAXED), "starting a graph");
    kernel_stream = capture_stream_;
    std::exception_ptr failure;
    try {
      work();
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
  void require(CUresult result, std::string_view action) const {
    if (result == CUDA_SUCCESS) return;
    const char* message = nullptr;
    if (cuGetErrorString(result, &message) != CUDA_SUCCESS) message = "unknown error";
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<MemoryError>("cuda: {} failed: {}", action, message);
    fail<Error>("cuda: {} failed: {}", action, message);
  }

  /// On every call, because another library on this thread may have changed the context.
  void enter() const { require(cuCtxSetCurrent(context_), "entering the context"); }

  std::shared_ptr<const LoadedKernel> load_kernel(const std::string& source) const {
    const std::string code = cached_on_disk("kernels", text("sm_{} {}\n{}", architecture_, compiler_identity(), source),
                                            [&] { return compile(source, architecture_); });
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
    return std::make_shared<const LoadedKernel>(std::move(kernel));
  }

  Library library{"libcuda.so.1"};
  BRIM_IMPORT(cuGetErrorString);
  BRIM_IMPORT(cuInit);
  BRIM_IMPORT(cuDeviceGet);
  BRIM_IMPORT(cuDeviceGetAttribute);
  BRIM_IMPORT(cuDeviceGetName);
  BRIM_IMPORT(cuDevicePrimaryCtxRetain);
  BRIM_IMPORT(cuCtxSetCurrent);
  BRIM_IMPORT(cuMemPoolCreate);
  BRIM_IMPORT(cuMemPoolSetAttribute);
  BRIM_IMPORT(cuMemPoolTrimTo);
  BRIM_IMPORT(cuMemAllocFromPoolAsync);
  BRIM_IMPORT(cuMemFreeAsync);
  BRIM_IMPORT(cuMemHostAlloc);
  BRIM_IMPORT(cuMemFreeHost);
  BRIM_IMPORT(cuMemcpyHtoD);
  BRIM_IMPORT(cuMemcpyHtoDAsync);
  BRIM_IMPORT(cuMemcpyDtoH);
  BRIM_IMPORT(cuEventCreate);
  BRIM_IMPORT(cuEventRecord);
  BRIM_IMPORT(cuEventSynchronize);
  BRIM_IMPORT(cuStreamCreate);
  BRIM_IMPORT(cuStreamSynchronize);
  BRIM_IMPORT(cuStreamBeginCapture);
  BRIM_IMPORT(cuStreamEndCapture);
  BRIM_IMPORT(cuGraphInstantiateWithFlags);
  BRIM_IMPORT(cuGraphLaunch);
  BRIM_IMPORT(cuGraphDestroy);
  BRIM_IMPORT(cuGraphExecDestroy);
  BRIM_IMPORT(cuModuleLoadData);
  BRIM_IMPORT(cuModuleUnload);
  BRIM_IMPORT(cuModuleGetFunction);
  BRIM_IMPORT(cuLaunchKernel);

  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  IndexFault* fault_ = nullptr;
  std::string name_;
  int architecture_ = 0;
  Limits limits_{};
  mutable std::mutex stage_mutex_;
  mutable std::array<Stage, 2> stages_;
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
