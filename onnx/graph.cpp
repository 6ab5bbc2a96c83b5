#include "brim/onnx/graph.h"

#include <algorithm>

namespace brim::detail::onnx {
namespace {

void mark_slopes(Graph& graph) {
  std::map<Id, std::set<std::string>> readers;
  for (const Node& node : graph.nodes) {
    for (const Id id : node.inputs) readers[id].insert(node.op);
  }
  for (Node& node : graph.nodes) {
    node.is_slope = node.op == "Div" && !node.outputs.empty() &&
                    readers[node.outputs[0]] == std::set<std::string>{"Atan"} &&
                    readers[node.inputs[0]].contains("Greater") && readers[node.inputs[1]].contains("Less");
  }
}

}  // namespace

bool is_among(std::string_view word, std::string_view words) {
  for (size_t start = 0; start < words.size();) {
    const size_t end = std::min(words.find(' ', start), words.size());
    if (words.substr(start, end - start) == word) return true;
    start = end + 1;
  }
  return false;
}

bool Node::is_one_of(std::string_view ops) const { return is_among(op, ops); }

Id Model::add_value(std::string name, Tensor constant) {
  names.push_back(std::move(name));
  constants.push_back(std::move(constant));
  return static_cast<Id>(names.size() - 1);
}

std::set<Id> prune(Graph& graph) {
  std::set<Id> own(graph.inputs.begin(), graph.inputs.end());
  for (const Node& node : graph.nodes) own.insert(node.outputs.begin(), node.outputs.end());
  own.erase(no_id);
  std::set<Id> needed(graph.outputs.begin(), graph.outputs.end());
  std::set<Id> read_as_they_are = needed;
  mark_slopes(graph);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](Id id) { return id != no_id && needed.contains(id); })) continue;
    for (const auto& [name, attribute] : node->attributes) {
      if (attribute.body) std::ranges::copy(prune(*attribute.body), std::back_inserter(node->captured));
    }
    node->is_read_as_float = !read_as_they_are.contains(node->outputs[0]);
    const auto to = node->attributes.find("to");
    const bool makes_floats = node->op == "Cast" && to != node->attributes.end() && to->second.ints == Ints{1};
    for (const auto* ids : {&node->inputs, &node->captured}) {
      if (!makes_floats) read_as_they_are.insert(ids->begin(), ids->end());
      for (const Id id : *ids) {
        if (id != no_id && needed.insert(id).second && own.contains(id)) node->spent.push_back(id);
      }
    }
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(needed, [&](Id id) { return own.contains(id); });
  return needed;
}

}  // namespace brim::detail::onnx
