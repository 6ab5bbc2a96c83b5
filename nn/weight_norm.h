#pragma once

#include "brim/nn/module.h"

// Each replaces a parameter of a layer with others, from which `find_parameter(name)`, and so the layer, computes it.
// Do it before making the optimizer.
namespace brim {
namespace detail {

void add_weight_norm(const nn::Module& layer, const std::string& name, std::optional<int64_t> dim,
                     bool has_cells = false);
void add_spectral_norm(const nn::Module& layer, const std::string& name, int64_t iterations, double eps,
                       std::optional<int64_t> dim, bool has_cells = false);
/// Makes the present value of the weight a parameter again.
void remove_weight_rule(std::string_view op, const nn::Module& layer, const std::string& name);

}  // namespace detail

namespace nn {

/// The direction `<name>_v` scaled to the length `<name>_g`, for each position of `dim`, or with none as a whole.
template <std::derived_from<Module> M>
M weight_norm(const M& layer, const std::string& name = "weight", std::optional<int64_t> dim = 0) {
  detail::add_weight_norm(layer, name, dim);
  return layer;
}

struct SpectralNormOptions {
  /// At each call in training mode. Their vectors are the buffers `<name>_u` and `<name>_v`.
  int64_t n_power_iterations = 1;
  double eps = 1e-12;
  /// The axis of the outputs: by default 0, or 1 for a transposed convolution.
  std::optional<int64_t> dim = {};
};

/// `<name>_orig` over an estimate of its largest singular value.
template <std::derived_from<Module> M>
M spectral_norm(const M& layer, const std::string& name = "weight", const SpectralNormOptions& options = {}) {
  detail::add_spectral_norm(layer, name, options.n_power_iterations, options.eps, options.dim);
  return layer;
}

inline void remove_weight_norm(const Module& layer, const std::string& name = "weight") {
  detail::remove_weight_rule("remove_weight_norm", layer, name);
}
inline void remove_spectral_norm(const Module& layer, const std::string& name = "weight") {
  detail::remove_weight_rule("remove_spectral_norm", layer, name);
}

}  // namespace nn
}  // namespace brim
