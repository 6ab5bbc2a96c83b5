#include "brim/nn/cells.h"

#include <set>

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"

namespace brim::detail {
namespace {

void require_fit(const std::string& name, const Tensor& cell, const Tensor& value) {
  check(value.defined(), "load_state_dict: '{}' is an undefined tensor", name);
  check(value.sizes() == cell.sizes(), "load_state_dict: '{}' has shape {}, but needs shape {}", name, value.sizes(),
        cell.sizes());
  check<TypeError>(promote_weak(cell.dtype(), value.dtype()) == cell.dtype(),
                   "load_state_dict: '{}' has dtype {}, which {} cannot hold", name, value.dtype(), cell.dtype());
}

}  // namespace

void require_all_paired(std::string_view context, const nn::IncompatibleKeys& keys) {
  std::string faults;
  if (!keys.missing_keys.empty()) faults = "missing keys: " + comma_separated(keys.missing_keys);
  if (!keys.unexpected_keys.empty()) {
    faults += text("{}unexpected keys: {}", faults.empty() ? "" : "; ", comma_separated(keys.unexpected_keys));
  }
  check(faults.empty(), "{}: {}", context, faults);
}

TensorDict snapshot(const nn::Named<Tensor>& cells) {
  const CellLock lock({}, cells_of(cells));
  TensorDict state;
  for (const auto& [name, cell] : cells) state[name] = cell.detach();
  return state;
}

nn::IncompatibleKeys restore(const nn::Named<Tensor>& cells, const TensorDict& state, bool strict) {
  const auto scope = no_grad();
  nn::IncompatibleKeys keys;
  std::set<std::string_view> known;
  std::vector<std::pair<Tensor, Tensor>> assignments;
  for (const auto& [name, cell] : cells) {
    known.insert(name);
    const auto found = state.find(name);
    if (found == state.end()) {
      keys.missing_keys.push_back(name);
      continue;
    }
    require_fit(name, cell, found->second);
    assignments.emplace_back(cell, found->second.detach().astype(cell.dtype()).to(cell.device()));
  }
  for (const auto& [name, value] : state) {
    if (!known.contains(name)) keys.unexpected_keys.push_back(name);
  }
  if (strict) require_all_paired("load_state_dict", keys);
  const CellLock lock(cells_of(cells));
  for (const auto& [cell, value] : assignments) cell.assign(value);
  return keys;
}

void clear_gradients(const Tensors& parameters, bool set_to_none) {
  const CellLock lock(gradient_cells(parameters));
  for (const Tensor& parameter : parameters) {
    if (set_to_none) {
      parameter.set_grad({});
    } else if (parameter.grad().defined()) {
      parameter.set_grad(zeros_like(parameter));
    }
  }
}

}  // namespace brim::detail
