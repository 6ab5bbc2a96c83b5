#include "brim/nn/sequential.h"

#include "brim/framework/util/check.h"

namespace brim::nn {

const Module& ModuleList::operator[](int64_t index) const {
  if (index < -size() || index >= size())
    fail<IndexError>("{}: index {} is outside its {} layers", type_name(), index, size());
  return *named_children()[index < 0 ? index + size() : index].second;
}

// After `remove`, the count may be the name of a child.
std::string ModuleList::free_name() const {
  for (int64_t number = size();; ++number) {
    if (std::string name = std::to_string(number); !has_member(name)) return name;
  }
}

const Module& ModuleDict::operator[](std::string_view name) const {
  for (const auto& [known, child] : named_children()) {
    if (known == name) return *child;
  }
  fail<IndexError>("ModuleDict: there is no module '{}'", name);
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor value = x;
  for (const Module& layer : *this) value = layer(value);
  return value;
}

Tensors Sequential::forward_many(const Tensors& inputs) const {
  Tensors values = inputs;
  for (const Module& layer : *this) values = layer(values);
  return values;
}

}  // namespace brim::nn
