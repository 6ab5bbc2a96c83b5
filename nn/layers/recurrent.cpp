#include "brim/nn/layers/recurrent.h"

#include <cmath>

#include "brim/graph/control.h"
#include "brim/nn/init.h"
#include "brim/nn/layers/dropout.h"
#include "brim/nn/layers/linear.h"
#include "brim/nn/support/layer_support.h"
#include "brim/ops/arrange.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/index.h"
#include "brim/ops/indexing.h"

namespace brim {
namespace detail {

/// One direction of one layer.
class Recurrence::Direction {
 public:
  Direction(const Recurrence& owner, const std::string& suffix)
      : kind_(owner.kind_),
        size_(owner.hidden_size_),
        input_weight_(owner.find_parameter("weight_ih" + suffix)),
        state_weight_(owner.find_parameter("weight_hh" + suffix)),
        input_bias_(owner.find_parameter("bias_ih" + suffix)),
        state_bias_(owner.find_parameter("bias_hh" + suffix)),
        projection_(owner.find_parameter("weight_hr" + suffix)) {}

  /// What the gates get from the input: for a whole sequence, in one product.
  Tensor from_input(const Tensor& x) const {
    // A GRU scales a part of the state's bias, and the others can add it here, once.
    const bool adds_both = kind_ != Kind::gru && state_bias_.defined();
    return nn::linear(x, input_weight_, adds_both ? input_bias_ + state_bias_ : input_bias_);
  }

  Tensors step(const Tensors& states, const Tensor& from_input) const {
    const Tensor& h = states[0];
    // Under autocast the products are in a half type, and the states stay in their own.
    const Tensor from_state = nn::linear(h, state_weight_, kind_ == Kind::gru ? state_bias_ : Tensor());
    const auto gate = [&](const Tensor& all, int64_t i) {
      return slice(all, -1, i * size_, (i + 1) * size_).astype(h.dtype());
    };
    // Added gate by gate, so that the sums are fused with all that follows.
    const auto both = [&](int64_t i) { return gate(from_input, i) + gate(from_state, i); };
    if (kind_ == Kind::gru) {
      const Tensor reset = sigmoid(both(0));
      const Tensor update = sigmoid(both(1));
      const Tensor candidate = tanh(gate(from_input, 2) + reset * gate(from_state, 2));
      return {candidate + update * (h - candidate)};
    }
    if (kind_ != Kind::lstm) return {kind_ == Kind::tanh ? tanh(both(0)) : relu(both(0))};
    const Tensor c = sigmoid(both(1)) * states[1] + sigmoid(both(0)) * tanh(both(2));
    const Tensor output = sigmoid(both(3)) * tanh(c);
    return {projection_.defined() ? nn::linear(output, projection_).astype(h.dtype()) : output, c};
  }

  /// The last states, and the outputs. Past its length a sample keeps its states, and gives zeros.
  std::pair<Tensors, Tensor> run(const Tensors& first, const Tensor& x, const Tensor& is_within, bool reverse) const {
    const auto masked_step = [&](const Tensors& states, const std::pair<Tensor, Tensor>& row) {
      Tensors next = step(states, row.first);
      if (!row.second.defined()) return std::pair(next, next[0]);
      const Tensor output = where(row.second, next[0], 0);
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(row.second, next[i], states[i]);
      return std::pair(next, output);
    };
    return scan(masked_step, first, std::pair(from_input(x), is_within), reverse);
  }

