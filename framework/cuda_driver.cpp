#include "brim/framework/cuda_driver.h"

#include <cuda.h>

#include <atomic>
#include <bit>

#include "brim/framework/device.h"
#include "brim/framework/shared_library.h"

namespace brim::detail::cuda {
namespace {

/// The legacy default stream, which all threads share.
constexpr std::nullptr_t stream = nullptr;

std::atomic<bool> has_allocated = false;

struct Driver {
  SharedLibrary library{"libcuda.so.1"};
  BRIM_IMPORT(cuGetErrorString);
  BRIM_IMPORT(cuInit);
  BRIM_IMPORT(cuDeviceGet);
  BRIM_IMPORT(cuDeviceGetAttribute);
  BRIM_IMPORT(cuDevicePrimaryCtxRetain);
  BRIM_IMPORT(cuCtxSetCurrent);
  BRIM_IMPORT(cuDeviceGetDefaultMemPool);
  BRIM_IMPORT(cuMemPoolSetAttribute);
  BRIM_IMPORT(cuMemPoolTrimTo);
  BRIM_IMPORT(cuMemAllocAsync);
  BRIM_IMPORT(cuMemFreeAsync);
  BRIM_IMPORT(cuMemcpyHtoD);
  BRIM_IMPORT(cuMemcpyDtoH);
  BRIM_IMPORT(cuStreamSynchronize);
  BRIM_IMPORT(cuModuleLoadData);
  BRIM_IMPORT(cuModuleGetFunction);
  BRIM_IMPORT(cuLaunchKernel);

  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
  int architecture = 0;

  Driver() {
    require(cuInit(0), "starting the driver");
    check<Error>(why_no_compiler().empty(), "{}", why_no_compiler());
    CUdevice device = 0;
    require(cuDeviceGet(&device, 0), "finding a GPU");
    for (const auto part :
         {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
      int digit = 0;
      require(cuDeviceGetAttribute(&digit, part, device), "reading the compute capability");
      architecture = architecture * 10 + digit;
    }
    require(cuDevicePrimaryCtxRetain(&context, device), "opening the GPU");
    require(cuDeviceGetDefaultMemPool(&pool, device), "finding the memory pool");
    // By default the pool gives freed memory back at every synchronisation.
    cuuint64_t threshold = UINT64_MAX;
    require(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold), "setting up the memory pool");
  }

  void require(CUresult result, std::string_view action) const {
    if (result == CUDA_SUCCESS) return;
    const char* message = nullptr;
    if (cuGetErrorString(result, &message) != CUDA_SUCCESS) message = "unknown error";
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<MemoryError>("cuda: {} failed: {}", action, message);
    fail<Error>("cuda: {} failed: {}", action, message);
  }
};

/// Makes the context current on every call, because another library on this thread may have changed it.
const Driver& driver() {
  require_available(Device::Kind::cuda);
  const Driver& api = *load_once<Driver>().api;
  api.require(api.cuCtxSetCurrent(api.context), "entering the context");
  return api;
}

CUdeviceptr address_of(const std::byte* data) { return std::bit_cast<CUdeviceptr>(data); }

}  // namespace

const std::string& why_unavailable() { return load_once<Driver>().failure; }

std::byte* allocate(size_t bytes) {
  const Driver& api = driver();
  has_allocated.store(true, std::memory_order_relaxed);
  CUdeviceptr address = 0;
  CUresult result = api.cuMemAllocAsync(&address, bytes, stream);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    trim_pool();
    result = api.cuMemAllocAsync(&address, bytes, stream);
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  api.require(result, "allocating");
  return std::bit_cast<std::byte*>(address);
}

void release(std::byte* data) noexcept {
  // These fail only once the context is lost, as it is at exit, and then the memory has gone with it.
  const Driver& api = *load_once<Driver>().api;
  if (api.cuCtxSetCurrent(api.context) == CUDA_SUCCESS) api.cuMemFreeAsync(address_of(data), stream);
}

void wait() {
  if (!has_allocated.load(std::memory_order_relaxed)) return;
  const Driver& api = driver();
  api.require(api.cuStreamSynchronize(stream), "waiting for the GPU");
}

void trim_pool() {
  if (!has_allocated.load(std::memory_order_relaxed)) return;
  wait();
  const Driver& api = driver();
  api.require(api.cuMemPoolTrimTo(api.pool, 0), "trimming the memory pool");
}

void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) {
  const Driver& api = driver();
  api.require(api.cuMemcpyHtoD(address_of(destination), source, bytes), "copying to the GPU");
}

void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) {
  const Driver& api = driver();
  api.require(api.cuMemcpyDtoH(destination, address_of(source), bytes), "copying from the GPU");
}

Function load(const std::string& source) {
  const Driver& api = driver();
  CUmodule module = nullptr;
  api.require(api.cuModuleLoadData(&module, compile(source, api.architecture).data()), "loading a kernel");
  CUfunction function = nullptr;
  api.require(api.cuModuleGetFunction(&function, module, "run"), "finding a kernel");
  return {function};
}

void launch(Function function, int64_t blocks, int64_t threads, const void* argument) {
  const Driver& api = driver();
  void* parameter = const_cast<void*>(argument);
  api.require(api.cuLaunchKernel(static_cast<CUfunction>(function.handle), blocks, 1, 1, threads, 1, 1, 0, stream,
                                 &parameter, nullptr),
              "launching a kernel");
}

}  // namespace brim::detail::cuda
