#pragma once

#include "brim/framework/catalog.h"
#include "brim/framework/util/check.h"
#include "brim/onnx/graph.h"
#include "brim/onnx/value.h"

namespace brim::detail::onnx {

class Interpreter;

/// A node with its inputs. Each attribute is asked for with its default, and is an error if it has none.
class Call {
 public:
  Call(const Node& node, Values inputs, Interpreter& interpreter);

  const Node& node;
  Interpreter& interpreter;

  size_t count() const { return inputs_.size(); }
  bool has(size_t i) const { return value(i).exists(); }
  const Value& value(size_t i) const;
  /// On the device of the others. Undefined if it is left out.
  Tensor operator[](size_t i) const;
  Tensors tensors() const;
  /// An input of one integer.
  Dim size(size_t i) const;
  /// A list that later opsets take as an input, and earlier ones as an attribute.
  std::optional<Shape> list(size_t i, std::string_view name = {}) const;
  /// The same as axes, each from 0.
  std::optional<Ints> axes(size_t i, int rank) const;

  bool has(std::string_view name) const { return node.attributes.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double number(std::string_view name, std::optional<double> otherwise = {}) const;
  Ints integers(std::string_view name, const std::optional<Ints>& otherwise = {}) const;
  /// One of the words in `known`, of which the first is the default.
  std::string choice(std::string_view name, std::string_view known) const;
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  const Attribute& attribute(std::string_view name, Attribute::Type type) const;

  /// True if the node's output `i` is named.
  bool wants(size_t i) const { return i < node.outputs.size() && node.outputs[i] != no_id; }
  Device device() const { return device_; }

 private:
  Values inputs_;
  Device device_;
};

inline constexpr std::string_view any_attributes = "*";

struct Converter {
  /// A letter for each input: `t` for a tensor, or `s` for a setting, which is never a weight. A capital one may be
  /// left out, and a last `*` repeats the one before.
  std::string_view inputs;
  /// All that it reads, or can do without.
  std::string_view attributes;
  std::function<Values(const Call&)> convert;

  bool is_setting(size_t i) const;
  /// Refuses a wrong count of inputs, and notes the attributes that it does not know.
  void check_form(const Node& node, std::set<std::string>& lacking) const;
};

/// Registers it for each of the operators, which stand between spaces, from opset `since` on.
void imports(std::string_view ops, std::string_view inputs, std::string_view attributes,
             const std::function<Values(const Call&)>& convert, int64_t since = 1);
/// For a function of the catalog that names its match in ONNX. One that was registered comes first.
Converter converter_of(const Entry& entry);
/// Null if there is none.
const Converter* find_converter(std::string_view op, int64_t opset);
std::vector<std::string> imported_operators();

/// Of a Constant node.
Tensor constant_of(const Node& node);

}  // namespace brim::detail::onnx