 private:
  Kind kind_;
  int64_t size_;
  Tensor input_weight_, state_weight_, input_bias_, state_bias_, projection_;
};

Recurrence::Recurrence(Kind kind, bool is_cell, int64_t input_size, int64_t hidden_size, const nn::LSTMOptions& options)
    : kind_(kind), is_cell_(is_cell), input_size_(input_size), hidden_size_(hidden_size), options_(options) {
  const std::string name =
      std::array{"RNN", "RNN", "GRU", "LSTM"}[static_cast<int>(kind)] + std::string(is_cell ? "Cell" : "");
  check(input_size > 0 && hidden_size > 0 && options.num_layers > 0,
        "{}: input_size, hidden_size and num_layers must be at least 1, but are {}, {} and {}", name, input_size,
        hidden_size, options.num_layers);
  check(options.proj_size >= 0 && options.proj_size < hidden_size,
        "{}: proj_size must be from 0 to below hidden_size, but is {}", name, options.proj_size);
  check(options.dropout >= 0 && options.dropout <= 1, "{}: dropout must be between 0 and 1, but is {}", name,
        options.dropout);
  const int64_t gates = multiply_sizes(name, hidden_size, kind == Kind::lstm ? 4 : kind == Kind::gru ? 3 : 1);
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int64_t direction = 0; direction < directions(); ++direction) {
      const auto add = [&](const char* stem, const Shape& shape) {
        nn::init::uniform_(add_parameter(stem + suffix(layer, direction), zeros(shape)), -bound, bound);
      };
      add("weight_ih", {gates, layer == 0 ? input_size : output_size() * directions()});
      add("weight_hh", {gates, output_size()});
      if (options.bias) add("bias_ih", {gates});
      if (options.bias) add("bias_hh", {gates});
      if (options.proj_size > 0) add("weight_hr", {options.proj_size, hidden_size});
    }
  }
}

std::string Recurrence::suffix(int64_t layer, int64_t direction) const {
  return is_cell_ ? "" : text("_l{}{}", layer, direction == 0 ? "" : "_reverse");
}

/// Each with a batch axis. `x` has one too, before its last.
Tensors Recurrence::first_states(Tensors given, const Tensor& x, bool is_batched) const {
  const size_t count = kind_ == Kind::lstm ? 2 : 1;
  check(given.empty() || given.size() == count, "{}: takes {} with its input, or no state", type_name(),
        count == 2 ? "h and c" : "h");
  given.resize(count);
  for (size_t i = 0; i < count; ++i) {
    Shape shape{x.size(-2), i == 0 ? output_size() : hidden_size_};
    if (!is_cell_) shape.insert_at(0, options_.num_layers * directions());
    if (!given[i].defined()) {
      given[i] = zeros(shape, find_parameter("weight_hh" + suffix(0, 0)).dtype(), x.device());
      continue;
    }
    if (!is_batched) shape.erase_at(shape.size() - 2);
    require_shape(type_name(), i == 0 ? "h" : "c", given[i], shape.hints());
    if (!is_batched) given[i] = expand_dims(given[i], -2);
  }
  return given;
}

Tensors Recurrence::run_layers(Tensor x, const Tensors& states, const Tensor& lengths) const {
  Tensor is_within;
  if (lengths.defined()) {
    require_shape(type_name(), "lengths", lengths, {size_hints(x)[1]});
    // The lookup refuses a length past the input's.
    const Tensor limits =
        take_labels(arange(x.size(0) + 1, int64, x.device()), lengths.to(x.device()), 0, CalledFrom::lengths);
    is_within = expand_dims(expand_dims(arange(x.size(0), int64, x.device()), 1) < limits, 2);
    x = where(is_within, x, 0);  // a NaN in the padding would reach the weights' gradients
  }
  std::vector<Tensors> last(states.size());
  for (int64_t layer = 0; layer < options_.num_layers; ++layer) {
    if (layer > 0) x = nn::dropout(x, options_.dropout, options_.dropout > 0 && training());
    Tensors outputs;
    for (int64_t direction = 0; direction < directions(); ++direction) {
      Tensors first;
      for (const Tensor& state : states) first.push_back(index(state, {layer * directions() + direction}));
      const auto [final, output] = Direction(*this, suffix(layer, direction)).run(first, x, is_within, direction == 1);
      for (size_t i = 0; i < last.size(); ++i) last[i].push_back(final[i]);
      outputs.push_back(output);
    }
    x = outputs.size() == 1 ? outputs[0] : concatenate(outputs, 2);
  }
  Tensors results{x};
  for (const Tensors& of_layers : last) results.push_back(stack(of_layers, 0));
  return results;
}

