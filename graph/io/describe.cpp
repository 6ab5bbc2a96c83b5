#include "brim/graph/io/describe.h"

#include <algorithm>
#include <map>

#include "brim/graph/io/attribute_json.h"
#include "brim/graph/trace/trace.h"
#include "brim/ops/creation.h"
#include "brim/ops/random.h"

namespace brim::detail {
namespace {

/// One statement of the graph: a line of the text, a box of the drawing.
struct Step {
  std::string title;
  std::string details;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<ValueId> sizes;  // the values that `details` mentions
  std::vector<std::pair<std::string_view, const Dataflow*>> bodies;
  Origin origin;
};

std::vector<std::string> source_types(const Dataflow& flow) {
  std::vector<std::string> types(flow.values.size());
  for (const ValueId source : flow.sources()) types[source] = to_string(flow.values[source]);
  for (const Constant& constant : flow.constants) types[constant.value] = to_string(array_of(constant.tensor));
  return types;
}

/// The dtype and shape of each value as text, empty where it is unknown. A trace finds them without running a kernel.
std::vector<std::string> value_types(const Dataflow& flow) {
  std::vector<std::string> types = source_types(flow);
  try {
    Tensors examples;
    for (const NamedValue& input : flow.inputs) {
      const Array& example = flow.values[input.value];
      examples.push_back(broadcast_zeros(example.sizes, example.dtype, example.device));
    }
    trace(
        [&](Tensors sources) {
          for (const CellValue& read : flow.reads) sources.push_back(read.cell->read());
          const Tensors values = replay_all(flow, sources);
          for (size_t id = 0; id < values.size(); ++id) {
            if (values[id].defined()) types[id] = to_string(array_of(values[id]));
          }
          return Tensors();
        },
        examples);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): zeros need not suit an input whose data gives sizes
  }
  return types;
}

std::string id_text(ValueId value) { return text("%{}", value); }

std::string id_list(const std::vector<ValueId>& values) {
  std::vector<std::string> ids(values.size());
  std::ranges::transform(values, ids.begin(), id_text);
  return comma_separated(ids);
}

std::string attribute_text(const Json& value) {
  if (value.contains("value")) return id_text(value["value"].get<ValueId>());
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return dump_json(value);
  std::vector<std::string> items(value.size());
  std::ranges::transform(value, items.begin(), attribute_text);
  return text("[{}]", comma_separated(items));
}

Step node_step(const Node& node) {
  std::vector<std::string> details;
  const Json attributes = attributes_to_json(*node.op, node.dims);
  Step step{std::string(node.op->name()), "", node.inputs, node.outputs};
  for (const Attribute& attribute : node.op->read_attributes()) {
    if (Subgraph* const* body = std::get_if<Subgraph*>(&attribute.member)) {
      step.bodies.emplace_back(attribute.name, (*body)->get());
    } else {
      details.push_back(text("{}={}", attribute.name, attribute_text(attributes[std::string(attribute.name)])));
    }
  }
  if (node.no_grad) details.emplace_back("no_grad");
  step.details = comma_separated(details);
  step.origin = node.origin;
  for (const DimSource& dim : node.dims) step.sizes.push_back(dim.value);
  return step;
}

std::vector<Step> steps_of(const Dataflow& flow, const std::vector<StateEntry>& state) {
  std::map<const Cell*, std::string> names{{random_state().impl().cell.get(), "(generator)"}};
  for (const StateEntry& entry : state) names.emplace(entry.cell.impl().cell.get(), entry.name);
  const auto name_of = [&](const std::shared_ptr<Cell>& cell) {
    return names.emplace(cell.get(), text("(cell {})", names.size())).first->second;
  };

  std::vector<Step> steps;
  for (const auto& [name, value] : flow.inputs) steps.push_back({"input", name, {}, {value}});
  for (const auto& [cell, value, drops_old_value] : flow.reads) steps.push_back({"read", name_of(cell), {}, {value}});
  for (const auto& [tensor, value] : flow.constants) {
    steps.push_back({"constant", tensor.ndim() == 0 ? to_string(tensor.item()) : "", {}, {value}});
  }
  for (const Node& node : flow.nodes) steps.push_back(node_step(node));
  for (const auto& [value, expected] : flow.guards) steps.push_back({"guard", text("expected={}", expected), {value}});
  for (const auto& [name, value] : flow.outputs) steps.push_back({"output", name, {value}});
  for (const auto& [cell, value, drops_old_value] : flow.writes) {
    steps.push_back(value == no_value ? Step{"empty", name_of(cell)} : Step{"write", name_of(cell), {value}});
  }
  return steps;
}

std::string dot_escaped(std::string_view label) {
  std::string result;
  for (const char c : escape_controls(label)) {
    if (c == '"' || c == '\\') result += '\\';
    result += c == '&' ? "&amp;" : std::string(1, c);
  }
  return result;
}

std::string line_of(const Step& step, const std::function<std::string(ValueId)>& type_of) {
  std::vector<std::string> outputs;
  for (const ValueId value : step.outputs) {
    const std::string type = type_of(value);
    outputs.push_back(id_text(value) + (type.empty() ? "" : ": " + type));
  }
  const bool has_both = !step.inputs.empty() && !step.details.empty();
  return text("{}{}{}({}{}{}){}", comma_separated(outputs), outputs.empty() ? "" : " = ", step.title,
              id_list(step.inputs), has_both ? ", " : "", escape_controls(step.details),
              step.origin ? "  # " + escape_controls(*step.origin) : "");
}

/// A body stands below its node, indented, and numbers its values anew.
std::string text_of(const std::vector<Step>& steps, const std::vector<std::string>& types,
                    const std::string& indent = "") {
  std::string result;
  for (const Step& step : steps) {
    result += indent + line_of(step, [&](ValueId id) { return types[id]; }) + '\n';
    for (const auto& [name, body] : step.bodies) {
      result += text("{}  {}:\n{}", indent, name, text_of(steps_of(*body, {}), source_types(*body), indent + "    "));
    }
  }
  return result;
}

/// The names of its boxes start with `prefix`. A body is a frame beside its node.
std::string dot_boxes(const std::vector<Step>& steps, const std::vector<std::string>& types,
                      const std::string& prefix) {
  std::vector<std::string> producers(types.size());
  std::string result;
  size_t index = 0;
  for (const Step& step : steps) {
    const std::string box = text("{}{}", prefix, index++);
    result += text("  {} [label=\"{}\\n{}\"];\n", box, dot_escaped(step.title), dot_escaped(step.details));
    for (const ValueId value : step.inputs)
      result += text("  {} -> {} [label=\"{}\"];\n", producers[value], box, types[value]);
    for (const ValueId value : step.sizes) {
      result += text("  {} -> {} [label=\"{}\", style=dashed];\n", producers[value], box, id_text(value));
    }
    for (const ValueId value : step.outputs) producers[value] = box;
    for (const auto& [name, body] : step.bodies) {
      const std::string inner = text("{}_{}_", box, name);
      result += text("  subgraph cluster_{0} {{\n  label=\"{1}\";\n{2}  }}\n  {3} -> {0}0 [style=dotted];\n", inner,
                     name, dot_boxes(steps_of(*body, {}), source_types(*body), inner), box);
    }
  }
  return result;
}

std::string dot_of(const std::vector<Step>& steps, const std::vector<std::string>& types, std::string_view label) {
  const std::string title = label.empty() ? "" : text("  label=\"{}\";\n", dot_escaped(label));
  return text("digraph brim {{\n  node [shape=box];\n{}{}}}\n", title, dot_boxes(steps, types, "n"));
}

std::vector<std::string> planned_types(const Dataflow& flow) {
  std::vector<std::string> types;
  for (const Array& layout : flow.values) types.push_back(to_string(layout));
  return types;
}

}  // namespace

std::string escape_controls(std::string_view name) {
  std::string result;
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    result += byte < 0x20 || byte == 0x7f ? text("\\x{:02x}", byte) : std::string(1, c);
  }
  return result;
}

std::string describe(const Dataflow& flow, const std::vector<StateEntry>& state) {
  return text_of(steps_of(flow, state), value_types(flow));
}

std::string to_dot(const Dataflow& flow, const std::vector<StateEntry>& state) {
  return dot_of(steps_of(flow, state), value_types(flow), "");
}

std::string describe_planned(const Dataflow& flow) { return text_of(steps_of(flow, {}), planned_types(flow)); }

std::string planned_to_dot(const Dataflow& flow, std::string_view label) {
  return dot_of(steps_of(flow, {}), planned_types(flow), label);
}

std::string describe(const Dataflow& flow, const Node& node) {
  return line_of(node_step(node), [&](ValueId id) { return to_string(flow.values[id]); });
}

}  // namespace brim::detail
