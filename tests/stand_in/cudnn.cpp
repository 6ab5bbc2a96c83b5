// The real cuDNN checks the descriptors, and chooses and builds the plans for a card that is described in place of a
// handle. Only running a plan is done here.

#include <cudnn_graph.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "calls.h"
#include "convolution.h"
#include "stream.h"

namespace brim::stand_in {
namespace {

using Descriptor = cudnnBackendDescriptor_t;
using Name = cudnnBackendAttributeName_t;
using Ints = Convolution::Ints;

constexpr std::string_view h100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 9008,
  "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
  "maxThreadsPerSM": 2048, "maxRegistersPerSM": 65536, "maxThreadsPerBlock": 1024, "regsPerBlock": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535], "totalGlobalMem": 85000000000,
  "l2CacheSize": 52428800, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "memoryBusWidth": 5120,
  "oversizedSharedMemoryPerBlock": 0})";

/// What has been set on a descriptor. Each value takes one word.
struct Attributes {
  cudnnBackendDescriptorType_t type;
  std::map<Name, Ints> values;
  std::optional<Convolution> convolution;  // of a plan
  bool has_run = false;

  int64_t operator[](Name name) const { return values.at(name).at(0); }
};

struct Cudnn {
  std::map<Descriptor, Attributes> descriptors;
  Convolution latest;  // the plans that follow an operation are for it
  Descriptor card = nullptr;
  cudaStream_t stream = nullptr;
};

/// cuDNN calls its own functions too, and those calls must pass untouched.
thread_local bool is_inside = false;

template <class Function, class... Arguments>
cudnnStatus_t call_real(Function function, Arguments... arguments) {
  const bool was_inside = std::exchange(is_inside, true);
  const cudnnStatus_t status = function(arguments...);
  is_inside = was_inside;
  return status;
}

cudnnStatus_t set_real(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type, int64_t count,
                       const void* values) {
  return call_real(REAL(cudnnBackendSetAttribute), descriptor, name, type, count, values);
}

Attributes& attributes_of(Descriptor descriptor) { return the<Cudnn>().descriptors.at(descriptor); }
const Attributes& attributes_of(int64_t word) { return attributes_of(std::bit_cast<Descriptor>(word)); }

