#pragma once

#include <map>
#include <set>

#include "brim/framework/tensor.h"

// An ONNX model without its protobuf.
namespace brim::detail::onnx {

/// A value's number, which is its own in the whole model.
using Id = int;
/// For an optional input or output that is left out.
inline constexpr Id no_id = -1;

struct Converter;
struct Graph;

struct Attribute {
  /// ONNX's numbers.
  enum Type : uint8_t { number = 1, integer, word, tensor, graph, numbers, integers, words };

  int64_t type = 0;
  // A single one is a list of one.
  std::vector<double> floats;
  Ints ints;
  std::vector<std::string> strings;
  Tensor value;
  std::shared_ptr<Graph> body;
};

struct Node {
  std::string op;
  std::string name;
  int64_t opset = 0;
  const Converter* converter = nullptr;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// What its graphs read from outside them.
  std::vector<Id> captured;
  /// The values that it is the last to read.
  std::vector<Id> spent;
  /// A Dropout or a BatchNormalization that `train()` and `eval()` switch.
  bool follows_mode = false;
  /// Nothing reads its result but casts to float32.
  bool is_read_as_float = false;
  /// It reads integers of 4 bits, which are held in 8.
  bool reads_nibbles = false;
  /// A Div that is part of atan2, as PyTorch writes that out.
  bool is_slope = false;

  Id input(size_t i) const { return i < inputs.size() ? inputs[i] : no_id; }
  bool is_one_of(std::string_view ops) const;
};

struct Graph {
  std::vector<Id> inputs;
  std::vector<Node> nodes;
  std::vector<Id> outputs;
};

struct DeclaredInput {
  struct Axis {
    int64_t size;
    /// Of a free size, which is negative. It may be empty.
    std::string name;
  };

  std::string name;
  DType dtype = float32;
  std::optional<std::vector<Axis>> shape;
};

struct Model {
  Graph graph;
  std::vector<DeclaredInput> inputs;
  std::vector<std::string> output_names;
  // By value. One that is computed has an undefined constant.
  std::vector<std::string> names;
  Tensors constants;
  /// Those of the outermost graph, which may be weights.
  std::vector<Id> initializers;
  /// As far as the exporter has noted it.
  std::map<std::string, bool> is_table;
  bool is_training = false;

  Id add_value(std::string name, Tensor constant = {});
};

/// True if `word` is one of `words`, which stand between spaces.
bool is_among(std::string_view word, std::string_view words);

/// Drops the nodes that the outputs do not need, and notes on the others how their values are used. Returns what the
/// graph reads from outside.
std::set<Id> prune(Graph& graph);

}  // namespace brim::detail::onnx