Tensors Recurrence::forward_many(const Tensors& inputs) const {
  check(!inputs.empty(), "{}: takes an input", type_name());
  const bool has_lengths = !is_cell_ && inputs.size() > 1 && is_integer(inputs.back().dtype());
  Tensor x = inputs[0];
  const int rank = is_cell_ ? 2 : 3;
  check(x.ndim() == rank || x.ndim() == rank - 1,
        "{}: the input needs {} axes, or {} with no batch axis, but has shape {}", type_name(), rank, rank - 1,
        size_hints(x));
  require_size(type_name(), x, x.ndim() - 1, input_size_, "features on the last axis");
  const bool is_batched = x.ndim() == rank;
  const bool is_swapped = is_batched && options_.batch_first;
  x = !is_batched ? expand_dims(x, -2) : is_swapped ? swapaxes(x, 0, 1) : x;
  const Tensors states = first_states({inputs.begin() + 1, inputs.end() - (has_lengths ? 1 : 0)}, x, is_batched);

  Tensors results;
  if (is_cell_) {
    const Direction cell(*this, "");
    results = cell.step(states, cell.from_input(x));
  } else {
    results = run_layers(x, states, has_lengths ? flatten(inputs.back()) : Tensor());
  }
  if (is_swapped) results[0] = swapaxes(results[0], 0, 1);
  for (Tensor& result : results) result = is_batched ? result : squeeze(result, -2);
  return results;
}

std::string Recurrence::extra_repr() const {
  return arguments_text(input_size_, hidden_size_, options_) + (kind_ == Kind::relu ? ", nonlinearity=relu" : "");
}

}  // namespace detail

namespace nn {
namespace {

using Kind = detail::Recurrence::Kind;

Kind kind_of(RNNNonlinearity nonlinearity) { return nonlinearity == RNNNonlinearity::tanh ? Kind::tanh : Kind::relu; }

template <class Options>
LSTMOptions common_options(const Options& given) {
  return {given.num_layers, given.bias, given.batch_first, given.dropout, given.bidirectional};
}

template <class Layer, class Options>
void publish_recurrence(const char* name, const char* base, const char* doc) {
  detail::publish_layer<Layer, int64_t, int64_t, Options>(name, "input_size, hidden_size", doc).base = base;
}

BRIM_AT_STARTUP {
  detail::publish_spellings("nonlinearity", {{"tanh", RNNNonlinearity::tanh}, {"relu", RNNNonlinearity::relu}});
  publish_recurrence<RNN, RNNOptions>("RNN", "RecurrentLayer", "Layers of h = tanh(W x + U h + b) along a sequence.");
  publish_recurrence<GRU, GRUOptions>("GRU", "RecurrentLayer", "Layers of gated recurrent units along a sequence.");
  publish_recurrence<LSTM, LSTMOptions>("LSTM", "RecurrentLayer", "Layers of long short-term memory along a sequence.");
  publish_recurrence<RNNCell, RNNCellOptions>("RNNCell", "RecurrentCell", "One step of an `RNN`.");
  publish_recurrence<GRUCell, GatedCellOptions>("GRUCell", "RecurrentCell", "One step of a `GRU`.");
  publish_recurrence<LSTMCell, GatedCellOptions>("LSTMCell", "RecurrentCell", "One step of an `LSTM`.");
}

}  // namespace

RNN::RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : Recurrence(kind_of(options.nonlinearity), false, input_size, hidden_size, common_options(options)) {}

GRU::GRU(int64_t input_size, int64_t hidden_size, const GRUOptions& options)
    : Recurrence(Kind::gru, false, input_size, hidden_size, common_options(options)) {}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const LSTMOptions& options)
    : Recurrence(Kind::lstm, false, input_size, hidden_size, options) {}

RNNCell::RNNCell(int64_t input_size, int64_t hidden_size, const RNNCellOptions& options)
    : Recurrence(kind_of(options.nonlinearity), true, input_size, hidden_size, {.bias = options.bias}) {}

GRUCell::GRUCell(int64_t input_size, int64_t hidden_size, const GatedCellOptions& options)
    : Recurrence(Kind::gru, true, input_size, hidden_size, {.bias = options.bias}) {}

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, const GatedCellOptions& options)
    : Recurrence(Kind::lstm, true, input_size, hidden_size, {.bias = options.bias}) {}

}  // namespace nn
}  // namespace brim
