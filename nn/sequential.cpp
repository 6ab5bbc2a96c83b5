#include "brim/nn/sequential.h"

#include "brim/framework/util/check.h"

namespace brim::nn {

const Module& Sequential::operator[](int64_t index) const {
  check<IndexError>(index >= -size() && index < size(), "Sequential: index {} is outside its {} layers", index, size());
  return *named_children()[index < 0 ? index + size() : index].second;
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor value = x;
  for (const auto& [name, layer] : named_children()) value = (*layer)(value);
  return value;
}

Tensors Sequential::forward_many(const Tensors& inputs) const {
  Tensors values = inputs;
  for (const auto& [name, layer] : named_children()) values = (*layer)(values);
  return values;
}

}  // namespace brim::nn
