#include "brim/graph/trace/recorder.h"

#include "brim/autograd/tape.h"
#include "brim/framework/invoke.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/ops/shape/sizes.h"

namespace brim::detail {
namespace {

bool is_small(const Array& array) {
  const int64_t count = element_count("trace", array.sizes);
  return count != any_size && count <= largest_size_tensor;
}

/// Scalars are told apart by their content, and anything larger by its memory.
std::string constant_key(const Array& array) {
  if (array.rank() > 0 || !array.device.is_cpu()) {
    return text("{} {} {}", array, array.strides, static_cast<const void*>(array.data));
  }
  return to_string(array.dtype) + ":" + std::string(array.as<const char>(), item_size(array.dtype));
}

/// What a trace sees of a cell's value.
bool look_alike(const Tensor& value, const std::optional<Array>& seen, bool required_grad) {
  if (!value.defined() || !seen) return value.defined() == seen.has_value();
  const Array& array = array_of(value);
  return array.dtype == seen->dtype && array.device == seen->device && array.sizes == seen->sizes &&
         (value.impl().history != nullptr) == required_grad;
}

/// While a graph is specialised, the only code of the user's that runs is a custom gradient.
void require_general(Recorder::Mode mode) {
  check(mode != Recorder::Mode::specific,
        "the gradient of a custom function in a graph cannot use a Parameter or a Buffer, or draw random numbers; "
        "pass the tensor to the function as an input");
}

}  // namespace

ValueId Recorder::add_value(Array layout, ValueFacts facts) {
  layout.data = nullptr;
  flow_.values.push_back(std::move(layout));
  facts_.push_back(std::move(facts));
  return static_cast<ValueId>(facts_.size() - 1);
}

ValueId Recorder::add_source(Array layout, const Tensor& example) {
  const bool is_data = is_inexact(layout.dtype) || !is_small(layout);
  return add_value(std::move(layout), {.known = is_data ? Tensor() : example, .is_data = is_data});
}

Tensor Recorder::symbol(ValueId id) {
  auto impl = std::make_shared<TensorImpl>();
  impl->array = flow_.values[id];
  impl->tracer = shared_from_this();
  impl->graph_value = id;
  return Tensor(std::move(impl));
}

Tensor Recorder::add_input(std::string name, Array layout, const Tensor& example) {
  flow_.inputs.push_back({std::move(name), add_source(std::move(layout), example)});
  return symbol(flow_.inputs.back().value);
}

Tensor Recorder::add_varying_input(Array layout) {
  const Tensor input = add_input("input", std::move(layout));
  facts_.back().is_data = true;
  return input;
}

Tensor Recorder::add_size_input(int64_t hint) {
  return add_input("size", {.dtype = int64}, hint == any_size ? Tensor() : scalar_tensor(hint, int64));
}

ValueId Recorder::capture(const Tensor& tensor) {
  auto* outside = dynamic_cast<Recorder*>(outer());
  const ValueId id = outside != nullptr ? outside->id_of(tensor) : no_value;
  // One value may have several places on the tape, and each gets its own gradient.
  const TensorImpl& impl = tensor.impl();
  const std::string key = text("%{} {} {}", id, static_cast<const void*>(impl.history.get()), impl.history_output);
  const auto [entry, is_new] = constants_.try_emplace(key);
  if (is_new) {
    const bool is_size =
        outside != nullptr && impl.array.dtype == int64 && impl.array.rank() == 0 && !outside->facts_[id].is_data;
    entry->second = add_value(impl.array, {.known = is_size ? outside->evaluate(id) : Tensor(), .is_data = !is_size});
    captures_.push_back({Tensor(tensor.impl_pointer()), entry->second});
  }
  return entry->second;
}

ValueId Recorder::id_of(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  if (impl.tracer) {
    if (impl.tracer.get() != this && outer() != nullptr && !closed_) return capture(tensor);
    check(impl.tracer.get() == this && !closed_,
          "this tensor belongs to another graph, or to a trace that has ended, and has no data; "
          "return it from the hybridized function, the step or the branch, or assign it to a Buffer");
    return impl.graph_value;
  }
  if (impl.history && is_grad_enabled() && (captures_histories_ || outer() != nullptr)) return capture(tensor);
  // A replay has no outside: there a constant gets its history from an operator that expanded to it.
  check(!impl.history || !is_grad_enabled() || mode_ == Mode::specific,
        "a graph cannot capture a tensor that was computed from parameters outside it, because their gradients would "
        "be lost; pass it as an argument, compute it inside, or detach it");
  tensor.note_use();
  const auto [entry, is_new] = constants_.try_emplace(constant_key(impl.array));
  if (is_new) {
    const Tensor constant = share(impl.array, impl.storage);
    entry->second = add_value(impl.array, {.known = constant});
    flow_.constants.push_back({constant, entry->second});
  }
  return entry->second;
}

std::optional<Tensors> Recorder::simplify(const Op& op, std::span<const Tensor> inputs, const Outputs& layouts) {
  if (std::none_of(inputs.begin(), inputs.end(), is_symbolic) &&
      std::all_of(layouts.begin(), layouts.end(), is_small)) {
    return execute(op, inputs);
  }
  const TracerScope scope(this);
  return expand_untaped(op, inputs);
}

Tensors Recorder::apply(const Op& op, std::span<const Tensor> inputs) {
  const Outputs layouts = infer_checked(op, arrays_of(inputs));
  if (mode_ == Mode::specific) {
    if (std::optional<Tensors> simpler = simplify(op, inputs, layouts)) return std::move(*simpler);
  }

  const std::shared_ptr<Op> copy = op.clone();
  Node node{.op = copy, .no_grad = !is_grad_enabled(), .origin = current_origin()};
  for (const Tensor& input : inputs) node.inputs.push_back(id_of(input));
  int position = 0;
  for (Dim* dim : dims_of(copy->attributes())) {
    if (dim->is_symbolic()) node.dims.push_back({position, id_of(dim->to_tensor())});
    *dim = dim->hint();
    ++position;
  }
  const Traits traits = op.traits();
  const bool reads_data =
      traits.holds_graphs || std::ranges::any_of(node.inputs, [&](ValueId id) { return facts_[id].is_data; });
  Tensors outputs;
  for (const Array& layout : layouts) {
    const bool is_data = !traits.reads_only_sizes && !traits.gives_size_from_data && (reads_data || !is_small(layout));
    node.outputs.push_back(add_value(layout, {.node = static_cast<int>(flow_.nodes.size()), .is_data = is_data}));
    outputs.push_back(symbol(node.outputs.back()));
  }
  if (traits.reads_only_sizes) {
    const Tensor size = execute(op, inputs)[0];
    if (size.item<int64_t>() != any_size) facts_[node.outputs[0]].known = size;
  }
  flow_.nodes.push_back(std::move(node));
  return outputs;
}

Tensor Recorder::read_initial(const std::shared_ptr<Cell>& cell) {
  CellState& state = cells_[cell.get()];
  if (!std::exchange(state.was_read, true)) {
    const TracerScope outside(outer());
    const Tensor value = cell->read();
    std::optional<Array> seen;
    if (value.defined()) {
      seen = array_of(value);
      // In a loop it may change from step to step.
      state.initial = outer() != nullptr ? add_value(*seen, {.is_data = true}) : add_source(*seen, value);
      flow_.reads.push_back({cell, state.initial});
    } else {
      flow_.empty_reads.push_back(cell);
    }
    if (outer() == nullptr) {
      assumptions().add_for_cell([cell, seen, required_grad = cell->leaf() != nullptr] {
        return look_alike(cell->load(), seen, required_grad);
      });
    }
  }
  return state.initial == no_value ? Tensor() : with_history(symbol(state.initial), cell->leaf());
}

Tensor Recorder::read(const std::shared_ptr<Cell>& cell) {
  require_general(mode_);
  CellState& state = cells_[cell.get()];
  if (state.write < 0) return read_initial(cell);
  const ValueId id = flow_.writes[state.write].value;
  if (id == no_value) return {};
  if (!cell->leaf()) return symbol(id);
  // The gradient of the new value goes to the cell, as it does eagerly, and not into the update that made the value.
  // The node says so to the tape that a call goes on, and the history says so to this trace's own.
  if (state.trained == no_value) {
    const GradMode taped(true);
    state.trained = id_of(with_gradient_of(symbol(id), read_initial(cell)));
  }
  return with_history(symbol(state.trained), cell->leaf());
}

void Recorder::write(const std::shared_ptr<Cell>& cell, const Tensor& value) {
  require_general(mode_);
  // The value was converted for the cell as it is now.
  if (value.defined() && cells_[cell.get()].write < 0) read_initial(cell);
  const ValueId id = value.defined() ? id_of(value.impl().history ? value.detach() : value) : no_value;
  CellState& state = cells_[cell.get()];
  if (state.write < 0) {
    state.write = static_cast<int>(flow_.writes.size());
    flow_.writes.push_back({cell, id, !state.was_read});
  }
  flow_.writes[state.write].value = id;
  state.trained = no_value;
}

void Recorder::intercept(const Tensor& value, std::shared_ptr<const Op> op) {
  const ValueId id = id_of(value);
  const int producer = facts_[id].node;
  check(producer >= 0,
        "register_hook: a graph cannot add a hook to its argument; do it outside the hybridized call, or on a tensor "
        "that is computed from the argument");
  // The producer gets a new value, and the new node takes over the old one.
  const ValueId before = add_value(flow_.values[id], facts_[id]);
  std::ranges::replace(flow_.nodes[producer].outputs, id, before);
  flow_.nodes.insert(
      flow_.nodes.begin() + producer + 1,
      Node{.op = std::move(op), .inputs = {before, before}, .outputs = {id}, .origin = current_origin()});
  for (ValueFacts& facts : facts_) facts.node += facts.node > producer ? 1 : 0;
  facts_[id].node = producer + 1;
}

Dim Recorder::size(const Tensor& tensor, int axis) {
  const int64_t hint = array_of(tensor).sizes[axis];
  if (mode_ == Mode::specific || (mode_ == Mode::by_hand && hint != any_size)) return hint;
  const ValueId id = id_of(tensor);
  facts_[id].sizes.resize(tensor.ndim(), no_value);
  if (facts_[id].sizes[axis] == no_value) {
    const TracerScope scope(this);  // and not a body that uses this graph's tensor
    const ValueId measured = id_of(size_tensor(symbol(id), axis));
    facts_[id].sizes[axis] = measured;
  }
  return Dim::from_symbol(symbol(facts_[id].sizes[axis]), hint);
}

Tensor Recorder::evaluate(ValueId id) {
  std::vector<ValueId> wanted{id};
  while (!wanted.empty()) {
    const ValueId next = wanted.back();
    if (facts_[next].known.defined()) {
      wanted.pop_back();
      continue;
    }
    if (facts_[next].node < 0 || !is_small(flow_.values[next])) return {};
    const Node& node = flow_.nodes[facts_[next].node];
    const auto is_unknown = [](const Dim* dim) { return dim->hint() == any_size; };
    if (node.op->traits().reads_only_sizes || node.op->traits().gives_size_from_data ||
        std::ranges::any_of(dims_of(node.op->read_attributes()), is_unknown)) {
      return {};
    }
    Tensors inputs;
    for (const ValueId input : node.inputs) {
      inputs.push_back(facts_[input].known);
      if (!inputs.back().defined()) wanted.push_back(input);
    }
    if (wanted.back() != next) continue;
    const Tensors outputs = execute(*node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) facts_[node.outputs[i]].known = outputs[i];
  }
  return facts_[id].known;
}

Dim Recorder::to_dim(const Tensor& scalar) {
  const ValueId id = id_of(scalar);
  if (mode_ != Mode::specific && facts_[id].is_data) {
    const TracerScope scope(this);
    return size_from_data(scalar);
  }
  const Tensor known = evaluate(id);
  check(known.defined() || mode_ != Mode::specific,
        "this graph takes a size from up to {} integers, as in its example, and was given other data",
        largest_size_tensor);
  const int64_t hint = known.defined() ? int64_t{Dim(known)} : any_size;
  return mode_ == Mode::specific ? Dim(hint) : Dim::from_symbol(scalar, hint);
}

void Recorder::guard(const Tensor& scalar, int64_t expected) {
  const ValueId id = id_of(scalar);
  if (!std::exchange(facts_[id].is_guarded, true)) flow_.guards.push_back({id, expected});
}

}  // namespace brim::detail
