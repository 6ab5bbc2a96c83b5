#pragma once

#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/graph/passes/rewriter.h"

namespace brim::detail::cuda {

void share_attention_statistics(Draft& draft);
void join_slices(Draft& draft);
void widen_for_each_reader(Draft& draft);
void add_biases_in_products(Draft& draft);
void fold_zero_pads(Draft& draft);
void widen_thin_convolutions(Draft& draft);
void split_convolutions(Draft& draft);
void fuse_rows(Draft& draft);

inline bool is_on_gpu(const Rewriter& graph, const Node& node) {
  return graph.layout(node.outputs[0]).device == device();
}

/// A copy of `op`, with those of these attributes that it has.
std::shared_ptr<Op> with_attributes(const Op& op, const std::vector<std::pair<std::string_view, Ints>>& changes);
/// Adds one number to each channel.
Tensor with_bias(const Tensor& image, const Tensor& bias);

}  // namespace brim::detail::cuda
