#include "brim/framework/invoke.h"

#include "brim/framework/op.h"
#include "brim/framework/origin.h"
#include "brim/framework/runtime/long_work.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

/// A graph built by hand has no scope: its values carry their tracer with them.
Tracer* find_tracer(const Op& op, std::span<const Tensor> inputs) {
  if (!any_tracer_exists()) return nullptr;
  if (Tracer* tracer = current_tracer()) return tracer;
  for (const Tensor& input : inputs) {
    if (is_symbolic(input)) return input.impl().tracer.get();
  }
  for (const Dim* dim : dims_of(op.read_attributes())) {
    if (dim->is_symbolic()) return dim->to_tensor().impl().tracer.get();
  }
  return nullptr;
}

bool is_large(const Array& array) { return array.count() >= long_work_elements; }

/// What an operator computes on its way may well be infinite, so only its results count. A body's operators do too.
Tensors execute_watched(const Op& op, std::span<const Tensor> values) {
  if (op.traits().holds_graphs) return execute(op, values);
  struct Pause {
    ~Pause() { set_detects_anomalies(previous); }
    bool previous = set_detects_anomalies(false);
  };
  const Pause pause;
  Tensors outputs = execute(op, values);
  require_no_anomaly(op, values, outputs);
  return outputs;
}

Tensors dispatch(const Op& op, std::span<const Tensor> values, Tracer* tracer) {
  Tensors outputs = tracer != nullptr     ? tracer->apply(op, values)
                    : detects_anomalies() ? execute_watched(op, values)
                                          : execute(op, values);
  for (const Tensor& value : values) {
    if (History* history = value.impl().history.get()) {
      if (is_grad_enabled() && op.is_differentiable()) history->record(op, values, outputs);
      break;
    }
  }
  return outputs;
}

}  // namespace

Tensors invoke(const Op& op, std::span<const Tensor> inputs) {
  bool has_cell = false;
  for (const Tensor& input : inputs) {
    if (!input.defined()) fail("{}: input {} is an undefined tensor", op.name(), &input - inputs.data());
    has_cell = has_cell || input.impl().cell;
  }
  Tracer* tracer = find_tracer(op, inputs);
  if (!has_cell) return dispatch(op, inputs, tracer);

  const TracerScope scope(tracer);
  SmallVector<Tensor, 6> values;
  for (const Tensor& input : inputs) values.push_back(input.value());
  return dispatch(op, values, tracer);
}

std::optional<Tensors> expand_untaped(const Op& op, std::span<const Tensor> inputs) {
  const auto untaped = no_grad();
  std::optional<Tensors> outputs = op.expand(inputs);
  if (outputs) {
    for (Tensor& output : *outputs) output = with_history(std::move(output));
  }
  return outputs;
}

Tensors execute(const Op& op, std::span<const Tensor> inputs) {
  const Arrays::List input_arrays = arrays_of(inputs);
  Outputs layouts = infer_checked(op, input_arrays);
  const TracerScope untraced(nullptr);
  if (std::optional<Tensors> expansion = expand_untaped(op, inputs)) return std::move(*expansion);

  Tensors outputs;
  outputs.reserve(layouts.size());
  if (!inputs.empty()) {
    const TensorImpl& source = inputs[0].impl();
    if (const std::optional<int64_t> offset = op.view(source.array, layouts[0])) {
      layouts[0].data = source.array.data + *offset * item_size(source.array.dtype);
      outputs.push_back(share(std::move(layouts[0]), source.storage));
      return outputs;
    }
  }
  const bool is_long = is_large(layouts[0]) || std::any_of(input_arrays.begin(), input_arrays.end(),
                                                           [](const Array* input) { return is_large(*input); });
  for (Array& layout : layouts) outputs.push_back(allocate(std::move(layout)));
  const auto run = [&] { op.run(input_arrays, arrays_of(outputs)); };
  is_long ? run_long(run) : run();
  return outputs;
}

}  // namespace brim::detail
