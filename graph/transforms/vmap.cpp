// The function is traced for one sample, and its graph is replayed on the whole batch.

#include "brim/autograd/tape.h"
#include "brim/framework/util/check.h"
#include "brim/graph/control/operators.h"
#include "brim/graph/control/pull_back.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/trace/recorder.h"
#include "brim/graph/transforms.h"
#include "brim/graph/transforms/batching.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim {

std::optional<int64_t> MappedAxes::of(size_t argument, size_t count) const {
  check(each_.size() == 1 || each_.size() == count, "vmap: in_axes has {} entries for {} arguments", each_.size(),
        count);
  return each_[argument % each_.size()];
}

namespace detail {
namespace {

/// The graph of one sample. `sources` has the batches, and receives what else the graph takes.
Dataflow trace_sample(const TensorFunction& function, Tensors arguments, const std::vector<size_t>& mapped,
                      Tensors& sources) {
  const auto recorder = std::make_shared<Recorder>(Recorder::Mode::general, current_tracer());
  recorder->capture_histories();
  std::vector<NamedValue> outputs;
  try {
    const TracerScope scope(recorder.get());
    for (size_t i = 0; i < mapped.size(); ++i) {
      arguments[mapped[i]] = with_history(recorder->add_varying_input(form_of(sources[i], true)),
                                          sources[i].requires_grad() ? std::make_shared<Leaf>() : nullptr);
    }
    for (const Tensor& result : function(arguments)) outputs.push_back({"output", recorder->id_of(result.value())});
  } catch (...) {
    recorder->close();
    throw;
  }
  recorder->close();
  Dataflow flow = recorder->flow();
  flow.outputs = std::move(outputs);
  for (const auto& [tensor, value] : recorder->captures()) {
    flow.inputs.push_back({"capture", value});
    sources.push_back(tensor);
  }
  for (const CellValue& read : flow.reads) sources.push_back(read.cell->read());
  remove_dead_code(flow);
  return flow;
}

/// Which values differ from sample to sample, if the first `count` inputs do.
std::vector<bool> batched_values(const Dataflow& flow, size_t count) {
  std::vector<bool> is_batched(flow.values.size());
  for (size_t i = 0; i < count; ++i) is_batched[flow.inputs[i].value] = true;
  for (const Node& node : flow.nodes) {
    const Traits traits = node.op->traits();
    const bool reads_batch = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_batched[id]; });
    check(!reads_batch || !traits.gives_size_from_data,
          "vmap: a size depends on a sample's data, as with a mask; use where, which keeps the shape");
    for (const ValueId id : node.outputs)
      is_batched[id] = (reads_batch && !traits.reads_only_sizes) || node.op->name() == "uniform";
  }
  for (const CellValue& write : flow.writes) {
    check(write.value == no_value || !is_batched[write.value],
          "vmap: each sample would give a cell another value, as batch norm in training, backward, and random draws in "
          "a loop do; use eval mode, or return the value");
  }
  return is_batched;
}

}  // namespace

Tensors vmap_flat(const TensorFunction& function, const Tensors& inputs,
                  const std::vector<std::optional<int64_t>>& axes, int64_t out_axis) {
  const auto symbolic = std::ranges::find_if(inputs, is_symbolic);
  const TracerScope scope(symbolic == inputs.end() ? Tensor() : *symbolic);
  std::vector<size_t> mapped;
  Tensors sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<int64_t> axis = axes[i];
    if (!axis) continue;
    mapped.push_back(i);
    sources.push_back(moveaxis(inputs[i], normalize_axis("vmap", *axis, inputs[i].ndim()), 0));
    check(is_same_size(sources[0].size(0), sources.back().size(0)), "vmap: the mapped axes have sizes {} and {}",
          sources[0].size(0).hint(), sources.back().size(0).hint());
  }
  check(!mapped.empty(), "vmap: no tensor among the arguments is mapped");
  const Dim batch = sources[0].size(0);
  const Dataflow flow = trace_sample(function, inputs, mapped, sources);
  const std::vector<bool> is_batched = batched_values(flow, mapped.size());

  const auto call = [&](const Node& node, const Op& op, const Tensors& given) -> Tensors {
    std::vector<bool> flags;
    for (const ValueId id : node.inputs) flags.push_back(is_batched[id]);
    if (op.traits().reads_only_sizes && flags[0]) {
      const int64_t axis = *std::get<int64_t*>(op.read_attributes()[0].member);
      return {given[0].size(axis < 0 ? axis : axis + 1).to_tensor()};
    }
    return is_batched[node.outputs[0]] ? call_batched({op, given, flags, batch}) : invoke_with_residuals(op, given);
  };
  Tensors results = replay(flow, sources, {.call = call});
  size_t next = flow.outputs.size();
  for (const CellValue& write : flow.writes) write.cell->write(write.value == no_value ? Tensor() : results[next++]);
  results.resize(flow.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor result = is_batched[flow.outputs[i].value] ? results[i] : for_each_sample(results[i], batch);
    results[i] = moveaxis(result, 0, normalize_axis("vmap", out_axis, result.ndim()));
  }
  return results;
}

}  // namespace detail
}  // namespace brim
