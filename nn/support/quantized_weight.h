#pragma once

#include <array>

#include "brim/nn/module.h"
#include "brim/ops/linalg/quantized.h"

namespace brim::detail {

/// The buffers that hold the members of a layer's `QuantizedMatrix`.
inline constexpr std::array quantized_names{"weight_codes", "weight_scales", "weight_rows", "weight_columns"};

QuantizedMatrix quantized_weight(const nn::Module& layer);
/// The shape of a layer's weight, quantized or not.
Ints weight_sizes(const nn::Module& layer);
/// What a `Linear` computes, from the cells of any module that has its members.
Tensor apply_linear(const nn::Module& layer, const Tensor& x);

}  // namespace brim::detail
