// Pad's three front doors.

#include "brim/ops/pad.h"
#include "arrays.h"
#include "bindings.h"
#include "brim/framework/catalog.h"

namespace brim::python {
namespace {

PyObject* argument_error = nullptr;

/// `convert(object)`, with the name of the argument in the error if its type is wrong. For an argument that it cannot
/// read, NumPy raises now a TypeError and now a ValueError, so the error is both.
template <class Converter>
auto named(std::string_view argument, nb::handle object, const Converter& convert) {
  try {
    return convert(object);
  } catch (const WrongType& error) {
    PyErr_SetString(argument_error, text("pad: {}: {}", argument, error.what()).c_str());
  } catch (const ValueError& error) {
    PyErr_SetString(argument_error, error.what());
  }
  throw nb::python_error();
}

template <class T>
T value_from(nb::handle object) {
  if (has_items(object))
    fail("pad: {} is nested too deep; give one value, a pair, or a pair per axis", nb::repr(object).c_str());
  if (!std::is_same_v<T, Scalar> && PyBool_Check(object.ptr())) wrong_type("an integer", object);
  return from<T>(object);
}

template <class T>
PerSide<T>::Pair pair_from(nb::handle object) {
  if (!has_items(object)) return {value_from<T>(object), value_from<T>(object)};
  std::vector<T> values;
  for (const nb::handle item : object) values.push_back(value_from<T>(item));
  if (values.empty() || values.size() > 2) {
    fail("pad: {} is neither one value nor (before, after); for a pair per axis, nest them: ((1, 2), (0, 3))",
         nb::repr(object).c_str());
  }
  return {values.front(), values.back()};
}

/// One pair for all axes, or one for each.
template <class T>
std::vector<typename PerSide<T>::Pair> pairs_from(nb::handle object) {
  const bool is_nested = has_items(object) && std::any_of(object.begin(), object.end(), has_items);
  if (!is_nested) return {pair_from<T>(object)};
  std::vector<typename PerSide<T>::Pair> pairs;
  const auto length = [](nb::handle item) { return has_items(item) ? nb::len(item) : 0; };
  for (const nb::handle item : object) {
    if (length(item) != length(object[0])) {
      fail("pad: {} mixes lengths; give every axis a pair: ((1, 1), (0, 3))", nb::repr(object).c_str());
    }
    pairs.push_back(pair_from<T>(item));
  }
  return pairs;
}

PadWidths widths_from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  // This is the pair per axis of a 0-d input.
  if (has_items(object) && nb::len(object) == 0) return {};
  if (!nb::isinstance<nb::dict>(object)) return pairs_from<Dim>(object);
  std::vector<std::pair<int64_t, PerSide<Dim>>> widths;
  for (const auto& [axis, pair] : nb::borrow<nb::dict>(object)) {
    widths.emplace_back(from<Dim>(axis), PerSide<Dim>{pair_from<Dim>(pair)});
  }
  return PadWidths::by_axis(widths);
}

/// A mode has one option at most.
std::string_view option_of(PadMode mode) {
  using enum PadMode;
  if (mode == constant) return "constant_values";
  if (mode == reflect || mode == symmetric) return "reflect_type";
  if (mode == maximum || mode == minimum || mode == mean || mode == median) return "stat_length";
  return mode == linear_ramp ? "end_values" : "";
}

void set_option(PadOptions& options, const std::string& name, nb::handle value) {
  const std::string_view own = option_of(options.mode);
  check(!own.empty() && name == own, "pad: {} is not an option of mode {}, which takes {}", name, options.mode,
        own.empty() ? "none" : own);
  if (value.is_none()) return;
  if (name == "constant_values") options.constant_values = named(name, value, pairs_from<Scalar>);
  if (name == "end_values") options.end_values = named(name, value, pairs_from<Scalar>);
  if (name == "stat_length") options.stat_length = named(name, value, pairs_from<int64_t>);
  if (name == "reflect_type") {
    options.reflect_type = parse_choice<ReflectType>("pad: reflect_type", nb::str(value).c_str(), {"even", "odd"});
  }
}

/// The function gets a NumPy array, so that one written for `np.pad` works as it is.
PadFunction line_editor(nb::handle function, nb::handle options) {
  return [=](Tensor& line, int64_t before, int64_t after, int axis) {
    const nb::object vector = nb::cast(line).attr("numpy")();
    function(vector, nb::make_tuple(before, after), axis, options);
    line = make_tensor(vector);
  };
}

Tensor numpy_pad(const Tensor& x, nb::handle pad_width, nb::handle mode, bool crop, const nb::kwargs& given) {
  PadOptions options{.crop = crop};
  if (PyCallable_Check(mode.ptr()) != 0) {
    options.function = line_editor(mode, given);
  } else {
    options.mode = parse_pad_mode(named("mode", mode, from<std::string>));
    for (const auto& [name, value] : given) set_option(options, nb::cast<std::string>(name), value);
  }
  return pad(x, named("pad_width", pad_width, widths_from), options);
}

PadMode nn_mode(const std::string& name) {
  return PadMode{parse_spelling("pad: mode", *detail::spellings_of("mode", typeid(PadMode)), name)};
}

Scalar constant_from(nb::handle value) { return value.is_none() ? 0 : named("value", value, from<Scalar>); }

Tensor nn_pad(nb::handle x, nb::handle pad, const std::string& mode, nb::handle value,
              std::optional<std::string> data_format, std::optional<bool> pad_from_left_axis) {
  const Tensor* tensor = tensor_in(x);
  if (tensor == nullptr) fail<TypeError>("pad: x must be a brim.Tensor, not {}", class_name(x));
  // A copy, because another thread may give the object a new value while this call runs.
  return nn::pad(Tensor(*tensor), named("pad", pad, from<Shape>),
                 {nn_mode(mode), constant_from(value), std::move(data_format), pad_from_left_axis});
}

}  // namespace

