#include "brim/nn/weight_norm.h"

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/nn/layers/distance.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/linalg.h"
#include "brim/ops/random.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

Parameter own_weight(std::string_view op, const nn::Module& layer, const std::string& name) {
  Parameter weight = layer.find_parameter(name);
  check(weight.defined() && weight.is_cell(), "{}: the layer has no parameter '{}', or computes it already", op, name);
  return weight;
}

Tensor lengths_of(const Tensor& weight, std::optional<int64_t> dim) {
  Ints others = axis_range(0, weight.ndim());
  if (dim) others.erase_at(normalize_axis("weight_norm", *dim, weight.ndim()));
  return linalg::vector_norm(weight, 2, others, dim.has_value());
}

Tensor as_matrix(const Tensor& weight, int64_t dim) { return flatten(expand_dims(moveaxis(weight, dim, 0), -1), 1); }

}  // namespace

void add_weight_norm(const nn::Module& layer, const std::string& name, std::optional<int64_t> dim, bool has_cells) {
  if (dim == -1) dim.reset();  // as in PyTorch
  if (!has_cells) {
    const Parameter weight = own_weight("weight_norm", layer, name);
    layer.add_parameter(name + "_g", Parameter(lengths_of(weight, dim), weight.requires_grad()));
    layer.add_parameter(name + "_v", Parameter(weight.value(), weight.requires_grad()));
    layer.remove(name);
  }
  set_weight_rule(layer, name, [=](const nn::Module& owner, bool /*is_call*/) {
    const Tensor direction = owner.find_parameter(name + "_v");
    return direction * (owner.find_parameter(name + "_g") / lengths_of(direction, dim));
  });
}

void add_spectral_norm(const nn::Module& layer, const std::string& name, int64_t iterations, double eps,
                       std::optional<int64_t> dim, bool has_cells) {
  check(iterations > 0, "spectral_norm: n_power_iterations must be at least 1, but is {}", iterations);
  const int64_t axis = dim.value_or(layer.type_name().starts_with("ConvTranspose") ? 1 : 0);
  const auto unit = [eps](const Tensor& vector) { return nn::normalize(vector, {.dim = 0, .eps = eps}); };
  // Sums of products, which autocast leaves in full precision.
  const auto iterate = [=](const Tensor& matrix, const Tensor& u, const Tensor& v, int64_t count) {
    const auto untaped = no_grad();
    const CellLock lock(cells_of(Tensors{u, v}));
    for (int64_t i = 0; i < count; ++i) {
      v.assign(unit(sum(matrix * expand_dims(u, 1), 0)));
      u.assign(unit(sum(matrix * v, 1)));
    }
  };
  if (!has_cells) {
    const Parameter weight = own_weight("spectral_norm", layer, name);
    const Tensor matrix = as_matrix(weight, normalize_axis("spectral_norm", axis, weight.ndim()));
    const auto vector = [&](int side) { return unit(randn({matrix.size(side)}, matrix.dtype(), matrix.device())); };
    layer.add_parameter(name + "_orig", weight);
    const Buffer u = layer.add_buffer(name + "_u", vector(0));
    // So that the estimate is fair before any training.
    iterate(matrix, u, layer.add_buffer(name + "_v", vector(1)), 15);
    layer.remove(name);
  }
  set_weight_rule(layer, name, [=](const nn::Module& owner, bool is_call) {
    const Tensor weight = owner.find_parameter(name + "_orig");
    const Tensor matrix = as_matrix(weight, axis);
    const Tensor u = owner.find_buffer(name + "_u");
    const Tensor v = owner.find_buffer(name + "_v");
    if (is_call && owner.training()) iterate(matrix, u, v, iterations);
    return weight / sum(u * sum(matrix * v, 1));
  });
}

void remove_weight_rule(std::string_view op, const nn::Module& layer, const std::string& name) {
  const bool is_spectral = op == "remove_spectral_norm";
  const Parameter trained = layer.find_parameter(name + (is_spectral ? "_orig" : "_g"));
  const Tensor weight = layer.find_parameter(name);
  check(trained.defined() && weight.defined() && !weight.is_cell(), "{}: the layer does not compute '{}' so", op, name);
  set_weight_rule(layer, name, {});
  for (const char* suffix : is_spectral ? std::vector{"_orig", "_u", "_v"} : std::vector{"_g", "_v"})
    layer.remove(name + suffix);
  layer.add_parameter(name, Parameter(weight, trained.requires_grad()));
}

}  // namespace brim::detail
