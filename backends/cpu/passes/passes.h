#pragma once

#include "brim/graph/passes/rewriter.h"

namespace brim::detail::cpu {

void sum_before_pools(Draft& draft);
void recognize_attention(Draft& draft);
void choose_convolutions(Draft& draft);
void fold_pads(Draft& draft);
void fuse_epilogues(Draft& draft);
void join_convolutions(Draft& draft);
void fuse_activations(Draft& draft);
void pack_library_weights(Draft& draft);
void tile_stencils(Draft& draft);
void band_convolutions(Draft& draft);
void tile_batches(Draft& draft);

}  // namespace brim::detail::cpu
