#include <cudnn_graph.h>

#include <algorithm>
#include <vector>

#include "brim/backends/cuda/api.h"
#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/libraries/libraries.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/backends/cuda/runtime/library.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cuda {
namespace {

using Problem = ConvolutionProblem;

constexpr size_t max_plans = 1024;
constexpr int64_t max_candidates = 64;
constexpr int64_t min_channels_for_tensor_cores = 16;
constexpr int64_t min_workspace_limit = int64_t{256} << 20U;

struct Cudnn {
  Library library{text("libcudnn.so.{}", CUDNN_MAJOR)};
  BRIM_IMPORT(cudnnGetErrorString);
  BRIM_IMPORT(cudnnCreate);
  BRIM_IMPORT(cudnnSetStream);
  BRIM_IMPORT(cudnnBackendCreateDescriptor);
  BRIM_IMPORT(cudnnBackendDestroyDescriptor);
  BRIM_IMPORT(cudnnBackendSetAttribute);
  BRIM_IMPORT(cudnnBackendGetAttribute);
  BRIM_IMPORT(cudnnBackendFinalize);
  BRIM_IMPORT(cudnnBackendExecute);

  cudnnHandle_t handle = nullptr;
  mutable std::mutex mutex;  // a handle serves one thread at a time

  Cudnn() { require(cudnnCreate(&handle)); }

  void require(cudnnStatus_t status) const {
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) fail<MemoryError>("cuDNN is out of memory");
    if (status != CUDNN_STATUS_SUCCESS) fail<Error>("convolution: cuDNN failed: {}", cudnnGetErrorString(status));
  }
};

const Cudnn& cudnn() {
  const Loaded<Cudnn>& loaded = load_once<Cudnn>();
  check<Error>(loaded.api != nullptr, "convolution: on cuda this needs cuDNN: {}", loaded.failure);
  return *loaded.api;
}

/// An object of cuDNN's graph API. It keeps alive those that it refers to.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    cudnn().require(cudnn().cudnnBackendCreateDescriptor(type, &made));
    self_.reset(made, cudnn().cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t get() const { return self_.get(); }

  Descriptor& set(Name name, Type type, int64_t count, const void* values) {
    cudnn().require(cudnn().cudnnBackendSetAttribute(get(), name, type, count, values));
    return *this;
  }
  template <class Value>
  Descriptor& set(Name name, Type type, const Value& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Name name, const Ints& values) { return set(name, CUDNN_TYPE_INT64, values.size(), values.data()); }
  Descriptor& set(Name name, const Descriptor& other) {
    parts_.push_back(std::make_shared<Descriptor>(other));
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  /// Returns how many there were.
  int64_t read(Name name, Type type, int64_t most, void* values) const {
    int64_t count = 0;
    cudnn().require(cudnn().cudnnBackendGetAttribute(get(), name, type, most, &count, values));
    return std::min(count, most);
  }

  bool is_supported() const { return cudnn().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalize() {
    cudnn().require(cudnn().cudnnBackendFinalize(get()));
    return *this;
  }

 private:
  std::vector<std::shared_ptr<const Descriptor>> parts_;
  std::shared_ptr<void> self_;
};

Descriptor tensor_of(const Array& array, int64_t id) {
  const cudnnDataType_t type = array.dtype == float32   ? CUDNN_DATA_FLOAT
                               : array.dtype == float16 ? CUDNN_DATA_HALF
                                                        : CUDNN_DATA_BFLOAT16;
  // cuDNN tells the layout from the strides, even from those of axes of size 1.
  const Array dense =
      dense_array("convolution", array.dtype, array.device, array.sizes, channels_last_order(array.rank()));
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dense.sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, dense.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Ints{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Ints{alignment_of(array.data)});
}

Descriptor geometry_of(const Window& window) {
  const auto list = [&](int64_t WindowAxis::* member) {
    Ints values;
    for (const WindowAxis& axis : window) values.push_back(axis.*member);
    return values;
  };
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Ints{std::ssize(window)})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, list(&WindowAxis::before))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, list(&WindowAxis::after))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, list(&WindowAxis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, list(&WindowAxis::stride));
}

struct OperationNames {
  cudnnBackendDescriptorType_t type;
  std::array<Descriptor::Name, 3> parts;
  Descriptor::Name geometry, alpha, beta;
};

/// By the unknown part.
constexpr std::array<OperationNames, 3> operation_names{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
}};

