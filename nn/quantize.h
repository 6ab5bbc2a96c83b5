#pragma once

#include "brim/nn/module.h"

namespace brim::detail {

/// Changes nothing if it fails. The names are for messages.
void quantize_layers(const nn::Named<const nn::Module*>& layers, int64_t bits, int64_t group_size);
void quantize_within(const nn::Module& module, int64_t bits, int64_t group_size);

}  // namespace brim::detail

namespace brim::nn {

/// Stores the weight of each `Linear` and `Embedding` of `module` in 8 or 4 bits, with a scale for each `group_size`
/// features, and returns the module. Those layers then have buffers in place of their weight. Ties are kept.
template <std::derived_from<Module> M>
M quantize(const M& module, int64_t bits = 8, int64_t group_size = 32) {
  detail::quantize_within(module, bits, group_size);
  return module;
}

}  // namespace brim::nn
