#include "brim/framework/attribute.h"

#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

/// Converts a given value to each type that a member can have.
struct Setter {
  std::string_view op;
  std::string_view name;
  const AttributeValue::Value& given;

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail<TypeError>("{}: attribute '{}' must be {}", op, name, wanted);
  }
  template <class T>
  const T& expect(std::string_view wanted) const {
    if (!std::holds_alternative<T>(given)) refuse(wanted);
    return std::get<T>(given);
  }
  int64_t integer(const Scalar& number) const {
    if (number.default_dtype() != int64) refuse("made of 64-bit integers");
    check(number.to<int64_t>() != any_size, "{}: attribute '{}' is out of range", op, name);
    return number.to<int64_t>();
  }
  Dim size() const {
    return std::holds_alternative<Dim>(given) ? std::get<Dim>(given) : Dim(integer(expect<Scalar>("an integer")));
  }
  Shape sizes() const {
    if (const auto* shape = std::get_if<Shape>(&given)) return *shape;
    Shape result;
    for (const Scalar& number : expect<std::vector<Scalar>>("a list of integers")) result.push_back(integer(number));
    return result;
  }

  void operator()(bool* member) const {
    const auto& number = expect<Scalar>("true or false");
    if (number.default_dtype() != bool_) refuse("true or false");
    *member = number.to<bool>();
  }
  void operator()(double* member) const {
    const auto& number = expect<Scalar>("a real number");
    if (!number.fits(float64)) refuse("a real number");
    *member = number.to<double>();
  }
  void operator()(int64_t* member) const { *member = size(); }
  void operator()(Dim* member) const { *member = size(); }
  void operator()(Shape* member) const { *member = sizes(); }
  void operator()(Ints* member) const {
    const Shape values = sizes();
    *member = Ints(values.begin(), values.end());
  }
  void operator()(Scalar* member) const { *member = expect<Scalar>("a number"); }
  void operator()(std::vector<Scalar>* member) const {
    const auto* one = std::get_if<Scalar>(&given);
    *member = one != nullptr ? std::vector{*one} : expect<std::vector<Scalar>>("a number or a list of numbers");
  }
  void operator()(std::string* member) const { *member = expect<std::string>("a string"); }
  void operator()(DType* member) const { *member = parse_dtype(expect<std::string>("the name of a dtype")); }
  void operator()(Device* member) const { *member = expect<std::string>("the name of a device"); }
  void operator()(Subgraph* /*member*/) const { refuse("a graph, which only a trace can make"); }
  void operator()(const Choice& choice) const {
    const auto& word = expect<std::string>("a string");
    const auto found = std::find(choice.names.begin(), choice.names.end(), word);
    if (found == choice.names.end()) {
      fail("{}: {} '{}' is not one of {}", op, name, word, comma_separated(choice.names));
    }
    *choice.index = static_cast<uint8_t>(found - choice.names.begin());
  }
};

}  // namespace

AttributeValue Attribute::get() const {
  return std::visit(
      []<class Member>(const Member& source) -> AttributeValue {
        if constexpr (std::is_same_v<Member, Choice>) {
          return std::string(source.names[*source.index]);
        } else if constexpr (std::is_same_v<Member, Device*>) {
          return to_string(*source);
        } else if constexpr (std::is_same_v<Member, Subgraph*>) {
          return text("{}", static_cast<const void*>(source->get()));
        } else {
          return *source;
        }
      },
      member);
}

void Attribute::set(std::string_view op, const AttributeValue& given) const {
  std::visit(Setter{op, name, given.value()}, member);
}

}  // namespace brim::detail