std::optional<Descriptor> graph_of(const Problem& problem, const std::array<Array, 3>& parts) {
  const OperationNames& names = operation_names[problem.unknown];
  Descriptor operation(names.type);
  for (int64_t i = 0; i < 3; ++i) {
    const Descriptor tensor = tensor_of(parts[i], i);
    if (!tensor.is_supported()) return {};
    operation.set(names.parts[i], tensor);
  }
  const Descriptor geometry = geometry_of(problem.window);
  if (!geometry.is_supported()) return {};
  operation.set(names.geometry, geometry)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  if (!operation.is_supported()) return {};
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, cudnn().handle);
  return graph.is_supported() ? std::optional(graph) : std::nullopt;
}

struct Notes {
  bool is_accurate;
  bool uses_tensor_cores;
};

Notes notes_of(const Descriptor& configuration) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t destination = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&destination));
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t count =
      engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::count(notes.begin(), notes.begin() + count, note) > 0;
  };
  constexpr std::array flaws{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                             CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
                             CUDNN_NUMERICAL_NOTE_WINOGRAD};
  return {std::ranges::none_of(flaws, has), has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)};
}

struct Choice {
  std::optional<Descriptor> plan;
  int64_t workspace_bytes = 0;
};

/// The first that will do, in the order of cuDNN's heuristics. Timing them would let the choice vary between runs.
Choice choose(const Problem& problem, const std::array<Array, 3>& parts, bool allows_tensor_cores) {
  const std::optional<Descriptor> graph = graph_of(problem, parts);
  if (!graph) return {};
  // The heuristics at times put a plain kernel first that is several times slower.
  const bool wants_tensor_cores =
      allows_tensor_cores && std::min(parts[1].sizes[0], parts[1].sizes[1]) >= min_channels_for_tensor_cores;
  const int64_t workspace_limit = std::max(min_workspace_limit, 8 * (parts[0].bytes() + parts[2].bytes()));
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, *graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.is_supported()) continue;
    std::vector<Descriptor> candidates;
    std::array<cudnnBackendDescriptor_t, max_candidates> destinations{};
    for (auto& destination : destinations)
      destination = candidates.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
    const int64_t count = heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, max_candidates,
                                          static_cast<void*>(destinations.data()));
    candidates.erase(candidates.begin() + count, candidates.end());
    std::erase_if(candidates, [&](const Descriptor& candidate) {
      const Notes notes = notes_of(candidate);
      return !notes.is_accurate || (notes.uses_tensor_cores && !allows_tensor_cores);
    });
    if (wants_tensor_cores) std::ranges::stable_partition(candidates, &Notes::uses_tensor_cores, notes_of);
    for (const Descriptor& candidate : candidates) {
      Choice choice{Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)};
      choice.plan->set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, cudnn().handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate);
      if (!choice.plan->is_supported()) continue;
      choice.plan->read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &choice.workspace_bytes);
      if (choice.workspace_bytes <= workspace_limit) return choice;
    }
  }
  return {};
}

}  // namespace

bool convolve_with_cudnn(void* stream, const Problem& problem, const std::array<Array, 3>& parts) {
  static auto* choices = new LruCache<Choice>(max_plans);  // never destroyed: the library may be gone by then
  const bool allows_tensor_cores = parts[0].dtype != float32 || brim::cuda::allows_tf32();
  CacheKey key;
  key.add({problem.unknown, static_cast<int64_t>(parts[0].dtype), allows_tensor_cores});
  for (const WindowAxis& axis : problem.window) key.add({axis.stride, axis.dilation, axis.before, axis.after});
  for (const Array& part : parts) {
    key.add(part.sizes);
    key.add(alignment_of(part.data));
  }
  const Cudnn& api = cudnn();
  const std::lock_guard lock(api.mutex);
  api.require(api.cudnnSetStream(api.handle, static_cast<cudaStream_t>(stream)));
  const auto choice =
      choices->get(key.bytes(), [&] { return std::make_shared<Choice>(choose(problem, parts, allows_tensor_cores)); });
  if (!choice->plan) return false;
  keep_in_recording(choice);

  const Storage workspace(choice->workspace_bytes, device());
  const std::array addresses{parts[0].data, parts[1].data, parts[2].data};
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Ints{0, 1, 2})
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, static_cast<const void*>(addresses.data()))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
           choice->workspace_bytes > 0 ? workspace.data() : nullptr)
      .finalize();
  api.require(api.cudnnBackendExecute(api.handle, choice->plan->get(), arguments.get()));
  return true;
}

}  // namespace brim::detail::cuda
