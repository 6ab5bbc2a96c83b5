#pragma once

#include "brim/onnx/converter.h"

namespace brim::detail::onnx {

/// One call of a model. It calls Brim's functions node by node, so tapes, traces and files need nothing of their own.
class Interpreter {
 public:
  Interpreter(const Model& model, bool is_training)
      : is_training(is_training), model_(model), values_(model.names.size()) {}

  const bool is_training;
  /// How many loops and branches are being recorded.
  int recorded_bodies = 0;

  void set(Id id, Value value) { values_[id] = std::move(value); }
  Value get(Id id) const { return id == no_id ? Value() : values_[id].exists() ? values_[id] : constant(id); }
  /// Nothing if it is computed.
  Value constant(Id id) const { return model_.constants[id].defined() ? Value::fixed(model_.constants[id]) : Value(); }
  /// The model's own graph, or one of a node.
  Values run(const Graph& graph, const Values& inputs);

 private:
  Values compute(const Node& node, Values inputs);

  const Model& model_;
  std::vector<Value> values_;
};

/// The result of a node that only moves sizes or does arithmetic on them, so that it leaves no tensor work in a graph.
/// Nothing for any other, which takes sizes as a tensor: a plan folds that just as well, but which were fixed is lost.
std::optional<Values> compute_sizes(const Call& call);

}  // namespace brim::detail::onnx