Convolution::Part part_of(const Attributes& tensor) {
  const int64_t type = tensor[CUDNN_ATTR_TENSOR_DATA_TYPE];
  const Ints& sizes = tensor.values.at(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const Ints& strides = tensor.values.at(CUDNN_ATTR_TENSOR_STRIDES);
  Elements elements{nullptr,
                    type == CUDNN_DATA_FLOAT  ? Type::float32
                    : type == CUDNN_DATA_HALF ? Type::float16
                                              : Type::bfloat16,
                    1};
  for (size_t axis = 0; axis < sizes.size(); ++axis) elements.count += (sizes[axis] - 1) * strides[axis];
  return {elements, sizes, strides, tensor[CUDNN_ATTR_TENSOR_UNIQUE_ID], tensor[CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT]};
}

/// The names are those of the image, the weight, the result and the geometry.
void note_operation(const Attributes& operation, int unknown, const std::array<Name, 4>& names) {
  const auto part = [&](int i) { return part_of(attributes_of(operation[names[i]])); };
  const Attributes& geometry = attributes_of(operation[names[3]]);
  require(geometry[CUDNN_ATTR_CONVOLUTION_CONV_MODE] == CUDNN_CROSS_CORRELATION, "a convolution flips its weight");
  the<Cudnn>().latest = {{part(0), part(1), part(2)},
                         unknown,
                         geometry.values.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                         geometry.values.at(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                         geometry.values.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)};
}

void read(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type, int64_t most, void* values) {
  int64_t count = 0;
  require(call_real(cudnnBackendGetAttribute, descriptor, name, type, most, &count, values) == CUDNN_STATUS_SUCCESS,
          "cuDNN does not give attribute {}", static_cast<int>(name));
}

bool uses_tensor_cores(const Attributes& plan) {
  Descriptor engine = nullptr;
  call_real(REAL(cudnnBackendCreateDescriptor), CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  read(std::bit_cast<Descriptor>(plan[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG]), CUDNN_ATTR_ENGINECFG_ENGINE,
       CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&engine));
  std::vector notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  read(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes.data());
  call_real(cudnnBackendDestroyDescriptor, engine);
  return std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
}

void note_finalized(Attributes& made) {
  switch (made.type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return note_operation(
          made, 0,
          {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
           CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC});
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return note_operation(
          made, 1,
          {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
           CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC});
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return note_operation(
          made, 2,
          {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC});
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      made.convolution = the<Cudnn>().latest;
      made.convolution->as_tf32 = uses_tensor_cores(made);
      return;
    default:
      return;
  }
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const Call call(__func__);
  Descriptor& card = the<Cudnn>().card;
  call_real(REAL(cudnnBackendCreateDescriptor), CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card);
  set_real(card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, h100.size(), h100.data());
  *handle = reinterpret_cast<cudnnHandle_t>(&the<Cudnn>());
  return call_real(REAL(cudnnBackendFinalize), card);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t /*handle*/, cudaStream_t stream) {
  const Call call(__func__);
  the<Cudnn>().stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, Descriptor* descriptor) {
  const cudnnStatus_t status = call_real(REAL(cudnnBackendCreateDescriptor), type, descriptor);
  if (is_inside) return status;
  const Call call(__func__);
  the<Cudnn>().descriptors[*descriptor] = {type};
  if (type >= CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
      type <= CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR && !is_on("no_algorithms")) {
    count("described convolutions");
  }
  return status;
}

cudnnStatus_t cudnnBackendSetAttribute(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type,
                                       int64_t count, const void* values) {
  if (is_inside) return set_real(descriptor, name, type, count, values);
  const Call call(__func__);
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const auto words = [&]<class T>(const T* first) { return Ints(first, first + count); };
  attributes_of(descriptor).values[name] =
      is_wide ? words(static_cast<const int64_t*>(values)) : words(static_cast<const int32_t*>(values));
  return set_real(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(Descriptor descriptor) {
  if (is_inside) return REAL(cudnnBackendFinalize)(descriptor);
  const Call call(__func__);
  Attributes& attributes = attributes_of(descriptor);
  const bool is_plan = attributes.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  if (is_plan || attributes.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    if (is_on("no_algorithms")) return CUDNN_STATUS_NOT_SUPPORTED;
    set_real(descriptor, is_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<const void*>(&the<Cudnn>().card));
  }
  const cudnnStatus_t status = call_real(REAL(cudnnBackendFinalize), descriptor);
  if (status == CUDNN_STATUS_SUCCESS) note_finalized(attributes);
  return status;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t /*handle*/, Descriptor plan, Descriptor arguments) {
  const Call call(__func__);
  if (call.fails()) return CUDNN_STATUS_NOT_SUPPORTED;
  if (!std::exchange(attributes_of(plan).has_run, true)) count("planned convolutions");
  Convolution convolution = attributes_of(plan).convolution.value();
  const Attributes& pack = attributes_of(arguments);
  const Ints& ids = pack.values.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (Convolution::Part& part : convolution.parts) {
    const int64_t address =
        pack.values.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(std::ranges::find(ids, part.id) - ids.begin());
    require(address % part.alignment == 0, "a convolution's operand is not aligned as its plan was told");
    part.elements.data = std::bit_cast<void*>(address);
  }
  int64_t workspace_bytes = 0;
  read(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes);
  const auto run = [=, workspace = std::bit_cast<void*>(pack[CUDNN_ATTR_VARIANT_PACK_WORKSPACE])] {
    for (const Convolution::Part& part : convolution.parts) part.elements.require_allocated("cuDNN");
    if (workspace_bytes > 0) require_allocated("cuDNN's workspace", workspace, workspace_bytes);
    if (!is_on("dry")) convolution.run();
  };
  enqueue({run}, the<Cudnn>().stream);
  return CUDNN_STATUS_SUCCESS;
}
}

}  // namespace brim::stand_in
