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

ValueId Recorder::add_value(Array layout, Origin origin) {
  layout.data = nullptr;
  flow_.values.push_back(std::move(layout));
  origins_.push_back(std::move(origin));
  return static_cast<ValueId>(origins_.size() - 1);
}

ValueId Recorder::add_source(Array layout, const Tensor& example) {
  const bool may_decide_sizes = example.defined() && !is_inexact(layout.dtype) && is_small(layout);
  return add_value(std::move(layout), {.known = may_decide_sizes ? example : Tensor()});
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

ValueId Recorder::id_of(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  if (impl.tracer) {
    check(impl.tracer.get() == this && !closed_,
          "this tensor belongs to another graph, or to a trace that has ended, and has no data; "
          "return it from the hybridized function, or assign it to a Buffer");
    return impl.graph_value;
  }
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
  Node node{.op = copy, .no_grad = !is_grad_enabled()};
  for (const Tensor& input : inputs) node.inputs.push_back(id_of(input));
  int position = 0;
  for (Dim* dim : dims_of(copy->attributes())) {
    if (dim->is_symbolic()) node.dims.push_back({position, id_of(dim->to_tensor())});
    *dim = dim->hint();
    ++position;
  }
  Tensors outputs;
  for (const Array& layout : layouts) {
    node.outputs.push_back(add_value(layout, {.node = static_cast<int>(flow_.nodes.size())}));
    outputs.push_back(symbol(node.outputs.back()));
  }
  if (op.traits().reads_only_sizes) {
    const Tensor size = execute(op, inputs)[0];
    if (size.item<int64_t>() != any_size) origins_[node.outputs[0]].known = size;
  }
  flow_.nodes.push_back(std::move(node));
  return outputs;
}

Tensor Recorder::read_initial(const std::shared_ptr<Cell>& cell) {
  CellState& state = cells_[cell.get()];
  if (!std::exchange(state.was_read, true)) {
    const Tensor value = cell->load();
    std::optional<Array> seen;
    if (value.defined()) {
      seen = array_of(value);
      state.initial = add_source(*seen, value);
      flow_.reads.push_back({cell, state.initial});
    } else {
      flow_.empty_reads.push_back(cell);
    }
    assumptions().add_for_cell([cell, seen, required_grad = cell->leaf() != nullptr] {
      return look_alike(cell->load(), seen, required_grad);
    });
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

Dim Recorder::size(const Tensor& tensor, int axis) {
  const int64_t hint = array_of(tensor).sizes[axis];
  if (mode_ == Mode::specific || (mode_ == Mode::by_hand && hint != any_size)) return hint;
  const ValueId id = id_of(tensor);
  origins_[id].sizes.resize(tensor.ndim(), no_value);
  if (origins_[id].sizes[axis] == no_value) {
    const ValueId measured = id_of(size_tensor(symbol(id), axis));
    origins_[id].sizes[axis] = measured;
  }
  return Dim::from_symbol(symbol(origins_[id].sizes[axis]), hint);
}

Tensor Recorder::evaluate(ValueId id) {
  std::vector<ValueId> wanted{id};
  while (!wanted.empty()) {
    const ValueId next = wanted.back();
    if (origins_[next].known.defined()) {
      wanted.pop_back();
      continue;
    }
    const Array& layout = flow_.values[next];
    const bool is_source = origins_[next].node < 0;
    check(!is_source || !is_inexact(layout.dtype),
          "a size or width in a graph cannot be computed from floating data; compute it outside, and pass it in as an "
          "integer tensor");
    if (mode_ == Mode::by_hand && (is_source || !is_small(layout))) return {};
    check(is_small(layout),
          "a size or width in a graph cannot be computed from the data of {}: the limit is {} elements", layout,
          largest_size_tensor);
    if (is_source) return {};

    const Node& node = flow_.nodes[origins_[next].node];
    if (node.op->traits().reads_only_sizes || (mode_ == Mode::by_hand && !node.dims.empty())) return {};
    Tensors inputs;
    for (const ValueId input : node.inputs) {
      inputs.push_back(origins_[input].known);
      if (!inputs.back().defined()) wanted.push_back(input);
    }
    if (wanted.back() != next) continue;
    const Tensors outputs = execute(*node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) origins_[node.outputs[i]].known = outputs[i];
  }
  return origins_[id].known;
}

Dim Recorder::to_dim(const Tensor& scalar) {
  const Tensor known = evaluate(id_of(scalar));
  const int64_t hint = known.defined() ? int64_t{Dim(known)} : any_size;
  return mode_ == Mode::specific ? Dim(hint) : Dim::from_symbol(scalar, hint);
}

void Recorder::guard(const Tensor& scalar, int64_t expected) {
  const ValueId id = id_of(scalar);
  if (!std::exchange(origins_[id].is_guarded, true)) flow_.guards.push_back({id, expected});
}

}  // namespace brim::detail
