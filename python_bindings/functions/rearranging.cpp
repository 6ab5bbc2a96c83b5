// Functions that move elements and change none.

#include "arrays.h"
#include "brim/ops/arrange.h"
#include "brim/ops/shape.h"
#include "functions.h"

namespace brim::python {
namespace {

/// One integer, as opposed to a sequence or an array of them.
bool is_single(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return tensor->ndim() == 0;
  return is_number(object) || dim_in(object) != nullptr;
}

Tensor transposed(const Tensor& x, const std::optional<Ints>& axes) {
  return axes ? transpose(x, *axes) : transpose(x);
}

void bind_axes(Scopes& scopes) {
  const char* reshape_doc = "The same elements in another shape. One size may be -1, for whatever is left.";
  scopes.root.def("reshape", reshape, "a"_a, "shape"_a, reshape_doc);
  scopes.tensor.def(
      "reshape", [](const Tensor& x, const nb::args& shape) { return reshape(x, sizes_in(shape)); }, "shape"_a,
      reshape_doc);
  scopes.root.def("transpose", transposed, "a"_a, "axes"_a = nb::none(), "The axes in the order given, or reversed.");
  scopes.tensor.def(
      "transpose",
      [](const Tensor& x, const nb::args& axes) {
        if (axes.empty()) return transpose(x);
        // NumPy takes two axes only of a matrix, where it swaps them too, or does nothing.
        if (axes.size() == 2) return swapaxes(x, from<int64_t>(axes[0]), from<int64_t>(axes[1]));
        return transposed(x, from<std::optional<Ints>>(axes.size() == 1 ? nb::handle(axes[0]) : nb::handle(axes)));
      },
      "axes"_a, "The axes in the order given, or reversed. Two separate arguments are swapped, as in PyTorch.");

  scopes.function_and_method(
      "ravel", [](const Tensor& x) { return flatten(x); }, "a"_a, "The elements in row-major order, on one axis.");
  scopes.function_and_method("flatten", flatten, "a"_a, "start_axis"_a = 0, "end_axis"_a = -1,
                             "Merges the axes from `start_axis` to `end_axis`, both included.");
  scopes.function_and_method("squeeze", squeeze, "a"_a, "axis"_a = nb::none(), "Drops axes of size 1: by default all.");
  scopes.function_and_method("swapaxes", swapaxes, "a"_a, "axis1"_a, "axis2"_a, "Exchanges two axes.");
  scopes.root.def("expand_dims", nb::overload_cast<const Tensor&, const Ints&>(expand_dims), "a"_a, "axis"_a,
                  "Adds axes of size 1, at these positions of the result.");
  scopes.root.def("moveaxis", nb::overload_cast<const Tensor&, const Ints&, const Ints&>(moveaxis), "a"_a, "source"_a,
                  "destination"_a, "Moves axes. The others keep their order.");
  scopes.root.def("broadcast_to", broadcast_to, "array"_a, "shape"_a, "Repeats axes of size 1, without a copy.");
  scopes.root.def("flip", flip, "m"_a, "axis"_a = nb::none(), "Reverses the order along axes: by default all.");
}

void bind_joining(Scopes& scopes) {
  scopes.root.def(
      "concatenate",
      [](Tensors tensors, std::optional<int64_t> axis) {
        for (Tensor& tensor : tensors) tensor = axis ? tensor : flatten(tensor);
        return concatenate(tensors, axis.value_or(0));
      },
      "arrays"_a, "axis"_a.none() = 0, "Joins along an axis, or with None joins the flattened tensors.");
  scopes.root.def("stack", stack, "arrays"_a, "axis"_a = 0, "Joins tensors of one shape along a new axis.");
  scopes.root.def("hstack", hstack, "tup"_a, "Joins along axis 1, or along the only one.");
  scopes.root.def("vstack", vstack, "tup"_a, "Joins along axis 0, taking a 1-D tensor as a row.");
  scopes.root.def(
      "unstack", [](const Tensor& x, int64_t axis) { return nb::tuple(nb::cast(unstack(x, axis))); }, "x"_a,
      "axis"_a = 0, "Undoes `stack`.");

  const Documented<Tensors(const Tensor&, int64_t, int64_t)> splitters[] = {
      {"split", split, "Into a number of equal parts, or before each of a list of positions."},
      {"array_split", array_split, "As `split`, but the first parts are longer by one if need be."}};
  for (const auto& [name, function, doc] : splitters) {
    const auto divide = [function = function](const Tensor& x, nb::handle cuts, int64_t axis) {
      if (is_single(cuts)) return function(x, from<Dim>(cuts), axis);
      const auto positions = from<std::vector<Dim>>(cuts);
      return split(x, Shape(positions.begin(), positions.end()), axis);
    };
    scopes.root.def(name, divide, "ary"_a, "indices_or_sections"_a, "axis"_a = 0, doc);
  }
}

void bind_repeating(Scopes& scopes) {
  scopes.root.def(
      "roll",
      [](const Tensor& x, const Shape& shifts, const std::optional<Ints>& axes) {
        return axes ? roll(x, shifts, *axes) : reshape(roll(flatten(x), shifts, Ints{0}), x.shape());
      },
      "a"_a, "shift"_a, "axis"_a = nb::none(), "Shifts elements. Those that leave at one end come in at the other.");
  scopes.root.def("tile", tile, "A"_a, "reps"_a, "Repeats the whole tensor. `reps` lines up with the last axes.");
  scopes.function_and_method(
      "repeat",
      [](const Tensor& x, nb::handle repeats, std::optional<int64_t> axis) {
        return is_single(repeats) ? repeat(x, from<Dim>(repeats), axis) : repeat(x, integers_in(repeats), axis);
      },
      "a"_a, "repeats"_a, "axis"_a = nb::none(), "Repeats each element, by one count or by one for each.");
  scopes.root.def(
      "meshgrid",
      [](const nb::args& coordinates, const std::string& indexing) {
        const auto order = parse_choice<GridOrder>("meshgrid: indexing", indexing, {"xy", "ij"});
        return nb::tuple(nb::cast(meshgrid(from<Tensors>(coordinates), order)));
      },
      "xi"_a, "indexing"_a = "xy", "Each tensor spread along its own axis of a grid. \"xy\" swaps the first two axes.");
}

}  // namespace

void bind_rearranging(Scopes& scopes) {
  bind_axes(scopes);
  bind_joining(scopes);
  bind_repeating(scopes);
}

}  // namespace brim::python
