// Recurrent layers with their usual activations.

#include "brim/graph/control.h"
#include "brim/nn/layers/linear.h"
#include "brim/onnx/operators/support.h"

namespace brim::detail::onnx {
namespace {

using Squash = Tensor (*)(const Tensor&);

/// What one direction has of its own.
struct Direction {
  /// Of the state.
  Tensor weight, bias, peepholes;
  std::vector<Squash> activations;

  Tensor recur(const Tensor& hidden) const { return nn::linear(hidden, weight, bias); }
};

/// From the projected input of a step and the states, to the new states. The first state is the output.
using Cell = Tensors (*)(const Call&, const Direction&, const Tensor& projected, const Tensors& states);

Tensors gates_of(const Tensor& x, int64_t count) {
  Tensors gates;
  for (int64_t i = 0; i < count; ++i)
    gates.push_back(slice(x, -1, x.size(-1) / count * i, x.size(-1) / count * (i + 1)));
  return gates;
}

Tensors plain_cell(const Call& /*c*/, const Direction& side, const Tensor& projected, const Tensors& states) {
  return {side.activations[0](projected + side.recur(states[0]))};
}

Tensors gru_cell(const Call& c, const Direction& side, const Tensor& projected, const Tensors& states) {
  const Tensors own = gates_of(projected, 3);
  const Tensors recurrent = gates_of(side.recur(states[0]), 3);
  const Tensor update = side.activations[0](own[0] + recurrent[0]);
  const Tensor reset = side.activations[0](own[1] + recurrent[1]);
  const auto last_rows = [&](const Tensor& x) { return x.defined() ? slice(x, 0, -states[0].size(1)) : x; };
  const Tensor carried = c.flag("linear_before_reset")
                             ? reset * recurrent[2]
                             : nn::linear(reset * states[0], last_rows(side.weight), last_rows(side.bias));
  return {(1 - update) * side.activations[1](own[2] + carried) + update * states[0]};
}

Tensors lstm_cell(const Call& c, const Direction& side, const Tensor& projected, const Tensors& states) {
  const Tensors sums = gates_of(projected + side.recur(states[0]), 4);  // input, output, forget, candidate
  const auto opened = [&](int i, const Tensor& memory) {
    return side.activations[0](side.peepholes.defined() ? sums[i] + gates_of(side.peepholes, 3)[i] * memory : sums[i]);
  };
  const Tensor admitted = opened(0, states[1]);
  const Tensor kept = c.flag("input_forget") ? 1 - admitted : opened(2, states[1]);
  const Tensor memory = kept * states[1] + admitted * side.activations[1](sums[3]);
  return {opened(1, memory) * side.activations[2](memory), memory};
}

std::vector<Squash> activations_of(const Call& c, std::vector<Squash> usual, size_t side) {
  if (!c.has("activations")) return usual;
  const std::vector<std::string>& names = c.attribute("activations", Attribute::words).strings;
  check(names.size() >= (side + 1) * usual.size(), "it needs {} activations for each direction", usual.size());
  for (size_t i = 0; i < usual.size(); ++i) {
    const std::string& name = names[side * usual.size() + i];
    check<UnsupportedError>(is_among(name, "Relu relu Sigmoid sigmoid Tanh tanh"),
                            "Brim lacks the activation {} in a recurrent layer", name);
    usual[i] = name.ends_with("elu") ? relu : name.ends_with("anh") ? Squash(tanh) : sigmoid;
  }
  return usual;
}

Tensors recurrent_layer(const Call& c, Cell cell, size_t state_count, const std::vector<Squash>& usual) {
  const std::string direction = c.choice("direction", "forward reverse bidirectional");
  const bool is_batch_first = c.flag("layout");
  require_rank(c[0], 3, 3);
  const Tensor x = is_batch_first ? swapaxes(c[0], 0, 1) : c[0];
  std::vector<Tensors> sides(state_count + 1);
  for (int i = 0; i < (direction == "bidirectional" ? 2 : 1); ++i) {
    const Tensors biases = c.has(3) ? gates_of(at(c[3], 0, i), 2) : Tensors(2);
    const Direction side{at(c[2], 0, i), biases[1], c.has(7) ? at(c[7], 0, i) : Tensor(), activations_of(c, usual, i)};
    Tensors first;
    for (size_t k = 5; k < 5 + state_count; ++k)
      first.push_back(c.has(k) ? at(c[k], is_batch_first ? 1 : 0, i)
                               : zeros({x.size(1), c[2].size(2)}, x.dtype(), x.device()));
    Tensors rows{nn::linear(x, at(c[1], 0, i), biases[0])};
    if (c.has(4)) rows.push_back(expand_dims(expand_dims(arange(x.size(0), int64, c.device()), 1) < c[4], -1));
    const auto step = [&](const Tensors& given) {
      Tensors next = cell(c, side, given[state_count], given);
      next.push_back(c.has(4) ? where(given.back(), next[0], 0) : next[0]);
      for (size_t k = 0; k < state_count && c.has(4); ++k) next[k] = where(given.back(), next[k], given[k]);
      return next;
    };
    const Tensors found = scan_flat(step, first, rows, i == 1 || direction == "reverse");
    for (size_t k = 0; k <= state_count; ++k) sides[(k + 1) % (state_count + 1)].push_back(found[k]);
  }
  Tensors results;
  for (const Tensors& parts : sides)
    results.push_back(is_batch_first ? moveaxis(stack(parts, -3), -2, 0) : stack(parts, -3));
  return results;
}

}  // namespace

BRIM_AT_STARTUP {
  imports("RNN", "tttTTS", "activations direction hidden_size layout output_sequence",
          [](const Call& c) { return recurrent_layer(c, plain_cell, 1, {tanh}); });
  imports("GRU", "tttTTS", "activations direction hidden_size layout output_sequence linear_before_reset",
          [](const Call& c) { return recurrent_layer(c, gru_cell, 1, {sigmoid, tanh}); });
  imports("LSTM", "tttTTSST", "activations direction hidden_size layout output_sequence input_forget",
          [](const Call& c) { return recurrent_layer(c, lstm_cell, 2, {sigmoid, tanh, tanh}); });
}

}  // namespace brim::detail::onnx
