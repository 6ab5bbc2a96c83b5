// The functions of libcuda.so.1 that Brim calls, for an H100.

#include <cuda.h>

#include <bit>
#include <cstring>
#include <memory>
#include <queue>

#include "calls.h"
#include "memory.h"
#include "stream.h"

using namespace brim::stand_in;

struct CUctx_st {
  bool is_initialised = false;
};
struct CUmemPoolHandle_st {};
struct CUevent_st {
  int64_t position = 0;
};
/// It outlives its module, so that a late launch is found.
struct CUfunc_st {
  size_t kernel;
  bool is_loaded = true;
  unsigned max_shared_bytes = 48 << 10;
};
struct CUmod_st {
  std::shared_ptr<CUfunc_st> function;
};
struct CUgraph_st {
  std::vector<Task> tasks;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

constexpr size_t max_parameter_bytes = 32764;
constexpr int max_shared_bytes = 232448;
/// From here on a launch takes longer on the host than optimising its kernel.
constexpr unsigned min_blocks_to_optimise = 1024;

thread_local CUcontext current_context = nullptr;

struct Functions {
  std::vector<std::shared_ptr<CUfunc_st>> all;
};

struct InContext : Call {
  explicit InContext(const char* function) : Call(function) {
    require(current_context != nullptr, "{} is called on a thread that has no context", function);
  }
};

std::byte* pointer_to(CUdeviceptr address) { return std::bit_cast<std::byte*>(address); }

void require_default(const Call& call, CUstream stream) {
  require(stream == nullptr, "{} is expected on the default stream only", call.name());
}

void upload(CUdeviceptr destination, const void* source, size_t bytes) {
  require_allocated("a copy to the GPU", pointer_to(destination), bytes);
  if (!is_on("dry")) std::memcpy(pointer_to(destination), source, bytes);
}

/// The latest task that may run goes first, so that a missing dependency shows.
std::vector<Task> out_of_order(const std::vector<Task>& tasks) {
  std::vector<size_t> waits(tasks.size());
  std::vector<std::vector<size_t>> followers(tasks.size());
  std::priority_queue<size_t> ready;
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (CUgraphNode node : tasks[i].after) followers.at(std::bit_cast<size_t>(node)).push_back(i);
    waits[i] = tasks[i].after.size();
    if (waits[i] == 0) ready.push(i);
  }
  std::vector<Task> order;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    order.push_back(tasks[next]);
    for (const size_t follower : followers[next]) {
      if (--waits[follower] == 0) ready.push(follower);
    }
  }
  return order;
}

}  // namespace

