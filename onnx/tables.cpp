// Finds the fixed tables among a model's floating initializers: those that training must leave alone.

#include "brim/onnx/operators/support.h"
#include "brim/onnx/weights.h"

namespace brim::detail::onnx {
namespace {

/// These move or convert the elements of their first input, and learn nothing.
constexpr std::string_view moving =
    "Cast CastLike CenterCropPad Clip Expand Flatten Gather Identity Pad Reshape Resize Slice Split Squeeze Tile "
    "Transpose Unsqueeze Upsample";
constexpr int64_t max_compared_rows = 64;
/// Of one shape. Each is compared with each other.
constexpr size_t max_compared_tables = 64;

/// For each value that is a candidate in another shape or dtype, that candidate.
using Origins = std::map<Id, Id>;

/// What stands between `opening` and the next quote, each time.
std::vector<std::string> quoted_after(std::string_view whole, std::string_view opening) {
  std::vector<std::string> found;
  for (size_t start = whole.find(opening); start != std::string_view::npos;) {
    const size_t end = whole.find('\'', start + opening.size());
    if (end == std::string_view::npos) break;
    found.emplace_back(whole.substr(start + opening.size(), end - start - opening.size()));
    start = whole.find(opening, end + 1);
  }
  return found;
}

bool has_weight_name(std::string_view name) {
  return is_among(name.substr(name.find_last_of("._") + 1), "weight bias gamma beta");
}

bool has_table_name(std::string_view name) {
  name = name.substr(name.find_last_of("./") + 1);
  name = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (size_t start = 0; start < name.size();) {
    const size_t end = std::min(name.find('_', start), name.size());
    if (is_among(name.substr(start, end - start),
                 "mean std var variance freq freqs cos sin rope rotary anchor anchors"))
      return true;
    start = end + 1;
  }
  return false;
}

bool is_vector(const Tensor& x) { return x.numel() == std::ranges::max(x.sizes()); }

Tensor first_rows(const Tensor& x) {
  const Tensor squeezed = x.numel() == 1 ? flatten(x) : squeeze(x);
  const Tensor rows = slice(squeezed, 0, 0, max_compared_rows).astype(float64);
  return reshape(rows, {rows.size(0), -1});
}

double rounding_of(const Tensor& x) { return is_half(x.dtype()) ? 3e-2 : 1e-4; }

/// Whether each column samples a wave: then a row's two neighbours add up to a fixed multiple of it.
bool holds_waves(const Tensor& x) {
  const Tensor rows = first_rows(x);
  if (rows.size(0) < 4 || rows.size(1) < 2) return false;
  const Tensor middle = slice(rows, 0, 1, -1);
  const Tensor neighbours = slice(rows, 0, 0, -2) + slice(rows, 0, 2);
  const Tensor multiples = nan_to_num(sum(middle * neighbours, 0) / sum(square(middle), 0), 2);
  // Constant and evenly rising columns, as in fresh weights, have a multiple of 2.
  return ((max(abs(neighbours - multiples * middle)) <= rounding_of(x) * max(abs(rows))) & (min(multiples) < 1.9))
      .item<bool>();
}

/// Pairs of tables whose squares add up to 1, whatever the angles.
void add_cosines_and_sines(const Model& model, const std::vector<Id>& candidates, std::set<Id>& found) {
  std::map<std::string, std::vector<std::pair<Id, Tensor>>> by_shape;
  for (const Id id : candidates) {
    const Tensor rows = first_rows(model.constants[id]);
    auto& alike = by_shape[to_string(model.constants[id].sizes())];
    const auto peak = max(abs(rows)).item<double>();
    if (peak < 0.5 || peak > 1 || array_equal(min(rows), max(rows))) continue;
    const Tensor own = square(rows);
    alike.emplace_back(id, own);
    if (alike.size() > max_compared_tables) alike.erase(alike.begin());
    for (const auto& [other, squares] : alike) {
      if (max(abs(own + squares - 1)).item<double>() <= rounding_of(model.constants[id])) found.insert({id, other});
    }
  }
}

/// A vector that is the only candidate behind an angle of which both the cosine and the sine are taken.
void add_frequencies(const Model& model, const std::set<Id>& candidates, std::set<Id>& found) {
  std::map<Id, std::set<Id>> behind;  // two at most, which stand for more
  for (const Id id : candidates) behind[id] = {id};
  std::map<Id, std::set<std::string>> waves;
  for (const Node& node : model.graph.nodes) {
    std::set<Id> sources;
    const size_t count = node.is_one_of("Shape Size") ? 0 : node.op == "CastLike" ? 1 : node.inputs.size();
    for (size_t i = 0; i < count && sources.size() < 2; ++i)
      sources.insert(behind[node.inputs[i]].begin(), behind[node.inputs[i]].end());
    while (sources.size() > 2) sources.erase(sources.begin());
    for (const Id id : node.outputs) behind[id] = id == no_id ? std::set<Id>() : sources;
    if (node.is_one_of("Cos Sin") && sources.size() == 1) waves[*sources.begin()].insert(node.op);
  }
  for (const auto& [id, kinds] : waves) {
    if (kinds.size() == 2 && is_vector(model.constants[id])) found.insert(id);
  }
}

/// What shifts and scales an input on its way to the first layer. A matrix that is added is a learned position.
void add_preprocessing(const Model& model, const Origins& origins, std::set<Id>& found) {
  std::set<Id> before_layers;
  for (auto node = model.graph.nodes.rbegin(); node != model.graph.nodes.rend(); ++node) {
    if (node->is_one_of(layers) || has_any(before_layers, node->outputs))
      before_layers.insert(node->inputs.begin(), node->inputs.end());
  }
  std::set<Id> raw(model.graph.inputs.begin(), model.graph.inputs.end());
  for (const Node& node : model.graph.nodes) {
    if (!node.is_one_of(moving) && !node.is_one_of("Add Sub Mul Div Concat")) continue;
    const std::span operands(node.inputs.data(), node.is_one_of(moving) ? 1 : node.inputs.size());
    if (!has_any(raw, operands)) continue;
    std::set<Id> tables;
    for (const Id id : operands) {
      if (origins.contains(id)) tables.insert(origins.at(id));
    }
    const bool fits =
        node.is_one_of("Sub Div") || std::ranges::all_of(tables, [&](Id id) { return is_vector(model.constants[id]); });
    if (!tables.empty() && (node.op == "Concat" || !fits || !has_any(before_layers, node.outputs))) continue;
    found.merge(tables);
    raw.insert(node.outputs.begin(), node.outputs.end());
  }
}

}  // namespace

std::map<std::string, bool> declared_tables(const Message& model, const Message& graph,
                                            const nn::Named<Tensor>& initializers) {
  constexpr int model_notes = 14;
  constexpr int graph_notes = 16;
  constexpr int value_info = 13;
  constexpr int value_notes = 4;
  std::map<std::string_view, std::string_view> notes;
  for (const auto& entries : {model.messages(model_notes), graph.messages(graph_notes)}) {
    for (const Message& entry : entries) notes[entry.string(1)] = entry.string(2);
  }
  std::map<std::string, bool> is_table;
  if (notes.contains("brim.buffers")) {
    for (const auto& [name, tensor] : initializers) is_table[name] = false;
    const std::string_view lines = notes["brim.buffers"];
    for (size_t start = 0; start < lines.size();) {
      const size_t end = std::min(lines.find('\n', start), lines.size());
      is_table[std::string(lines.substr(start, end - start))] = true;
      start = end + 1;
    }
    return is_table;
  }
  const std::string_view signature = notes["pkg.torch.export.ExportedProgram.graph_signature"];
  for (const std::string_view kind : {"PARAMETER", "BUFFER", "CONSTANT_TENSOR"}) {
    for (const std::string& name : quoted_after(signature, text(": {} target='", kind)))
      is_table[name] = kind != "PARAMETER";
  }
  std::map<std::string, bool> folded;
  for (const Message& info : signature.empty() ? std::vector<Message>() : graph.messages(value_info)) {
    for (const Message& entry : info.messages(value_notes)) {
      if (entry.string(1) != "pkg.onnxscript.optimizer.folded_from") continue;
      folded[std::string(info.string(1))] = std::ranges::all_of(
          quoted_after(entry.string(2), "'"),
          [&](const std::string& source) { return !is_table.contains(source) || is_table[source]; });
    }
  }
  is_table.merge(folded);
  return is_table;
}

std::set<Id> likely_tables(const Model& model, const std::set<Id>& candidates) {
  Origins origins;
  for (const Id id : candidates) origins[id] = id;
  std::set<Id> of_layers;
  for (const Node& node : model.graph.nodes) {
    for (const Id id : node.outputs) {
      if (id != no_id && node.is_one_of(moving) && origins.contains(node.inputs[0]))
        origins[id] = origins[node.inputs[0]];
    }
    for (size_t i = 1; i < node.inputs.size() && node.is_one_of(layers); ++i) {
      if (origins.contains(node.inputs[i])) of_layers.insert(origins[node.inputs[i]]);
    }
  }
  std::set<Id> found;
  std::vector<Id> others;
  for (const Id id : candidates) {
    if (of_layers.contains(id) || has_weight_name(model.names[id])) continue;
    others.push_back(id);
    if (has_table_name(model.names[id]) || holds_waves(model.constants[id])) found.insert(id);
  }
  add_cosines_and_sines(model, others, found);
  add_frequencies(model, candidates, found);
  add_preprocessing(model, origins, found);
  std::erase_if(found, [&](Id id) { return has_weight_name(model.names[id]); });
  return found;
}

}  // namespace brim::detail::onnx
