#pragma once

#include "brim/nn/module.h"

namespace brim::nn {

enum class RNNNonlinearity : uint8_t { tanh, relu };

struct RNNOptions {
  int64_t num_layers = 1;
  RNNNonlinearity nonlinearity = RNNNonlinearity::tanh;
  bool bias = true;
  bool batch_first = false;
  /// Between the layers.
  double dropout = 0;
  bool bidirectional = false;
};

struct GRUOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

struct LSTMOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
  /// Above 0, each output is projected to this size.
  int64_t proj_size = 0;
};

struct RNNCellOptions {
  bool bias = true;
  RNNNonlinearity nonlinearity = RNNNonlinearity::tanh;
};

struct GatedCellOptions {
  bool bias = true;
};

}  // namespace brim::nn

namespace brim::detail {

/// The weights and the step that recurrent layers and their cells share.
class Recurrence : public nn::Module {
 public:
  enum class Kind : uint8_t { tanh, relu, gru, lstm };

  /// A layer takes (length, batch, input_size), or the same with no batch axis; then h, and for an LSTM c, unless they
  /// are zeros; then, if the samples have lengths of their own, those as integers. It gives the outputs, h, and c.
  /// A cell takes one step's input and the states, and gives the next states.
  Tensors forward_many(const Tensors& inputs) const override;
  std::string extra_repr() const override;

 protected:
  Recurrence(Kind kind, bool is_cell, int64_t input_size, int64_t hidden_size, const nn::LSTMOptions& options);
  Recurrence(const Recurrence&) = default;
  Recurrence(Recurrence&&) = default;
  Recurrence& operator=(const Recurrence&) = default;
  Recurrence& operator=(Recurrence&&) = default;  // NOLINT(performance-noexcept-move-constructor)

 private:
  class Direction;

  int64_t directions() const { return options_.bidirectional ? 2 : 1; }
  int64_t output_size() const { return options_.proj_size > 0 ? options_.proj_size : hidden_size_; }
  std::string suffix(int64_t layer, int64_t direction) const;
  Tensors first_states(Tensors given, const Tensor& x, bool is_batched) const;
  Tensors run_layers(Tensor x, const Tensors& states, const Tensor& lengths) const;

  Kind kind_;
  bool is_cell_;
  int64_t input_size_;
  int64_t hidden_size_;
  nn::LSTMOptions options_;
};

}  // namespace brim::detail

namespace brim::nn {

/// `const Tensors results = rnn({x, h});` gives the outputs and the last h.
struct RNN : detail::Recurrence {
  RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
};

struct GRU : detail::Recurrence {
  GRU(int64_t input_size, int64_t hidden_size, const GRUOptions& options = {});
};

struct LSTM : detail::Recurrence {
  LSTM(int64_t input_size, int64_t hidden_size, const LSTMOptions& options = {});
};

struct RNNCell : detail::Recurrence {
  RNNCell(int64_t input_size, int64_t hidden_size, const RNNCellOptions& options = {});
};

struct GRUCell : detail::Recurrence {
  GRUCell(int64_t input_size, int64_t hidden_size, const GatedCellOptions& options = {});
};

struct LSTMCell : detail::Recurrence {
  LSTMCell(int64_t input_size, int64_t hidden_size, const GatedCellOptions& options = {});
};

}  // namespace brim::nn
