// scan, while_loop and cond: plain loops when run eagerly, with the same checks as in a graph.

#include "brim/autograd/tape.h"
#include "brim/framework/runtime/long_work.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/graph/control.h"
#include "brim/graph/control/body.h"
#include "brim/graph/control/record.h"
#include "brim/graph/trace/trace.h"
#include "brim/ops/creation.h"
#include "brim/ops/index.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim::detail {
namespace {

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// For `TracerScope`: a graph that is built by hand is known by its values.
Tensor any_symbolic(const Tensors& tensors) {
  const auto found = std::ranges::find_if(tensors, is_symbolic);
  return found == tensors.end() ? Tensor() : *found;
}

/// Dense, with its axes in `order`. A node's results have one layout whatever its bodies do, and the order of a later
/// sum depends on that, so eager code takes the same.
Tensor in_order(const Tensor& x, const Ints& order) {
  if (is_symbolic(x) || is_dense(array_of(x), order)) return x;
  const Tensor copy = allocate(dense_array("copy", x.dtype(), x.device(), x.sizes(), order));
  copy_array(array_of(x), array_of(copy));
  const Edge edge = edge_of(x);
  return with_history(copy, edge.node, edge.output);
}

Tensor in_row_major(const Tensor& x) {
  return is_symbolic(x) ? reshape(flatten(x), x.shape()) : in_order(x, axis_range(0, x.ndim()));
}

Tensors without_gaps(Tensors carries) {
  for (Tensor& x : carries) x = in_order(x, memory_order(array_of(x)));
  return carries;
}

/// `step`, which also checks that the first `carries` come out as they went in.
TensorFunction keeping_forms(std::string_view op, const TensorFunction& step, size_t carries) {
  return [=, &step](const Tensors& inputs) {
    Tensors outputs = values_of(step(inputs));
    for (size_t i = 0; i < carries; ++i) {
      require_same_form(op, i, array_of(inputs[i]), array_of(outputs[i]));
      check(inputs[i].device() == outputs[i].device(),
            "{}: tensor {} of the carry goes into a step on {} and comes out on {}; start with it there", op, i,
            inputs[i].device(), outputs[i].device());
      if (current_tracer() == nullptr) outputs[i] = in_order(outputs[i], memory_order(array_of(inputs[i])));
    }
    return outputs;
  };
}

Tensor as_flag(std::string_view op, const Tensor& condition) {
  const Ints& sizes = array_of(condition).sizes;
  check(sizes_agree(element_count(op, sizes), 1),
        "{}: the condition must have one element, and has shape {}; use any or all", op, sizes);
  return (sizes.empty() ? condition.value() : reshape(condition, {})).astype(bool_);
}

/// With no step to run, only a trace can tell what the ys would be.
Tensors scan_of_nothing(const TensorFunction& step, Tensors carries, const Tensors& xs) {
  const auto untaped = no_grad();
  const auto whole = [&](const Tensors& given) { return scan_flat(step, carries, given, false); };
  const Dataflow flow = trace(whole, xs);
  for (size_t i = carries.size(); i < flow.outputs.size(); ++i) {
    const Array& y = flow.values[flow.outputs[i].value];
    carries.push_back(zeros(y.sizes, y.dtype, y.device));
  }
  return carries;
}

}  // namespace

Tensors scan_flat(const TensorFunction& step, const Tensors& carries, const Tensors& xs, bool reverse) {
  check(!xs.empty(), "scan: xs has no tensor; to take n steps, pass arange(n)");
  const TracerScope scope(any_symbolic(joined(carries, xs)));
  Tensors state = values_of(carries);
  const Tensors sequences = values_of(xs);
  const int64_t length = length_of(layouts_from(arrays_of(sequences)));
  const TensorFunction checked = keeping_forms("scan", step, state.size());
  if (current_tracer() != nullptr) return record_loop("scan", checked, state, sequences, reverse);

  if (length == 0) return scan_of_nothing(step, state, sequences);
  state = without_gaps(std::move(state));
  std::vector<Tensors> ys;
  for (int64_t done = 0; done < length; ++done) {
    check_interrupt();
    const int64_t position = reverse ? length - 1 - done : done;
    for (const Tensor& x : sequences) state.push_back(index(x, {position}));
    state = checked(state);
    ys.resize(state.size() - carries.size());
    for (size_t i = 0; i < ys.size(); ++i) {
      const Tensor& y = ys[i].emplace_back(state[carries.size() + i]);
      check(y.dtype() == ys[i][0].dtype() && y.sizes() == ys[i][0].sizes(),
            "scan: tensor {} of y is {} in one step and {} in another", i, array_of(ys[i][0]), array_of(y));
    }
    state.resize(carries.size());
  }
  for (Tensors& rows : ys) {
    if (reverse) std::ranges::reverse(rows);
    state.push_back(in_row_major(stack(rows, 0)));
  }
  return state;
}

Tensors while_loop_flat(const std::function<Tensor(const Tensors&)>& condition, const TensorFunction& body,
                        const Tensors& state) {
  constexpr std::string_view op = "while_loop";
  const TracerScope scope(any_symbolic(state));
  Tensors values = values_of(state);
  const TensorFunction checked = keeping_forms(op, body, state.size());
  if (current_tracer() == nullptr) {
    values = without_gaps(std::move(values));
    for (; as_flag(op, condition(values)).item<bool>(); check_interrupt()) values = checked(values);
    return values;
  }
  // The first condition stands before the loop, and each step ends with the next.
  const auto step = [&](const Tensors& inputs) {
    const Tensors next = checked({inputs.begin() + 1, inputs.end()});
    return joined({as_flag(op, condition(next))}, next);
  };
  const Tensors results = record_loop(op, step, joined({as_flag(op, condition(values))}, values), {}, false);
  return {results.begin() + 1, results.end()};
}

Tensors cond_flat(const Tensor& predicate, const std::function<Tensors()>& if_true,
                  const std::function<Tensors()>& if_false) {
  const TracerScope scope(predicate);
  if (is_constant(predicate)) {
    const bool holds = [&] {
      const TracerScope untraced(nullptr);
      return as_flag("cond", predicate).item<bool>();
    }();
    Tensors results = values_of(holds ? if_true() : if_false());
    for (Tensor& x : results) x = in_row_major(x);
    return results;
  }
  return record_cond(as_flag("cond", predicate), if_true, if_false);
}

}  // namespace brim::detail
