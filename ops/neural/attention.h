#pragma once

#include "brim/framework/tensor.h"

// The operator behind `nn::scaled_dot_product_attention`, which describes the arguments. A mask may be undefined.
namespace brim::detail {

struct AttentionForm {
  double scale = 1;
  /// The scores are also divided by the square root of a query's size, which a graph need not know.
  bool over_root_size = true;
  bool causal = false;
  /// Each head of the keys and values, on axis -3, serves several neighbouring heads of the queries.
  bool grouped = false;
  double dropout = 0;
};

struct AttentionInputs {
  Tensor query, key, value, mask;
  /// With dropout: from `draw_by_rank`.
  Tensor draw;
};

/// Holds only a block of the scores at a time. Its gradient computes them again.
Tensor attention(const AttentionInputs& inputs, const AttentionForm& form);
/// The same result, and all the weights. Those are float32 for a half type.
std::pair<Tensor, Tensor> attention_and_weights(const AttentionInputs& inputs, const AttentionForm& form);

/// What a mask adds to the scores.
Tensor additive_mask(const Tensor& mask, DType dtype);

}  // namespace brim::detail
