#include "brim/backends/cuda/libraries/libraries.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cuda {

bool multiply_with_cublas(void* /*stream*/, DType /*dtype*/, int64_t /*batch*/, const Matrices& /*a*/,
                          const Matrices& /*b*/, const Matrices& /*product*/, const std::byte* /*bias*/) {
  fail<Error>("matmul: on cuda this needs cuBLASLt, and Brim was built without cublasLt.h");
}

}  // namespace brim::detail::cuda
