#include "brim/onnx/interpreter.h"

#include "brim/framework/runtime/long_work.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"

namespace brim::detail::onnx {
namespace {

/// A larger result stays a node of the graph, and takes no room in its file.
constexpr int64_t max_fixed_elements = 1024;

bool is_small_and_fixed(const Value& value) {
  return !value.exists() || (value.is_fixed() && array_of(value.tensor()).count() <= max_fixed_elements);
}

[[noreturn]] void rethrow_in(const Node& node) {
  const auto named = [&](const Error& error) { return text("{} '{}': {}", node.op, node.name, error.what()); };
  try {
    throw;
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(named(error));
  } catch (const IndexError& error) {
    throw IndexError(named(error));
  } catch (const ValueError& error) {
    throw ValueError(named(error));
  } catch (const TypeError& error) {
    throw TypeError(named(error));
  }
}

}  // namespace

Values Interpreter::compute(const Node& node, Values inputs) {
  const bool is_fixed = !node.is_one_of(
                            "Bernoulli Dropout If Loop Multinomial RandomNormal RandomNormalLike RandomUniform "
                            "RandomUniformLike Scan BatchNormalization") &&
                        std::ranges::all_of(inputs, is_small_and_fixed);
  const Call call(node, std::move(inputs), *this);
  if (!is_fixed) {
    std::optional<Values> sizes = compute_sizes(call);
    return sizes ? std::move(*sizes) : node.converter->convert(call);
  }
  Values results;
  {
    const TracerScope untraced(nullptr);
    results = node.converter->convert(call);
  }
  for (Value& result : results) {
    if (!result.exists() || result.is_sequence()) continue;
    const auto quantized = result.quantized;
    result = Value::fixed(result.tensor());
    result.quantized = quantized;
  }
  const auto can_stay = [](const Value& result) { return result.is_sequence() || is_small_and_fixed(result); };
  return current_tracer() == nullptr || std::ranges::all_of(results, can_stay) ? results
                                                                               : node.converter->convert(call);
}

Values Interpreter::run(const Graph& graph, const Values& inputs) {
  check(inputs.size() == graph.inputs.size(), "its graph takes {} inputs, and would be given {}", graph.inputs.size(),
        inputs.size());
  check_interrupt();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph.inputs[i] != no_id) set(graph.inputs[i], inputs[i]);
  }
  for (const Node& node : graph.nodes) {
    Values given;
    for (const Id id : node.inputs) given.push_back(get(id));
    const bool reads_data =
        !node.is_one_of("Shape Size") && (!node.captured.empty() || std::ranges::any_of(given, &Value::is_data));
    try {
      Values results = compute(node, std::move(given));
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] == no_id) continue;
        check<UnsupportedError>(i < results.size() && results[i].exists(), "Brim does not compute its output {}", i);
        results[i].is_data = reads_data && !results[i].is_fixed() && !results[i].holds_sizes();
        set(node.outputs[i], std::move(results[i]));
      }
    } catch (const Error&) {
      rethrow_in(node);
    }
    for (const Id id : node.spent) set(id, {});
  }
  Values outputs;
  for (const Id id : graph.outputs) outputs.push_back(get(id));
  check(std::ranges::all_of(outputs, &Value::exists), "an output of its graph is left out");
  return outputs;
}

}  // namespace brim::detail::onnx
