#include "brim/backends/cuda/passes/passes.h"

#include "brim/framework/backend.h"

namespace brim::detail::cuda {

BRIM_AT_STARTUP {
  register_pass({"attention_statistics", share_attention_statistics, false, Pass::kernels, device()});
  register_pass({"joined_slices", join_slices, false, Pass::kernels, device()});
  register_pass({"cublas_biases", add_biases_in_products, false, Pass::kernels, device()});
  register_pass({"late_casts", widen_for_each_reader, true, Pass::kernels, device()});
  register_pass({"cudnn_padding", fold_zero_pads, false, Pass::kernels, device()});
  register_pass({"thin_convolutions", widen_thin_convolutions, false, Pass::kernels, device()});
  register_pass({"cudnn_operands", split_convolutions, false, Pass::kernels, device()});
  register_pass({"rows", fuse_rows, false, Pass::fused, device()});
}

}  // namespace brim::detail::cuda
