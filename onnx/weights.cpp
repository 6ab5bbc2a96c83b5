#include "brim/onnx/weights.h"

#include "brim/onnx/operators/support.h"

namespace brim::detail::onnx {
namespace {

bool is_statistic(const Node& node, size_t position) { return node.op == "BatchNormalization" && position >= 3; }

bool is_uniform(const Tensor& x) { return x.numel() > 0 && array_equal(min(x), max(x)); }

/// PyTorch stores weights that happen to be equal once, and names the others by Identity.
void untie_copies(Model& model) {
  std::set<Id> known(model.initializers.begin(), model.initializers.end());
  std::erase_if(model.graph.nodes, [&](const Node& node) {
    if (node.op != "Identity" || node.outputs.size() != 1 || !known.contains(node.inputs[0])) return false;
    model.constants[node.outputs[0]] = model.constants[node.inputs[0]];
    model.initializers.push_back(node.outputs[0]);
    known.insert(node.outputs[0]);
    return true;
  });
}

/// Fresh running statistics are all 0 or all 1, and may be stored as one with others. Training writes to them.
void untie_statistics(Model& model) {
  const std::set<Id> initializers(model.initializers.begin(), model.initializers.end());
  const std::set<std::string> taken(model.names.begin(), model.names.end());
  std::map<Id, int> uses;
  std::map<Id, int> copies;
  for (const Node& node : model.graph.nodes) {
    for (const Id id : node.inputs) ++uses[id];
  }
  for (Node& node : model.graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Id id = node.inputs[i];
      if (!is_statistic(node, i) || !initializers.contains(id) || uses[id] < 2) continue;
      if (!is_floating(model.constants[id].dtype()) || (!copies.contains(id) && !is_uniform(model.constants[id])))
        continue;
      std::string name;
      while (name.empty() || taken.contains(name)) name = text("{}_{}", model.names[id], ++copies[id]);
      --uses[id];
      model.initializers.push_back(node.inputs[i] = model.add_value(name, model.constants[id]));
    }
  }
}

/// ONNX's norms must have a scale, so PyTorch gives ones and zeros to those that have none, under a made-up name.
bool stands_for_none(const Model& model, const Node& node, Id id) {
  const std::string& name = model.names[id];
  const Tensor& x = model.constants[id];
  const bool is_made_up = name.starts_with("val_") && name.find_first_not_of("0123456789", 4) == std::string::npos;
  return node.op.ends_with("Normalization") && is_made_up && x.defined() && (all(x == 0) | all(x == 1)).item<bool>();
}

struct Uses {
  explicit Uses(const Model& model) : from_data(model.graph.inputs.begin(), model.graph.inputs.end()) {
    std::set<Id> products;
    for (const Node& node : model.graph.nodes) {
      if (node.is_one_of("Shape Size")) continue;
      if (node.op == "MatMul") products.insert(node.outputs.begin(), node.outputs.end());
      if (has_any(from_data, node.inputs) || has_any(from_data, node.captured))
        from_data.insert(node.outputs.begin(), node.outputs.end());
      from_data.erase(no_id);
      operands.insert(node.captured.begin(), node.captured.end());
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Id id = node.inputs[i];
        if (id == no_id) continue;
        operands.insert(id);
        if (is_statistic(node, i)) {
          statistics.insert(id);
        } else if (node.converter->is_setting(i) || stands_for_none(model, node, id)) {
          settings.insert(id);
        } else if (node.is_one_of(layers) || (node.op == "Add" && has_any(products, node.inputs))) {
          of_layers.insert(id);
        }
      }
    }
    add_sources(model.graph, statistics);
    add_sources(model.graph, settings);
  }

  /// All that they are computed from, as far as no input's data has a part in it.
  void add_sources(const Graph& graph, std::set<Id>& found) const {
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (node->is_one_of("Shape Size") || has_any(from_data, node->outputs) || !has_any(found, node->outputs))
        continue;
      found.insert(node->inputs.begin(), node->op == "CastLike" ? node->inputs.begin() + 1 : node->inputs.end());
      found.erase(no_id);
    }
  }

  std::set<Id> from_data, operands, statistics, settings, of_layers;
};

/// The nodes that have a fixed mode, and whether it is training. An input of the model overrides the module's.
void find_switches(const Model& model, Graph& graph, std::vector<std::pair<Node*, bool>>& found) {
  std::set<Id> used(graph.outputs.begin(), graph.outputs.end());
  for (const Node& node : graph.nodes) {
    for (const auto* ids : {&node.inputs, &node.captured}) used.insert(ids->begin(), ids->end());
  }
  used.erase(no_id);
  for (Node& node : graph.nodes) {
    const auto is_set = [&](const char* name) {
      const auto given = node.attributes.find(name);
      return given != node.attributes.end() && given->second.type == Attribute::integer && given->second.ints[0] != 0;
    };
    const bool is_old_training = node.opset < 7 && !is_set("is_test");
    if (node.op == "Dropout" && node.input(2) == no_id) {
      found.emplace_back(&node, is_old_training);
    } else if (node.op == "Dropout" && model.constants[node.input(2)].defined()) {
      found.emplace_back(&node, any(model.constants[node.input(2)]).item<bool>());
    } else if (node.op == "BatchNormalization" && !has_any(used, std::span(node.outputs).subspan(1))) {
      // One whose running statistics go on through the graph is no layer.
      found.emplace_back(&node, is_old_training || node.outputs.size() > 1 || is_set("training_mode"));
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.body) find_switches(model, *attribute.body, found);
    }
  }
}

}  // namespace

std::vector<Weight> find_weights(Model& model) {
  untie_copies(model);
  untie_statistics(model);
  prune(model.graph);
  const Uses uses(model);
  std::vector<Weight> weights;
  std::set<Id> candidates;
  for (const Id id : model.initializers) {
    const Tensor& x = model.constants[id];
    if (!is_floating(x.dtype()) || !uses.operands.contains(id) || uses.settings.contains(id)) continue;
    // A lone number is a factor or an epsilon of the model's source, unless a layer takes it.
    const bool is_lone = x.ndim() == 0 || x.numel() == 0 || (x.numel() == 1 && !uses.of_layers.contains(id));
    // Infinities mark a mask, which a step of training would turn into NaN.
    if (!uses.statistics.contains(id) &&
        (is_lone || (!std::isfinite(sum(x).item<double>()) && any(isinf(x)).item<bool>())))
      continue;
    weights.push_back({id, false});
    if (!uses.statistics.contains(id)) candidates.insert(id);
  }
  const std::set<Id> likely = likely_tables(model, candidates);
  for (auto& [id, is_parameter] : weights) {
    const auto declared = model.is_table.find(model.names[id]);
    is_parameter =
        candidates.contains(id) && !(declared != model.is_table.end() ? declared->second : likely.contains(id));
  }
  return weights;
}

void find_modes(Model& model) {
  std::vector<std::pair<Node*, bool>> switches;
  find_switches(model, model.graph, switches);
  model.is_training = std::ranges::any_of(switches, &std::pair<Node*, bool>::second);
  for (const auto& [node, is_training] : switches) {
    node->follows_mode = is_training == model.is_training;
    if (node->op == "BatchNormalization") node->outputs.resize(1);
  }
}

}  // namespace brim::detail::onnx
