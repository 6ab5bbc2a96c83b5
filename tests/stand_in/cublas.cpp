// The real cuBLASLt keeps the descriptors. Its heuristics need a card, so here every product has one algorithm.

#include <cublasLt.h>

#include <array>

#include "calls.h"
#include "elements.h"
#include "stream.h"

namespace brim::stand_in {
namespace {

constexpr size_t workspace_bytes = 4096;

template <class T, class Descriptor, class Name>
T read(cublasStatus_t (*getter)(Descriptor, Name, void*, size_t, size_t*), Descriptor descriptor, Name name) {
  T value{};
  size_t size = 0;
  require(getter(descriptor, name, static_cast<void*>(&value), sizeof(value), &size) == CUBLAS_STATUS_SUCCESS,
          "cuBLASLt does not give attribute {}", static_cast<int>(name));
  return value;
}

/// A batch of column-major matrices, as the product sees them after any transposition.
struct Matrices {
  Elements elements;
  int64_t batch, rows, columns;
  int64_t batch_stride, row_stride = 1, column_stride;

  Matrices(const void* data, cublasLtMatrixLayout_t layout, bool is_transposed, uint64_t alignment) {
    const auto getter = cublasLtMatrixLayoutGetAttribute;
    batch = read<int32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    rows = read<int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = read<int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    batch_stride = read<int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    column_stride = read<int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    require(batch > 0 && rows > 0 && columns > 0 && column_stride >= rows && batch_stride >= 0,
            "{} matrices of {}x{} cannot have the strides {} and {}", batch, rows, columns, batch_stride,
            column_stride);
    const auto type = read<cudaDataType>(getter, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    elements = {const_cast<void*>(data),
                type == CUDA_R_32F   ? Type::float32
                : type == CUDA_R_16F ? Type::float16
                                     : Type::bfloat16,
                at(batch - 1, rows - 1, columns - 1) + 1};
    require(std::bit_cast<uint64_t>(data) % alignment == 0, "a matrix is not aligned as its heuristic was told");
    if (!is_transposed) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  int64_t at(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batch_stride + row * row_stride + column * column_stride;
  }
};

void multiply(const Matrices& a, const Matrices& b, const Matrices& product, const Elements& bias, bool as_tf32) {
  const std::vector<float> shifts = bias.data != nullptr ? bias.read(false) : std::vector<float>(product.rows);
  const std::vector<float> left = a.elements.read(as_tf32);
  const std::vector<float> right = b.elements.read(as_tf32);
  for (int64_t matrix = 0; matrix < product.batch; ++matrix) {
    for (int64_t column = 0; column < product.columns; ++column) {
      for (int64_t row = 0; row < product.rows; ++row) {
        float sum = 0;
        for (int64_t k = 0; k < a.columns; ++k) sum += left[a.at(matrix, row, k)] * right[b.at(matrix, k, column)];
        product.elements.write(product.at(matrix, row, column), sum + shifts[row]);
      }
    }
  }
}

}  // namespace

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(&the<int>());
  return CUBLAS_STATUS_SUCCESS;
}

/// The algorithm remembers the alignments that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  const Call call(__func__);
  *count = is_on("no_algorithms") ? 0 : 1;
  results[0] = {.workspaceSize = workspace_bytes};
  for (int i = 0;
       const auto name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    results[0].algo.data[i++] = read<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, name);
  }
  return *count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* /*c_data*/,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_size,
                              cudaStream_t stream) {
  const Call call(__func__);
  if (call.fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
  const auto setting = [&](auto name) { return read<int32_t>(cublasLtMatmulDescGetAttribute, operation, name); };
  const Matrices a(a_data, a_layout, setting(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T, algorithm->data[0]);
  const Matrices b(b_data, b_layout, setting(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T, algorithm->data[1]);
  const Matrices product(d_data, d_layout, false, algorithm->data[2]);
  const bool as_tf32 = setting(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) == CUBLAS_COMPUTE_32F_FAST_TF32;
  require(a.rows == product.rows && a.columns == b.rows && b.columns == product.columns && a.batch == product.batch &&
              b.batch == product.batch,
          "the sizes of a product's matrices do not agree");
  require(!as_tf32 || a.elements.type == Type::float32, "TF32 is for float32 only");
  require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0, "a product is scaled");
  require(workspace_size >= workspace_bytes && std::bit_cast<uint64_t>(workspace) % 256 == 0,
          "a product's workspace is too small, or not aligned");
  const Elements bias{read<void*>(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER),
                      product.elements.type, product.rows};
  require(setting(CUBLASLT_MATMUL_DESC_EPILOGUE) == (bias.data ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT),
          "a product's epilogue adds its bias, and does nothing else");
  const auto run = [=] {
    if (bias.data != nullptr) bias.require_allocated("cuBLASLt");
    for (const Matrices& matrices : {a, b, product}) matrices.elements.require_allocated("cuBLASLt");
    require_allocated("cuBLASLt's workspace", workspace, workspace_size);
    if (!is_on("dry")) multiply(a, b, product, bias, as_tf32);
  };
  enqueue({run}, stream);
  return CUBLAS_STATUS_SUCCESS;
}
}

}  // namespace brim::stand_in
