// The types that an argument in the catalog, or an option of an optimizer, may have.

#include "fields.h"

#include <typeindex>
#include <unordered_map>

#include "brim/framework/catalog.h"
#include "brim/nn/layers/convolution.h"
#include "brim/nn/layers/padding.h"
#include "brim/optim/optimizer.h"

namespace brim::python {
namespace {

template <class T>
nb::object to_python(const T& value) {
  return nb::cast(value);
}

/// PyTorch's code passes None, 0 and 1 too. But "False" would count as true.
bool flag_from(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) wrong_type("a bool", object);
  return static_cast<bool>(nb::bool_(object));
}

/// None is no entry, and a number is one.
template <class T>
nn::PerAxis<T> per_axis_from(nb::handle object) {
  if (object.is_none()) return {};
  if constexpr (std::is_same_v<T, double>) {
    const auto factors = is_list(object) ? from<std::vector<double>>(object) : std::vector{from<double>(object)};
    return SmallVector<double, 6>(factors.begin(), factors.end());
  } else {
    return from<std::conditional_t<std::is_same_v<T, Dim>, Shape, Ints>>(object);
  }
}

template <class T>
nb::object per_axis_to(const nn::PerAxis<T>& values) {
  check(values.size() <= 1, "a default must be one value for all axes");
  return values.empty() ? nb::none() : nb::cast(values[0]);
}

nn::ConvPadding conv_padding_from(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  return from<Ints>(object);
}

nn::Padding padding_from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  if (has_items(object)) return from<Ints>(object);
  return int64_t{from<Dim>(object)};
}

std::pair<double, double> number_pair_from(nb::handle object) {
  const auto numbers = from<std::vector<double>>(object);
  if (numbers.size() != 2) wrong_type("2 numbers", object);
  return {numbers[0], numbers[1]};
}

/// `get` is for defaults and for an optimizer's options, so other types go without.
template <class T>
std::pair<std::type_index, FieldType> row(const char* annotation, T (*set)(nb::handle) = from<T>,
                                          nb::object (*get)(const T&) = to_python<T>) {
  return {typeid(T),
          {annotation, [set](void* field, nb::handle value) { *static_cast<T*>(field) = set(value); },
           [get](const void* field) { return get(*static_cast<const T*>(field)); }}};
}

}  // namespace

FieldType type_of(const detail::Field& field) {
  using Pair = std::pair<double, double>;
  static const std::unordered_map<std::type_index, FieldType> types{
      row<bool>("bool", flag_from),
      row<int64_t>("int"),
      row<double>("float"),
      row<std::optional<int64_t>>("int | None"),
      row<std::optional<double>>("float | None"),
      row<std::optional<std::string>>("str | None"),
      row<Scalar>("complex | None", [](nb::handle value) { return value.is_none() ? 0 : from<Scalar>(value); }),
      row<Tensor>("TensorLike"),
      row<Tensors>("Params"),
      row<Ints>("Iterable[int]"),
      row<Pair>("tuple[float, float]", number_pair_from,
                [](const Pair& pair) -> nb::object { return nb::make_tuple(pair.first, pair.second); }),
      row<nn::Sizes>("Sizes", per_axis_from, per_axis_to),
      row<nn::PerAxis<Dim>>("Sizes", per_axis_from, per_axis_to),
      row<nn::PerAxis<double>>("float | Sequence[float]", per_axis_from, per_axis_to),
      row<nn::ConvPadding>("Sizes | str", conv_padding_from,
                           [](const nn::ConvPadding& padding) {
                             return padding.is_same() ? nb::str("same") : per_axis_to(padding.widths());
                           }),
      row<nn::Padding>("Sizes", padding_from, nullptr),
      row<const optim::Optimizer*>("Optimizer", from<const optim::Optimizer*>, nullptr),
  };
  if (const auto* spellings = detail::spellings_of(field.name, *field.type)) {
    return {"str",
            [spellings, name = field.name](void* choice, nb::handle value) {
              *static_cast<uint8_t*>(choice) = parse_spelling(name, *spellings, from<std::string>(value));
            },
            [spellings](const void* choice) {
              return nb::cast(std::string(spell(*spellings, *static_cast<const uint8_t*>(choice))));
            }};
  }
  const auto found = types.find(*field.type);
  check<TypeError>(found != types.end(), "Python has no form for the type of '{}'", field.name);
  return found->second;
}

void set_field(const detail::Field& field, const FieldType& type, nb::handle value) {
  try {
    type.set(field.value, value);
  } catch (const WrongType& error) {
    fail<TypeError>("{}: {}", field.name, error.what());
  }
}

nb::dict fields_as_dict(const detail::Fields& fields) {
  nb::dict values;
  for (const detail::Field& field : fields) values[nb::cast(std::string(field.name))] = type_of(field).get(field.value);
  return values;
}

void set_fields(const detail::Fields& fields, const nb::dict& values) {
  for (const detail::Field& field : fields) {
    const nb::object name = nb::cast(std::string(field.name));
    if (values.contains(name)) set_field(field, type_of(field), values[name]);
  }
}

}  // namespace brim::python
