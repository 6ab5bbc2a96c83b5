#include "brim/graph/dataflow.h"

#include <unordered_map>

#include "brim/framework/invoke.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/graph/control/operators.h"
#include "brim/graph/trace/guard_message.h"

namespace brim::detail {
namespace {

/// For each value, the last node that reads it. Past the end for a sink.
std::vector<size_t> last_readers(const Dataflow& flow) {
  std::vector<size_t> last(flow.values.size());
  for (size_t i = 0; i < flow.nodes.size(); ++i) {
    for (const ValueId id : flow.nodes[i].inputs) last[id] = i;
    for (const DimSource& dim : flow.nodes[i].dims) last[dim.value] = i;
  }
  for (const ValueId id : flow.sinks()) last[id] = flow.nodes.size();
  return last;
}

Tensors run_nodes(const Dataflow& flow, const Tensors& sources, const ReplayOptions& options, bool keeps_all) {
  std::unordered_multimap<ValueId, int64_t> guards;
  for (const Guard& guard : flow.guards) guards.emplace(guard.value, guard.expected);
  Tensors values(flow.values.size());
  // A guard is checked as soon as its value exists, before any node that relies on it.
  const auto define = [&](ValueId id, Tensor value, bool is_source = false) {
    values[id] = flow.device.is_cpu() || value.ndim() == 0 ? std::move(value) : value.to(flow.device);
    if (options.visit && !is_source) options.visit(id, values[id]);
    for (auto [guard, end] = guards.equal_range(id); guard != end; ++guard) {
      const Dim found(values[id]);
      if (found.hint() == any_size && options.skips_unknown_guards) continue;
      if (int64_t{found} != guard->second) throw GuardError(guard_message(flow, {id, guard->second}, values));
    }
  };

  const std::vector<ValueId> source_ids = flow.sources();
  for (size_t i = 0; i < source_ids.size(); ++i) define(source_ids[i], sources[i], true);
  for (const Constant& constant : flow.constants) define(constant.value, constant.tensor);
  const std::vector<size_t> last = last_readers(flow);
  Tensors inputs;
  for (size_t index = 0; index < flow.nodes.size(); ++index) {
    const Node& node = flow.nodes[index];
    const GradMode mode(is_grad_enabled() && !node.no_grad);
    inputs.clear();
    for (const ValueId id : node.inputs) inputs.push_back(values[id]);
    Tensors outputs;
    try {
      const OriginScope origin(node.origin);
      const std::shared_ptr<const Op> op = bind_dims(node, values);
      outputs = options.call ? options.call(node, *op, inputs) : invoke_with_residuals(*op, inputs);
    } catch (...) {
      rethrow_at(node.origin);
    }
    check(outputs.size() == node.outputs.size(), "{}: has {} outputs, and the graph gives it {}", node.op->name(),
          outputs.size(), node.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) define(node.outputs[i], std::move(outputs[i]));
    for (const ValueId id : node.inputs) {
      if (!keeps_all && last[id] == index && values[id].defined() && !is_symbolic(values[id]) &&
          is_inexact(values[id].dtype()))
        values[id] = Tensor();
    }
  }
  return values;
}

}  // namespace

std::vector<ValueId> Dataflow::sources() const {
  std::vector<ValueId> ids;
  ids.reserve(inputs.size() + reads.size());
  for (const NamedValue& input : inputs) ids.push_back(input.value);
  for (const CellValue& read : reads) ids.push_back(read.value);
  return ids;
}

std::vector<ValueId> Dataflow::sinks() const {
  std::vector<ValueId> ids;
  ids.reserve(outputs.size() + writes.size());
  for (const NamedValue& output : outputs) ids.push_back(output.value);
  for (const CellValue& write : writes) {
    if (write.value != no_value) ids.push_back(write.value);
  }
  return ids;
}

Dataflow placed_on(Dataflow flow, Device device) {
  if (device.is_cpu()) return flow;
  flow.device = device;
  const TracerScope untraced(nullptr);
  for (Constant& constant : flow.constants) {
    if (constant.tensor.ndim() > 0) constant.tensor = constant.tensor.to(device);
  }
  for (Node& node : flow.nodes) {
    const std::shared_ptr<Op> op = node.op->clone();
    for (const Attribute& attribute : op->attributes()) {
      if (Device* const* member = std::get_if<Device*>(&attribute.member)) **member = device;
    }
    for (Subgraph* body : bodies_of(*op)) *body = std::make_shared<const Dataflow>(placed_on(**body, device));
    node.op = op;
  }
  return flow;
}

std::shared_ptr<const Op> bind_dims(const Node& node, const Tensors& values) {
  if (node.dims.empty()) return node.op;
  const std::shared_ptr<Op> op = node.op->clone();
  const auto dims = dims_of(op->attributes());
  for (const DimSource& source : node.dims) *dims[source.position] = Dim(values[source.value]);
  return op;
}

bool takes_sizes_from_data(const Dataflow& flow) {
  return std::ranges::any_of(flow.nodes, [](const Node& node) { return node.op->traits().gives_size_from_data; });
}

Tensors replay_all(const Dataflow& flow, const Tensors& sources) { return run_nodes(flow, sources, {}, true); }

Tensors replay(const Dataflow& flow, const Tensors& sources, const ReplayOptions& options) {
  const Tensors values = run_nodes(flow, sources, options, false);
  Tensors sinks;
  for (const ValueId id : flow.sinks()) sinks.push_back(values[id]);
  return sinks;
}

}  // namespace brim::detail
