#include "brim/graph/control/body.h"

#include "brim/framework/runtime/long_work.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/runtime/prologue.h"
#include "brim/graph/trace/recorder.h"
#include "brim/graph/trace/specialize.h"

namespace brim::detail {
namespace {

bool has_free_size(const Ints& sizes) { return std::ranges::count(sizes, any_size) > 0; }

bool needs_many_plans(const Dataflow& body, size_t size_count) {
  const std::vector<bool> decides = sources_that_decide_sizes(body);
  return takes_sizes_from_data(body) || std::count(decides.begin(), decides.end() - size_count, true) > 0;
}

void require_fitting_body(std::string_view op, const Subgraph& body, const Layouts& inputs, const Shape& sizes,
                          int64_t carries) {
  check(body != nullptr, "{}: it has no body; call the function of that name, and not `invoke`", op);
  check(body->inputs.size() == inputs.size() + sizes.size(), "{}: its body takes {} inputs, and would be given {}", op,
        body->inputs.size(), inputs.size() + sizes.size());
  check(carries >= 0 && carries <= std::min(std::ssize(inputs), std::ssize(body->outputs)),
        "{}: its body has too few inputs or outputs for {} carries", op, carries);
}

/// Nothing if an operator refuses its sizes.
template <class Work>
auto unless_refused(const Work& work) -> std::optional<decltype(work())> {
  try {
    return work();
  } catch (const GuardError&) {
    throw;
  } catch (const ValueError&) {
    return {};
  }
}

}  // namespace

Layouts layouts_from(Arrays inputs, int first) {
  Layouts layouts;
  for (int i = first; i < inputs.size(); ++i) layouts.push_back(inputs[i]);
  return layouts;
}

Layouts infer_body(std::string_view op, const Subgraph& body, const Layouts& inputs, const Shape& sizes,
                   int64_t carries) {
  require_fitting_body(op, body, inputs, sizes, carries);
  const auto recorder = std::make_shared<Recorder>(Recorder::Mode::by_hand);
  const TracerScope scope(recorder.get());
  const auto untaped = no_grad();
  Tensors sources;
  for (const Array& input : inputs) sources.push_back(recorder->add_varying_input(input));
  for (const Dim& size : sizes) sources.push_back(recorder->add_size_input(size.hint()));
  Layouts outputs;
  for (const Tensor& sink : replay(*body, sources, {.skips_unknown_guards = true})) outputs.push_back(array_of(sink));
  for (int64_t i = 0; i < carries; ++i) require_same_form(op, i, inputs[i], outputs[i]);
  return outputs;
}

std::optional<Layouts> infer_guarded_body(std::string_view op, const Subgraph& body, const Layouts& inputs,
                                          const Shape& sizes, int64_t carries) {
  require_fitting_body(op, body, inputs, sizes, carries);
  std::optional<Layouts> outputs = unless_refused([&] { return infer_body(op, body, inputs, sizes); });
  for (int64_t i = 0; outputs && i < carries; ++i) require_same_form(op, i, inputs[i], (*outputs)[i]);
  return outputs;
}

std::optional<Dataflow> specialize_body(const Dataflow& body, const Layouts& inputs, const Shape& sizes) {
  if (needs_many_plans(body, sizes.size()) || detects_anomalies()) return {};
  Tensors sources;
  for (Array layout : inputs) {
    layout.data = nullptr;
    sources.push_back(share(std::move(layout), nullptr));
  }
  for (const Dim& size : sizes) sources.push_back(scalar_tensor(size.hint(), int64));
  return unless_refused([&] { return specialize(body, sources, std::vector<bool>(sources.size())).forward; });
}

void require_same_form(std::string_view op, size_t index, const Array& before, const Array& after) {
  check<TypeError>(before.dtype == after.dtype,
                   "{}: tensor {} of the carry goes into a step as {} and comes out as {}; start with that dtype", op,
                   index, before.dtype, after.dtype);
  check(sizes_agree(before.sizes, after.sizes),
        "{}: tensor {} of the carry goes into a step with shape {} and comes out with {}; for one that grows, start "
        "with its full size, and assign to its rows",
        op, index, before.sizes, after.sizes);
}

void require_fixed_sizes(std::string_view op, Arrays inputs, const Shape& sizes, const Outputs& outputs) {
  if (has_free_size(sizes.hints()) || std::ranges::any_of(inputs, has_free_size, &Array::sizes)) return;
  check(std::ranges::none_of(outputs, has_free_size, &Array::sizes),
        "{}: the shape of a result depends on data within the body; pad it to a size that does not", op);
}

void require_flag(std::string_view op, const Array& flag) {
  check<TypeError>(flag.dtype == bool_ && flag.rank() == 0, "{}: its condition must be bool (), and is {}", op, flag);
}

bool is_true(const Tensor& flag) {
  return array_of(flag).device.is_cpu() ? *array_of(flag).as<bool>() : flag.item<bool>();
}

void store_result(std::string_view op, const Tensor& result, const Array& output) {
  const Array& found = array_of(result);
  check(found.sizes == output.sizes && found.dtype == output.dtype, "{}: a result is {}, where another is {}", op,
        found, output);
  copy_array(found, output);
}

BodyPlan::BodyPlan(std::string_view op, const Dataflow& body, Layouts inputs, const HoldsBodies& holder, size_t carries,
                   size_t first_capture)
    : op_(op), layouts_(std::move(inputs)), carries_(carries) {
  for (const Dim& size : holder.sizes) sizes_.push_back(scalar_tensor(size.hint(), int64));
  for (size_t i = 0; i < carries; ++i) layouts_[i] = dense_like(op, layouts_[i], layouts_[i].dtype, layouts_[i].sizes);
  std::optional<Dataflow> flow = specialize_body(body, layouts_, holder.sizes);
  if (!flow) {
    runner_.emplace(body, holder.exact);
    return;
  }
  remove_dead_code(*flow);
  const auto is_on_device = [&](ValueId id) { return !flow->values[id].device.is_cpu(); };
  const auto is_launch = [&](const Node& node) {
    return !node.op->traits().holds_graphs && is_on_device(node.outputs[0]);
  };
  needs_no_host_ = std::ranges::all_of(flow->nodes, is_launch) &&
                   std::ranges::all_of(flow->outputs, is_on_device, &NamedValue::value) &&
                   std::ranges::none_of(layouts_, &Device::is_cpu, &Array::device);
  Draft draft{.flow = std::move(*flow), .exact = holder.exact, .updates_carries = true};
  for (size_t i = 0; i < draft.flow.inputs.size(); ++i) draft.invariant_inputs.push_back(i >= first_capture);
  for (size_t i = 0; i < carries; ++i) draft.updates.push_back({i, i});
  ProloguePool pool;
  plan_.emplace(std::move(draft), &pool);
}

Tensor BodyPlan::as_carry(size_t index, Tensor value) const {
  const Array& found = array_of(value);
  const Array& wanted = layouts_[index];
  if (found.sizes != wanted.sizes) require_same_form(op_, index, wanted, found);
  if (found.device == wanted.device && found.strides == wanted.strides) return value;
  Tensor copy = allocate(wanted);
  copy_array(found, array_of(copy));
  return copy;
}

BodyPlan::Loop::Loop(const BodyPlan& plan, const Layouts& arrays) : plan_(plan) {
  for (const Array& array : arrays) inputs.push_back(share(array, nullptr));
  for (size_t i = 0; i < plan.carries_; ++i) inputs[i] = plan.as_carry(i, std::move(inputs[i]));
  inputs.insert(inputs.end(), plan.sizes_.begin(), plan.sizes_.end());
}

void BodyPlan::Loop::repeat_in_one_frame() {
  if (!plan_.plan_ || !Repetition::serves(*plan_.plan_, plan_.carries_)) return;
  for (const Tensor& invariant : plan_.plan_->invariants_for(inputs)) inputs.push_back(invariant);
  repetition_.emplace(*plan_.plan_, inputs, plan_.carries_);
}

void BodyPlan::Loop::move_input(size_t index, std::byte* data) {
  if (repetition_) return repetition_->point_input(index, data);
  Array moved = array_of(inputs[index]);
  moved.data = data;
  inputs[index] = share(std::move(moved), nullptr);
}

void BodyPlan::Loop::step_into(std::span<const Array> places) {
  if (repetition_) {
    check_interrupt();
    return repetition_->run(places);
  }
  const Tensors results = step();
  for (size_t i = 0; i < results.size(); ++i) store_result(plan_.op_, results[i], places[i]);
}

Tensors BodyPlan::Loop::step() {
  check_interrupt();
  Tensors outputs;
  if (plan_.plan_) {
    if (!invariants_) invariants_ = plan_.plan_->invariants_for(inputs);
    outputs = plan_.plan_->run_with(inputs, *invariants_);
  } else if (plan_.runner_) {
    outputs = plan_.runner_->apply(inputs);
  }
  for (size_t i = 0; i < plan_.carries_; ++i) inputs[i] = plan_.as_carry(i, std::move(outputs[i]));
  outputs.erase(outputs.begin(), outputs.begin() + plan_.carries_);
  return outputs;
}

}  // namespace brim::detail
