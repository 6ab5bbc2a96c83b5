// Loads its input as the graph of a model file, and runs it forward and backward. Only a brim::Error may come of that.
// One more field, "tensors", gives the dtype and shape of each tensor that the file would hold.

#include <brim/brim.h>
#include <brim/framework/io/json.h>
#include <brim/framework/runtime/long_work.h>
#include <brim/graph/io/describe.h>
#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/specialize.h>

#include <random>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace brim::testing {
namespace {

using detail::Json;

/// A graph may take any time and memory, so those with larger values are not run.
constexpr int64_t max_elements = 1 << 15;

constexpr int max_steps = 200;
int steps_left = 0;

void require_small(const Ints& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count = detail::multiply_sizes("fuzz", count, std::max<int64_t>(size, 1));
  check(count <= max_elements, "it is too large");
}

/// Small whole numbers, so that some indices are in range and some are not.
Tensor filled(Ints sizes, DType dtype, int64_t least) {
  std::ranges::replace(sizes, any_size, 2);
  require_small(sizes);
  return reshape(arange(detail::element_count("fuzz", sizes)) % 3 + least, sizes).astype(dtype);
}

void run(const detail::Dataflow& flow, const Tensors& inputs, bool differentiates) {
  Tensors sources = inputs;
  for (const detail::CellValue& read : flow.reads) sources.push_back(read.cell->read());
  std::vector<bool> needs_grad;
  for (Tensor& source : sources) {
    needs_grad.push_back(differentiates && is_inexact(source.dtype()));
    if (needs_grad.back()) source = source.detach().requires_grad_().value();
  }
  // Where sizes come from data or lie within a body, only the allocator can tell that they are too large.
  if (!detail::takes_sizes_from_data(flow)) {
    const detail::Specialization found = detail::specialize(flow, sources, needs_grad);
    for (const detail::Dataflow* part : {&found.forward, &found.backward}) {
      for (const detail::Array& value : part->values) require_small(value.sizes);
    }
  }
  steps_left = max_steps;
  detail::set_interrupt_hook([] { check(--steps_left > 0, "it loops for too long"); });
  const detail::Runner runner(flow);
  if (!differentiates) return static_cast<void>(runner.call(inputs));
  for (const Tensor& sink : runner.apply(sources)) {
    if (sink.requires_grad()) sink.backward(ones_like(sink), true);
  }
}

void load_and_run(const std::string& source) {
  detail::Safetensors content{.metadata = {{detail::graph_metadata_key, source}}};
  const Json graph = detail::parse_json(source);
  for (const Json& entry : detail::list_field(graph, "tensors")) {
    content.tensors[detail::string_field(entry, "name")] =
        filled(detail::integers_field(entry, "shape"), parse_dtype(detail::string_field(entry, "dtype")), 0);
  }
  const detail::ModelFile model = detail::parse_model("fuzz", content);
  Tensors inputs;
  for (const detail::NamedValue& input : model.flow.inputs) {
    const detail::Array& example = model.flow.values[input.value];
    inputs.push_back(filled(example.sizes, example.dtype, source.size() % 4 == 0 ? -1 : 0));
  }
  run(model.flow, inputs, false);
  detail::to_dot(model.flow, model.state);
  run(model.flow, inputs, true);
}

/// Changes one value, since changing bytes seldom leaves a graph that loads.
class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate(Json& graph) {
    std::vector<Json*> values;
    for (const auto& [key, list] : graph.items()) collect(list, key == "nodes" || key == "inputs" ? 3 : 1, values);
    if (values.empty()) return;
    Json& value = *pick(values);
    if (value.is_array() && !value.empty()) {
      const Json item = pick(value);
      below(2) == 0 ? value.erase(below(value.size())) : value.push_back(item);
    } else if (value.is_boolean()) {
      value = !value.get<bool>();
    } else if (value.is_string()) {
      value = other_name(value.get<std::string>());
    } else if (value.is_array()) {
      value.push_back(number());
    } else {
      value = below(8) == 0 ? Json(*pick(values)) : number();
    }
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  template <class List>
  List::value_type pick(const List& list) {
    return list[below(list.size())];
  }

  static void collect(Json& value, int weight, std::vector<Json*>& values) {
    values.insert(values.end(), weight, &value);
    if (!value.is_structured()) return;
    for (const auto& [key, item] : value.items()) {
      // Most changes to an id only break an edge.
      const bool is_id = key == "value" || key == "inputs" || key == "outputs" || key == "name";
      collect(item, is_id ? 1 : key == "attributes" || key == "shape" ? 8 : weight, values);
    }
  }

  Json number() {
    const auto small = static_cast<int64_t>(below(10)) - 3;
    const uint64_t power = uint64_t{1} << pick(std::array{4, 5, 8, 16, 31, 32, 33, 61, 62, 63});
    const auto near_power = static_cast<int64_t>(power + small / 3);
    return pick(std::array<Json, 10>{
        small, small, small, small, below(70), near_power, static_cast<int64_t>(-power + small / 3), nullptr,
        pick(std::array{0.5, -1e-30, 1e18, 1e300}), Json{{"real", pick(std::array{"nan", "inf", "-inf"})}}});
  }

  std::string other_name(const std::string& name) {
    static const std::vector<std::vector<std::string>> kinds = [] {
      std::vector<std::string> dtypes;
      for (const DType dtype : all_dtypes) dtypes.push_back(to_string(dtype));
      std::vector<std::string> modes;
      for (int mode = 0; mode <= static_cast<int>(PadMode::empty); ++mode)
        modes.push_back(to_string(static_cast<PadMode>(mode)));
      return std::vector{dtypes, modes, {"even", "odd"}, {"nearest", "linear", "cubic"}, list_ops()};
    }();
    for (const std::vector<std::string>& kind : kinds) {
      if (std::ranges::count(kind, name) > 0) return pick(kind);
    }
    return pick(std::array{name + ".x", std::string(), name + name.substr(0, 1)});
  }

  std::minstd_rand random_;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    load_and_run({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Json graph = Json::parse(data, data + size, nullptr, false);
  if (seed % 16 == 0 || !graph.is_object()) return LLVMFuzzerMutate(data, size, most);
  Mutator(seed).mutate(graph);
  const std::string source = graph.dump();
  if (source.size() > most) return size;
  std::ranges::copy(source, data);
  return source.size();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace brim::testing
