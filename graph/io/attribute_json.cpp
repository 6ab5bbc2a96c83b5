#include "brim/graph/io/attribute_json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "brim/framework/invoke.h"

namespace brim::detail {
namespace {

// JSON has no NaN, infinity or complex number, and a bare string is a name, so these take the form {"real", "imag"}.
Json part_to_json(double part) {
  if (std::isnan(part)) return "nan";
  if (std::isinf(part)) return part > 0 ? "inf" : "-inf";
  return part;
}

double part_from_json(const Json& part) {
  if (part.is_number()) return part.get<double>();
  if (part == "nan") return std::numeric_limits<double>::quiet_NaN();
  check(part == "inf" || part == "-inf", R"(a part of a number must be a number, "nan", "inf" or "-inf")");
  return (part == "inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

Json scalar_to_json(const Scalar& scalar) {
  return std::visit(
      []<class T>(T number) -> Json {
        if constexpr (ComplexElement<T>) {
          return {{"real", part_to_json(number.real())}, {"imag", part_to_json(number.imag())}};
        } else {
          if (std::isfinite(static_cast<double>(number))) return number;
          return {{"real", part_to_json(static_cast<double>(number))}};
        }
      },
      scalar.value());
}

Scalar scalar_from_json(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  check(json.contains("real"), "it holds {:.40} where a number belongs", dump_json(json));
  const double real = part_from_json(json["real"]);
  if (!json.contains("imag")) return real;
  return std::complex(real, part_from_json(json["imag"]));
}

/// Counts the Dims as `dims_of` does, to tell which of them the graph computes.
struct SizeWriter {
  const std::vector<DimSource>& sources;
  int position = 0;

  Json operator()(const Dim* dim) {
    const auto source = std::ranges::find(sources, position++, &DimSource::position);
    return source == sources.end() ? Json(dim->hint()) : Json{{"value", source->value}};
  }
  Json operator()(const Shape* shape) {
    Json list = Json::array();
    for (const Dim& dim : *shape) list.push_back((*this)(&dim));
    return list;
  }
};

Json fixed_to_json(const AttributeValue& attribute) {
  const AttributeValue::Value& value = attribute.value();
  if (const auto* word = std::get_if<std::string>(&value)) return *word;
  if (const auto* number = std::get_if<Scalar>(&value)) return scalar_to_json(*number);
  Json list = Json::array();
  if (const auto* numbers = std::get_if<std::vector<Scalar>>(&value)) {
    for (const Scalar& number : *numbers) list.push_back(scalar_to_json(number));
  } else {
    for (const Dim& number : std::get<Shape>(value)) list.push_back(number.hint());
  }
  return list;
}

bool is_computed(const Json& size) { return size.contains("value"); }

Dim size_from_json(const Json& size) { return is_computed(size) ? any_size : to_integer(size, "size"); }

AttributeValue value_from_json(const Json& json, bool holds_sizes) {
  if (json.is_string()) return json.get<std::string>();
  if (!json.is_array()) return holds_sizes ? AttributeValue(size_from_json(json)) : scalar_from_json(json);
  if (holds_sizes) {
    Shape sizes;
    for (const Json& size : json) sizes.push_back(size_from_json(size));
    return sizes;
  }
  std::vector<Scalar> numbers;
  for (const Json& number : json) numbers.push_back(scalar_from_json(number));
  return numbers;
}

/// Appends the computed ones among `sizes`, a size or a list of them, whose first has position `first`.
void collect_sources(const Json& sizes, int first, std::vector<DimSource>& sources) {
  for (const Json& size : sizes.is_array() ? sizes : Json::array({sizes})) {
    if (is_computed(size)) {
      const int64_t id = to_integer(size["value"], "value");
      check(std::in_range<ValueId>(id), "value {} is not defined", id);
      sources.push_back({first, static_cast<ValueId>(id)});
    }
    ++first;
  }
}

}  // namespace

Json attributes_to_json(const Op& op, const std::vector<DimSource>& dims,
                        const std::function<Json(const Dataflow&)>& write_body) {
  Json object = Json::object();
  SizeWriter write_sizes{dims};
  for (const Attribute& attribute : op.read_attributes()) {
    Json& entry = object[std::string(attribute.name)];
    if (Dim* const* dim = std::get_if<Dim*>(&attribute.member)) {
      entry = write_sizes(*dim);
    } else if (Shape* const* shape = std::get_if<Shape*>(&attribute.member)) {
      entry = write_sizes(*shape);
    } else if (Subgraph* const* body = std::get_if<Subgraph*>(&attribute.member)) {
      if (write_body) entry = write_body(***body);
    } else {
      entry = fixed_to_json(attribute.get());
    }
  }
  return object;
}

Node node_from_attributes(std::string_view op, const Json& attributes,
                          const std::function<Subgraph(const Json&)>& read_body) {
  check(attributes.is_object(), "field 'attributes' must be an object");
  const std::shared_ptr<Op> made = make_op(op, {});
  const Attributes members = made->attributes();
  for (const auto& item : attributes.items()) {
    check(std::ranges::find(members, item.key(), &Attribute::name) != members.end(),
          "{}: there is no attribute '{:.80}'; the file may come from a newer Brim", op, item.key());
  }
  Node node{.op = made};
  int position = 0;
  for (const Attribute& member : members) {
    const bool holds_sizes =
        std::holds_alternative<Dim*>(member.member) || std::holds_alternative<Shape*>(member.member);
    if (const auto given = attributes.find(member.name); given != attributes.end()) {
      try {
        if (Subgraph* const* body = std::get_if<Subgraph*>(&member.member); body != nullptr && read_body) {
          **body = read_body(*given);
        } else {
          member.set(op, value_from_json(*given, holds_sizes));
        }
      } catch (const ValueError& error) {
        fail("attribute '{}': {}", member.name, error.what());
      }
      if (holds_sizes) collect_sources(*given, position, node.dims);
    }
    position += static_cast<int>(dims_of({member}).size());
  }
  return node;
}

}  // namespace brim::detail
