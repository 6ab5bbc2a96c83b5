// The types that an argument in the catalog, or an option of an optimizer, may have.

#include "fields.h"

#include <nanobind/stl/shared_ptr.h>

#include <typeindex>
#include <unordered_map>

#include "brim/framework/catalog.h"
#include "brim/nn/layers/convolution.h"
#include "brim/nn/layers/padding.h"
#include "brim/ops/linalg.h"
#include "brim/ops/shape/sizes.h"
#include "brim/optim/schedules.h"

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

std::array<double, 3> three_numbers_from(nb::handle object) {
  const auto numbers = from<std::vector<double>>(object);
  if (numbers.size() != 3) wrong_type("3 numbers", object);
  return {numbers[0], numbers[1], numbers[2]};
}

std::optional<linalg::Order> order_from(nb::handle object) {
  if (object.is_none()) return {};
  return nb::isinstance<nb::str>(object) ? linalg::Order(nb::str(object).c_str()) : linalg::Order(from<double>(object));
}

/// Each function takes an int, as in PyTorch, or under a trace a tensor.
std::vector<optim::lr_scheduler::RateFactor> rate_factors_from(nb::handle object) {
  std::vector<optim::lr_scheduler::RateFactor> factors;
  for (const nb::handle function : object) {
    factors.emplace_back([held = nb::borrow(function)](const Tensor& epoch) {
      return from<Operand>(detail::is_constant(epoch) ? held(epoch.item<int64_t>()) : held(epoch));
    });
  }
  return factors;
}

std::vector<optim::lr_scheduler::AnySchedule> schedules_from(nb::handle object) {
  std::vector<optim::lr_scheduler::AnySchedule> schedules;
  for (const nb::handle schedule : object) {
    if (!nb::hasattr(schedule, "_native")) wrong_type("a schedule", schedule);
    schedules.emplace_back(nb::cast<std::shared_ptr<optim::lr_scheduler::LRScheduler>>(schedule.attr("_native")));
  }
  return schedules;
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
      row<std::string>("str"),
      row<Dim>("int"),
      row<Shape>("Sizes"),
      row<Axes>("Sizes", from<Axes>, nullptr),
      row<Device>("str"),
      row<DType>("DTypeLike | None", [](nb::handle value) { return value.is_none() ? float32 : from<DType>(value); }),
      row<std::optional<bool>>("bool | None"),
      row<std::optional<Dim>>("int | None"),
      row<std::optional<Shape>>("Sizes | None"),
      row<std::optional<Ints>>("Sizes | None"),
      row<std::optional<Operand>>("TensorLike", from<std::optional<Operand>>, nullptr),
      row<std::optional<linalg::Order>>("float | str | None", order_from, nullptr),
      row<std::array<double, 3>>(
          "tuple[float, float, float]", three_numbers_from,
          [](const std::array<double, 3>& each) -> nb::object { return nb::make_tuple(each[0], each[1], each[2]); }),
      row<std::vector<optim::lr_scheduler::RateFactor>>("Factor | Sequence[Factor]", rate_factors_from, nullptr),
      row<std::vector<optim::lr_scheduler::AnySchedule>>("Sequence[LRScheduler]", schedules_from, nullptr),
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