void bind_pad(Scopes& scopes) {
  const nb::tuple bases = nb::make_tuple(nb::handle(PyExc_TypeError), nb::handle(PyExc_ValueError));
  argument_error = PyErr_NewException("brim._core.ArgumentError", bases.ptr(), nullptr);
  scopes.root.attr("ArgumentError") = nb::handle(argument_error);
  scopes.root.def("pad", numpy_pad, "x"_a, "pad_width"_a.none(), "mode"_a.none() = "constant", nb::kw_only(),
                  "crop"_a = false, "options"_a,
                  nb::sig("def pad(x: brim._types.TensorLike, pad_width: brim._types.PadWidths, "
                          "mode: str | collections.abc.Callable[..., object] = 'constant', *, crop: bool = False, "
                          "**options: object) -> brim._core.Tensor"),
                  "NumPy's `pad`, with gradients. With `crop`, a negative width cuts the axis.\n\n"
                  "Modes and their options: constant (constant_values), edge, reflect and symmetric (reflect_type),\n"
                  "wrap, maximum, minimum, mean and median (stat_length), linear_ramp (end_values), empty, or a\n"
                  "function (vector, (before, after), axis, options) that edits each line in place.");
  scopes.functional.def("pad", nn_pad, "x"_a.none(), "pad"_a, "mode"_a = "constant", "value"_a.none() = 0,
                        "data_format"_a = nb::none(), "pad_from_left_axis"_a = nb::none(),
                        nb::sig("def pad(x: brim._core.Tensor, pad: brim._types.Sizes, mode: str = 'constant', "
                                "value: complex | None = 0, data_format: str | None = None, "
                                "pad_from_left_axis: bool | None = None) -> brim._core.Tensor"),
                        "PyTorch's and Paddle's `pad`. The list is left, right, top, bottom, front, back, and a\n"
                        "negative width crops. The modes are constant, reflect, replicate and circular.");
  scopes.root.def(
      "pad_image",
      [](const Tensor& x, const Dim& top, const Dim& left, const Dim& bottom, const Dim& right, const std::string& mode,
         const Scalar& value, const std::string& order) {
        const auto choice = parse_choice<PadMode>("pad_image: mode", mode, {"constant", "edge", "reflect"});
        return pad_image(x, {top, left, bottom, right, choice, value, order});
      },
      "x"_a, "pad_t"_a = 0, "pad_l"_a = 0, "pad_b"_a = 0, "pad_r"_a = 0, "mode"_a = "constant", "value"_a = 0,
      "order"_a = "NCHW",
      "Caffe2's `PadImage`, on NCHW or NHWC. The modes are constant, reflect and edge, and a negative width crops.");
}

}  // namespace brim::python
