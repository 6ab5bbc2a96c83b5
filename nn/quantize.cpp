#include "brim/nn/quantize.h"

#include <map>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/nn/layers/embedding.h"
#include "brim/nn/layers/linear.h"
#include "brim/nn/support/quantized_weight.h"

namespace brim::detail {
namespace {

/// Not their subclasses, which may read the weight in ways of their own.
void find_layers(const nn::Module& module, const std::string& path, nn::Named<const nn::Module*>& layers) {
  if (typeid(module) == typeid(nn::Linear) || typeid(module) == typeid(nn::Embedding))
    layers.emplace_back(path, &module);
  for (const auto& [name, child] : module.named_children()) find_layers(*child, path + name + '.', layers);
}

}  // namespace

void quantize_layers(const nn::Named<const nn::Module*>& layers, int64_t bits, int64_t group_size) {
  check(bits == 8 || bits == 4, "quantize: bits must be 8 or 4, not {}", bits);
  check(group_size > 0 && group_size % 8 == 0 && group_size <= QuantizedMatrix::max_group_size,
        "quantize: group_size must be a multiple of 8 up to {}, not {}", QuantizedMatrix::max_group_size, group_size);
  check(current_tracer() == nullptr, "quantize: call it outside the hybridized function");
  check(!layers.empty(), "quantize: the module has no Linear or Embedding; quantize a model before it is exported");
  std::map<const Cell*, std::array<Buffer, 4>> buffers;
  for (const auto& [path, layer] : layers) {
    const Parameter weight = layer->find_parameter("weight");
    if (!weight.defined() || weight.numel() == 0 || buffers.contains(weight.impl().cell.get())) continue;
    check<TypeError>(is_floating(weight.dtype()) && weight.ndim() == 2,
                     "quantize: {}weight is {}, and no floating matrix", path, array_of(weight.value()));
    try {
      const auto [codes, scales, rows, columns] = quantize_matrix(weight, bits, group_size);
      buffers[weight.impl().cell.get()] = {Buffer(codes), Buffer(scales), Buffer(rows), Buffer(columns)};
    } catch (const ValueError& error) {
      fail("quantize: {}weight: {}", path, error.what());
    }
  }
  for (const auto& [path, layer] : layers) {
    const Parameter weight = layer->find_parameter("weight");
    const auto found = buffers.find(weight.defined() ? weight.impl().cell.get() : nullptr);
    if (found == buffers.end()) continue;
    layer->remove("weight");
    for (size_t i = 0; i < quantized_names.size(); ++i) layer->add_buffer(quantized_names[i], found->second[i]);
  }
}

void quantize_within(const nn::Module& module, int64_t bits, int64_t group_size) {
  nn::Named<const nn::Module*> layers;
  find_layers(module, "", layers);
  quantize_layers(layers, bits, group_size);
}

QuantizedMatrix quantized_weight(const nn::Module& layer) {
  const auto member = [&](int i) -> Tensor { return layer.find_buffer(quantized_names[i]); };
  check(member(0).defined(), "{}: it has no weight", layer.type_name());
  return {member(0), member(1), member(2), member(3)};
}

Ints weight_sizes(const nn::Module& layer) {
  if (const Parameter weight = layer.find_parameter("weight"); weight.defined()) return weight.sizes();
  const QuantizedMatrix matrix = quantized_weight(layer);
  return {matrix.rows.sizes()[1], matrix.columns.sizes()[1]};
}

}  // namespace brim::detail
