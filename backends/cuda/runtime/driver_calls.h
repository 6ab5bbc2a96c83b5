#pragma once

#include <cuda.h>

#include <bit>

#include "brim/backends/cuda/runtime/library.h"

namespace brim::detail::cuda {

/// The legacy default stream, which all threads share.
inline constexpr std::nullptr_t shared_stream = nullptr;

inline CUdeviceptr address_of(const std::byte* data) { return std::bit_cast<CUdeviceptr>(data); }

/// The functions of the driver that Brim calls.
struct DriverCalls {
  void require(CUresult result, std::string_view action) const {
    if (result == CUDA_SUCCESS) return;
    const char* message = nullptr;
    if (cuGetErrorString(result, &message) != CUDA_SUCCESS) message = "unknown error";
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<MemoryError>("cuda: {} failed: {}", action, message);
    fail<Error>("cuda: {} failed: {}", action, message);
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
  BRIM_IMPORT(cuMemAlloc);
  BRIM_IMPORT(cuMemFree);
  BRIM_IMPORT(cuMemHostAlloc);
  BRIM_IMPORT(cuMemFreeHost);
  BRIM_IMPORT(cuMemcpyHtoD);
  BRIM_IMPORT(cuMemcpyHtoDAsync);
  BRIM_IMPORT(cuMemcpyDtoDAsync);
  BRIM_IMPORT(cuMemcpyDtoH);
  BRIM_IMPORT(cuEventCreate);
  BRIM_IMPORT(cuEventRecord);
  BRIM_IMPORT(cuEventSynchronize);
  BRIM_IMPORT(cuStreamCreate);
  BRIM_IMPORT(cuStreamQuery);
  BRIM_IMPORT(cuStreamSynchronize);
  BRIM_IMPORT(cuStreamBeginCapture);
  BRIM_IMPORT(cuStreamGetCaptureInfo_v3);
  BRIM_IMPORT(cuStreamUpdateCaptureDependencies_v2);
  BRIM_IMPORT(cuStreamEndCapture);
  BRIM_IMPORT(cuGraphInstantiateWithFlags);
  BRIM_IMPORT(cuGraphLaunch);
  BRIM_IMPORT(cuGraphDestroy);
  BRIM_IMPORT(cuGraphExecDestroy);
  BRIM_IMPORT(cuModuleLoadData);
  BRIM_IMPORT(cuModuleUnload);
  BRIM_IMPORT(cuModuleGetFunction);
  BRIM_IMPORT(cuFuncSetAttribute);
  BRIM_IMPORT(cuLaunchKernel);
};

}  // namespace brim::detail::cuda
