#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "brim/framework/tensor.h"

namespace brim {

/// The value of an attribute, as `invoke` by name takes it. Dtypes, devices and modes go by their names.
class AttributeValue {
 public:
  using Value = std::variant<Scalar, std::string, std::vector<Scalar>, Dim, Shape>;

  template <Element T>
  AttributeValue(T number) : value_(Scalar(number)) {}
  AttributeValue(const Scalar& number) : value_(number) {}
  AttributeValue(const char* name) : value_(std::string(name)) {}
  AttributeValue(std::string name) : value_(std::move(name)) {}
  AttributeValue(DType dtype) : value_(to_string(dtype)) {}
  AttributeValue(std::initializer_list<Scalar> numbers) : value_(std::vector<Scalar>(numbers)) {}
  AttributeValue(std::vector<Scalar> numbers) : value_(std::move(numbers)) {}
  AttributeValue(const Dim& size) : value_(std::in_place_type<Dim>, size) {}
  AttributeValue(const Shape& sizes) : value_(std::in_place_type<Shape>, sizes) {}
  AttributeValue(const Ints& numbers) : AttributeValue(Shape(numbers)) {}

  const Value& value() const { return value_; }

 private:
  Value value_;
};

using AttributeValues = std::vector<std::pair<std::string, AttributeValue>>;

namespace detail {

struct Dataflow;
/// The graph that a loop or a branch holds.
using Subgraph = std::shared_ptr<const Dataflow>;

/// An enum member, with the names of its values.
struct Choice {
  template <class Enum>
  Choice(Enum* member, std::span<const std::string_view> value_names)
      : index(reinterpret_cast<uint8_t*>(member)), names(value_names) {
    static_assert(sizeof(Enum) == 1);
  }

  uint8_t* index;
  std::span<const std::string_view> names;
};

/// Names one member of an operator. Files, `invoke` by name and the passes reach attributes through this alone.
/// A Dim, also within a Shape, may be computed by the graph; everything else is fixed.
struct Attribute {
  std::string_view name;
  std::variant<bool*, int64_t*, double*, DType*, Device*, std::string*, Scalar*, Ints*, std::vector<Scalar>*, Dim*,
               Shape*, Choice, Subgraph*>
      member;

  /// A graph gives a text that tells it from all others that exist.
  AttributeValue get() const;
  /// Throws a TypeError or ValueError that starts with `op`.
  void set(std::string_view op, const AttributeValue& given) const;
};

using Attributes = SmallVector<Attribute, 8>;

}  // namespace detail
}  // namespace brim
