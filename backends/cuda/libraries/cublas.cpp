#include <cublasLt.h>

#include <mutex>
#include <numeric>

#include "brim/backends/cuda/api.h"
#include "brim/backends/cuda/libraries/libraries.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/backends/cuda/runtime/library.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cuda {
namespace {

constexpr size_t max_calls = 1024;
constexpr uint64_t max_workspace = uint64_t{32} << 20U;

struct Cublas {
  Library library{text("libcublasLt.so.{}", CUBLAS_VER_MAJOR)};
  BRIM_IMPORT(cublasLtGetStatusString);
  BRIM_IMPORT(cublasLtCreate);
  BRIM_IMPORT(cublasLtMatmulDescCreate);
  BRIM_IMPORT(cublasLtMatmulDescDestroy);
  BRIM_IMPORT(cublasLtMatmulDescSetAttribute);
  BRIM_IMPORT(cublasLtMatrixLayoutCreate);
  BRIM_IMPORT(cublasLtMatrixLayoutDestroy);
  BRIM_IMPORT(cublasLtMatrixLayoutSetAttribute);
  BRIM_IMPORT(cublasLtMatmulPreferenceCreate);
  BRIM_IMPORT(cublasLtMatmulPreferenceDestroy);
  BRIM_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  BRIM_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  BRIM_IMPORT(cublasLtMatmul);

  cublasLtHandle_t handle = nullptr;

  Cublas() { require(cublasLtCreate(&handle)); }

  void require(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) fail<MemoryError>("matmul: cuBLASLt is out of memory");
    if (status != CUBLAS_STATUS_SUCCESS) fail<Error>("matmul: cuBLASLt failed: {}", cublasLtGetStatusString(status));
  }
};

const Cublas& cublas() {
  const Loaded<Cublas>& loaded = load_once<Cublas>();
  check<Error>(loaded.api != nullptr, "matmul: on cuda this needs cuBLASLt: {}", loaded.failure);
  return *loaded.api;
}

uint32_t alignment_of(const Matrices& matrices, DType dtype) {
  // No kernel asks for more than 16, and telling larger ones apart would let the address choose the kernel.
  const int64_t steps = std::gcd(matrices.leading, matrices.batch_stride) * item_size(dtype);
  return std::gcd(std::gcd(std::bit_cast<int64_t>(matrices.data), steps), 16);
}

/// cuBLASLt is column-major, and so sees every matrix transposed. It is asked for B' A', which is (A B)'.
struct Call {
  /// The operands are B, A and the product.
  Call(DType dtype, int64_t batch, const std::array<Matrices, 3>& operands, bool allows_tf32, const std::byte* bias) {
    const Cublas& api = cublas();
    cublasLtMatmulDesc_t made = nullptr;
    api.require(api.cublasLtMatmulDescCreate(&made, allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                             CUDA_R_32F));
    operation.reset(made, api.cublasLtMatmulDescDestroy);
    cublasLtMatmulPreference_t preference = nullptr;
    api.require(api.cublasLtMatmulPreferenceCreate(&preference));
    const std::shared_ptr<void> preference_owner(preference, api.cublasLtMatmulPreferenceDestroy);
    const auto set = [&](auto setter, auto* object, auto attribute, const auto& value) {
      api.require(setter(object, attribute, &value, sizeof(value)));
    };
    const auto prefer = std::bind_front(set, api.cublasLtMatmulPreferenceSetAttribute, preference);
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace);
    // The other schemes round partial sums to the output's dtype.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(operands[0], dtype));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(operands[1], dtype));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(operands[2], dtype));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(operands[2], dtype));

    const cudaDataType type = dtype == float32 ? CUDA_R_32F : dtype == float16 ? CUDA_R_16F : CUDA_R_16BF;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Matrices& m = operands[i];
      cublasLtMatrixLayout_t layout = nullptr;
      api.require(api.cublasLtMatrixLayoutCreate(&layout, type, m.is_transposed ? m.rows : m.columns,
                                                 m.is_transposed ? m.columns : m.rows, m.leading));
      layouts[i].reset(layout, api.cublasLtMatrixLayoutDestroy);
      set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<int32_t>(batch));
      set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
      if (!m.is_transposed) continue;
      set(api.cublasLtMatmulDescSetAttribute, made, i == 0 ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB,
          int32_t{CUBLAS_OP_T});
    }
    if (bias != nullptr) {
      set(api.cublasLtMatmulDescSetAttribute, made, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      point_to(bias);
    }
    const cublasStatus_t status =
        api.cublasLtMatmulAlgoGetHeuristic(api.handle, made, layouts[0].get(), layouts[1].get(), layouts[2].get(),
                                           layouts[2].get(), preference, 1, &choice, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) api.require(status);
  }

  void point_to(const std::byte* bias) const {
    cublas().require(cublas().cublasLtMatmulDescSetAttribute(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                             static_cast<const void*>(&bias), sizeof(bias)));
  }

  mutable std::mutex mutex;  // the bias's address is a part of the operation
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
  std::array<std::shared_ptr<cublasLtMatrixLayoutOpaque_t>, 3> layouts;
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
};

}  // namespace

bool multiply_with_cublas(void* stream, DType dtype, int64_t batch, const Matrices& a, const Matrices& b,
                          const Matrices& product, const std::byte* bias) {
  static auto* calls = new LruCache<Call>(max_calls);  // never destroyed: the library may be gone by then
  const bool allows_tf32 = dtype == float32 && brim::cuda::allows_tf32();
  const std::array operands{b, a, product};
  CacheKey key;
  key.add({static_cast<int64_t>(dtype), batch, allows_tf32, bias != nullptr});
  for (const Matrices& m : operands) {
    if (std::max({batch, m.rows, m.columns, m.leading}) > INT32_MAX) return false;
    key.add({m.rows, m.columns, m.leading, m.batch_stride, m.is_transposed, alignment_of(m, dtype)});
  }
  const auto call =
      calls->get(key.bytes(), [&] { return std::make_shared<Call>(dtype, batch, operands, allows_tf32, bias); });
  if (call->found == 0) return false;

  const Cublas& api = cublas();
  const size_t workspace_bytes = call->choice.workspaceSize;
  const Storage workspace(static_cast<int64_t>(workspace_bytes), device());
  const std::lock_guard lock(call->mutex);
  if (bias != nullptr) call->point_to(bias);
  const float one = 1;
  const float zero = 0;
  api.require(api.cublasLtMatmul(
      api.handle, call->operation.get(), &one, b.data, call->layouts[0].get(), a.data, call->layouts[1].get(), &zero,
      product.data, call->layouts[2].get(), product.data, call->layouts[2].get(), &call->choice.algo,
      workspace_bytes > 0 ? workspace.data() : nullptr, workspace_bytes, static_cast<cudaStream_t>(stream)));
  return true;
}

}  // namespace brim::detail::cuda
