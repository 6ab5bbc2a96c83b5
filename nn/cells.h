#pragma once

#include <string_view>

#include "brim/nn/module.h"

// What modules, optimizers and schedulers all do with their cells.
namespace brim::detail {

/// Throws a ValueError that starts with `context` and lists the keys, if there are any.
void require_all_paired(std::string_view context, const nn::IncompatibleKeys& keys);
TensorDict snapshot(const nn::Named<Tensor>& cells);
/// Checks every key, shape and dtype before it assigns to any cell.
nn::IncompatibleKeys restore(const nn::Named<Tensor>& cells, const TensorDict& state, bool strict);
void clear_gradients(const Tensors& parameters, bool set_to_none);

}  // namespace brim::detail