extern "C" {

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "a test has asked for this failure";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  const Call call(__func__);
  require(flags == 0, "cuInit takes no flags");
  the<CUctx_st>().is_initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  const Call call(__func__);
  require(the<CUctx_st>().is_initialised && ordinal == 0, "there is one device, after cuInit");
  *device = 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "stand-in for an H100");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = 9;
      break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      *value = 0;
      break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      *value = 49152;
      break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      *value = max_shared_bytes;
      break;
    default:
      abort_with(fmt::format("attribute {} is not described", static_cast<int>(attribute)));
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  *context = &the<CUctx_st>();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  const InContext call(__func__);
  require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
              properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE && properties->location.id == 0,
          "a pool is pinned, and on the device");
  *pool = &the<CUmemPoolHandle_st>();
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute /*attribute*/, void* /*value*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool /*pool*/, size_t /*bytes*/) { return CUDA_SUCCESS; }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  const InContext call(__func__);
  require_default(call, stream);
  require(pool == &the<CUmemPoolHandle_st>() && bytes > 0, "an allocation needs a pool and a size");
  *address = std::bit_cast<CUdeviceptr>(allocate(bytes));
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  const InContext call(__func__);
  require_default(call, stream);
  release(pointer_to(address));
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const InContext call(__func__);
  *address = std::bit_cast<CUdeviceptr>(allocate(bytes));
  wait();  // for the allocation, which is queued
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  const InContext call(__func__);
  require(is_idle(), "memory is freed that queued work may use");
  release(pointer_to(address));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  const InContext call(__func__);
  *data = allocate_pinned(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* data) {
  const Call call(__func__);
  wait();
  release_pinned(static_cast<std::byte*>(data));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr destination, const void* source, size_t bytes) {
  const InContext call(__func__);
  // Queued with a copy of the data, since to wait would split the kernels into many more compilations.
  const auto copy = std::make_shared<std::string>(static_cast<const char*>(source), is_on("dry") ? 0 : bytes);
  enqueue({[=] { upload(destination, copy->data(), bytes); }});
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes, CUstream stream) {
  const InContext call(__func__);
  if (stream != nullptr) {
    // It overtakes all that is queued on the default stream.
    require(!stream->captured, "a copy is captured");
    expose_memory(true);
    upload(destination, source, bytes);
    expose_memory(false);
    return CUDA_SUCCESS;
  }
  require(is_pinned(source, bytes), "a copy from pageable memory may wait, and is not asynchronous");
  enqueue({[=] { upload(destination, source, bytes); }});
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  const InContext call(__func__);
  require_default(call, stream);
  enqueue({[=] {
    require_allocated("a copy within the GPU", pointer_to(source), bytes);
    upload(destination, pointer_to(source), bytes);
  }});
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* destination, CUdeviceptr source, size_t bytes) {
  const InContext call(__func__);
  enqueue({[=] {
    require_allocated("a copy from the GPU", pointer_to(source), bytes);
    is_on("dry") ? std::memset(destination, 0, bytes) : std::memcpy(destination, pointer_to(source), bytes);
  }});
  wait();
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  const InContext call(__func__);
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const InContext call(__func__);
  require_default(call, stream);
  event->position = stream_position();
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  const InContext call(__func__);
  wait(event->position);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  const InContext call(__func__);
  require(flags == CU_STREAM_NON_BLOCKING, "to capture a blocking stream closes the default one to all threads");
  *stream = new CUstream_st;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  const InContext call(__func__);
  require_default(call, stream);
  return is_idle() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  const InContext call(__func__);
  if (stream == nullptr) wait();
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  const InContext call(__func__);
  require(stream != nullptr && !stream->captured, "the default stream, or one that is capturing, cannot be captured");
  require(mode == CU_STREAM_CAPTURE_MODE_RELAXED, "only a relaxed capture lets threads allocate and copy");
  if (call.fails()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  *stream = {std::vector<Task>()};
  return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, const CUgraphEdgeData* /*edges*/,
                                           size_t count, unsigned flags) {
  const InContext call(__func__);
  require(stream->captured && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES, "a capture's dependencies are replaced");
  require(std::set(nodes, nodes + count).size() == count, "a node is named twice");
  stream->ends.assign(nodes, nodes + count);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* /*status*/, cuuint64_t* /*id*/,
                                CUgraph* /*graph*/, const CUgraphNode** nodes, const CUgraphEdgeData** /*edges*/,
                                size_t* count) {
  const InContext call(__func__);
  *nodes = stream->ends.data();
  *count = stream->ends.size();
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const InContext call(__func__);
  require(stream != nullptr && stream->captured, "there is no capture to end");
  *graph = call.fails() ? nullptr : new CUgraph_st{std::move(*stream->captured)};
  stream->captured.reset();
  return call.fails() ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  const InContext call(__func__);
  if (call.fails()) return CUDA_ERROR_NOT_SUPPORTED;
  *executable = new CUgraphExec_st{{out_of_order(graph->tasks)}};
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  const InContext call(__func__);
  require_default(call, stream);
  if (call.fails()) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  for (const Task& task : executable->tasks) enqueue(task);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  const Call call(__func__);
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  const Call call(__func__);
  delete executable;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* code) {
  const InContext call(__func__);
  if (call.fails()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  *module = new CUmod_st{std::make_shared<CUfunc_st>(CUfunc_st{add_kernel(static_cast<const char*>(code))})};
  the<Functions>().all.push_back((*module)->function);
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  const InContext call(__func__);
  module->function->is_loaded = false;
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const InContext call(__func__);
  require(std::string_view(name) == "run", "a module has no function {}", name);
  *function = module->function.get();
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  const InContext call(__func__);
  require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= max_shared_bytes,
          "a kernel cannot have {} bytes of shared memory", value);
  function->max_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  const InContext call(__func__);
  require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && threads % 32 == 0,
          "the host runs grids of one axis, with whole warps");
  require(shared_bytes <= function->max_shared_bytes, "a kernel takes more shared memory than it asked for");
  require(blocks >= 1 && blocks <= INT32_MAX && threads >= 1 && threads <= 1024, "{} blocks of {} threads cannot run",
          blocks, threads);
  require(parameters == nullptr && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
              extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END,
          "the parameters are expected as one buffer");
  std::string argument(static_cast<const char*>(extra[1]), *static_cast<const size_t*>(extra[3]));
  require(argument.size() <= max_parameter_bytes, "a kernel has {} bytes of parameters", argument.size());
  if (call.fails()) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

  std::optional<Kernel> kernel;
  if (!is_on("dry")) kernel = {function->kernel, blocks >= min_blocks_to_optimise};
  const auto run = [=, argument = std::move(argument)] {
    require(function->is_loaded, "a kernel runs after its module was unloaded");
    if (kernel) run_on_host(*kernel, argument, blocks, threads);
  };
  enqueue({run, kernel}, stream);
  return CUDA_SUCCESS;
}
}
