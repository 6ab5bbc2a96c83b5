#include "brim/backends/cpu/passes/passes.h"

#include "brim/framework/backend.h"

namespace brim::detail::cpu {

BRIM_AT_STARTUP {
  register_pass({"pooled_sums", sum_before_pools, false, Pass::kernels, Device()});
  register_pass({"attention", recognize_attention, false, Pass::kernels, Device()});
  register_pass({"convolutions", choose_convolutions, false, Pass::kernels, Device()});
  register_pass({"fold_pads", fold_pads, false, Pass::kernels, Device()});
  register_pass({"epilogues", fuse_epilogues, false, Pass::kernels, Device()});
  register_pass({"joined_convolutions", join_convolutions, false, Pass::kernels, Device()});
  register_pass({"library_weights", pack_library_weights, true, Pass::kernels, Device()});
  register_pass({"activations", fuse_activations, false, Pass::fused, Device()});
  register_pass({"stencils", tile_stencils, true, Pass::fused, Device()});
  register_pass({"bands", band_convolutions, false, Pass::fused, Device()});
  register_pass({"batch_tiling", tile_batches, false, Pass::fused, Device()});
}

}  // namespace brim::detail::cpu
