#pragma once

#include "brim/nn/module.h"
#include "brim/onnx/graph.h"
#include "brim/onnx/wire.h"

// ONNX stores a model's weights, tables and settings alike. docs/onnx.md has the rules that tell them apart.
namespace brim::detail::onnx {

/// The operators that take weights.
inline constexpr std::string_view layers =
    "BatchNormalization Conv ConvTranspose GRU Gemm GroupNormalization InstanceNormalization LSTM LayerNormalization "
    "MatMul PRelu RMSNormalization RNN SimplifiedLayerNormalization";

struct Weight {
  Id id;
  bool is_parameter;
};

/// Those initializers that become cells. It first parts the ones that an exporter stored once because they were equal.
std::vector<Weight> find_weights(Model& model);

/// Whether each initializer is a table, as far as the exporter has noted it. Brim's and PyTorch's newer one do.
std::map<std::string, bool> declared_tables(const Message& model, const Message& graph,
                                            const nn::Named<Tensor>& initializers);
/// Those of the candidates that training must leave alone, by their names, their contents and their use.
std::set<Id> likely_tables(const Model& model, const std::set<Id>& candidates);

/// Sets `follows_mode` of the nodes, and `is_training`. A file that is in training had its other nodes frozen.
void find_modes(Model& model);

}  // namespace brim::detail::onnx
