// Functions that make tensors.

#include "brim/ops/creation.h"
#include "arrays.h"
#include "brim/ops/random.h"
#include "brim/ops/shape.h"
#include "functions.h"

namespace brim::python {
namespace {

using Filler = Tensor(const Shape&, DType, Device);

/// Binds a function whose last parameters are (dtype, device, requires_grad).
template <class Function, class... Extra>
void def_creator(Scopes& scopes, const char* name, const Function& function, const char* doc, const Extra&... extra) {
  scopes.root.def(name, function, extra..., "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
                  "requires_grad"_a = false, doc);
}

Tensor as_leaf(Tensor x, bool requires_grad) { return requires_grad ? std::move(x).requires_grad_() : x; }

/// A tensor or a traced size is broadcast, and so keeps its gradient and its place in a graph.
Tensor filled(const Shape& shape, nb::handle value, std::optional<DType> dtype, Device device) {
  if (is_number(value)) return full(shape, from<Scalar>(value), dtype, device);
  return broadcast_to(make_tensor(value, dtype).to(device), shape);
}

Tensor filled_like(const Tensor& x, nb::handle value, std::optional<DType> dtype, const std::optional<Shape>& shape,
                   std::optional<Device> device, bool requires_grad) {
  const bool keeps_layout = !dtype && !shape && !device && is_number(value);
  return as_leaf(
      keeps_layout ? full_like(x, from<Scalar>(value))
                   : filled(shape ? *shape : x.shape(), value, dtype.value_or(x.dtype()), device.value_or(x.device())),
      requires_grad);
}

bool is_fractional(nb::handle number) {
  if (const Tensor* tensor = tensor_in(number)) return is_inexact(tensor->dtype());
  return is_number(number) && is_inexact(from<Scalar>(number).default_dtype());
}

Tensor range(nb::object start, nb::object stop, nb::handle step, std::optional<DType> dtype, Device device,
             bool requires_grad) {
  if (stop.is_none()) stop = std::exchange(start, nb::int_(0));
  if (!is_fractional(start) && !is_fractional(stop) && !is_fractional(step)) {
    return as_leaf(arange(from<Dim>(start), from<Dim>(stop), from<Dim>(step), dtype.value_or(int64), device),
                   requires_grad);
  }
  const auto real = [](nb::handle number) { return from<Scalar>(number).to<double>(); };
  return as_leaf(arange(real(start), real(stop), real(step), dtype.value_or(float32), device), requires_grad);
}

void bind_filled(Scopes& scopes) {
  const Documented<Filler> fillers[] = {{"zeros", zeros, "Zeros, by default in float32."},
                                        {"ones", ones, "Ones, by default in float32."},
                                        {"empty", zeros, "The same as `zeros`: no tensor is uninitialised."}};
  for (const auto& [name, function, doc] : fillers) {
    const auto fill = [function = function](const Shape& shape, std::optional<DType> dtype, Device device, bool grad) {
      return as_leaf(function(shape, dtype.value_or(float32), device), grad);
    };
    def_creator(scopes, name, fill, doc, "shape"_a);
  }
  def_creator(
      scopes, "full",
      [](const Shape& shape, nb::handle value, std::optional<DType> dtype, Device device, bool requires_grad) {
        return as_leaf(filled(shape, value, dtype, device), requires_grad);
      },
      "`fill_value` everywhere.", "shape"_a, "fill_value"_a);

  const auto def_like = [&](const char* name, const auto& function, const char* doc, const auto&... extra) {
    scopes.root.def(name, function, "a"_a, extra..., "dtype"_a = nb::none(), nb::kw_only(), "shape"_a = nb::none(),
                    "device"_a = nb::none(), "requires_grad"_a = false, doc);
  };
  for (const auto& [name, value] : {std::pair{"zeros_like", 0}, {"ones_like", 1}, {"empty_like", 0}}) {
    const auto fill = [value = value](const Tensor& x, std::optional<DType> dtype, const std::optional<Shape>& shape,
                                      std::optional<Device> device, bool requires_grad) {
      return filled_like(x, nb::int_(value), dtype, shape, device, requires_grad);
    };
    def_like(name, fill, text("{} everywhere, with the shape, dtype and device of `a`.", value).c_str());
  }
  def_like("full_like", filled_like, "`fill_value` everywhere, with the shape, dtype and device of `a`.",
           "fill_value"_a);
}

void bind_ranges(Scopes& scopes) {
  def_creator(scopes, "arange", range, "From `start` up to `stop`, or from 0 up to the only argument.", "start"_a,
              "stop"_a = nb::none(), "step"_a = 1);
  def_creator(
      scopes, "linspace",
      [](const Scalar& start, const Scalar& stop, const Dim& num, bool endpoint, std::optional<DType> dtype,
         Device device, bool grad) {
        check<TypeError>(start.fits(float64) && stop.fits(float64), "linspace: {} and {} must be real", start, stop);
        return as_leaf(linspace(start.to<double>(), stop.to<double>(), num, dtype.value_or(float32), device, endpoint),
                       grad);
      },
      "`num` evenly spaced numbers.", "start"_a, "stop"_a, "num"_a = 50, "endpoint"_a = true);
  def_creator(
      scopes, "eye",
      [](const Dim& rows, const std::optional<Dim>& columns, const Dim& k, std::optional<DType> dtype, Device device,
         bool grad) { return as_leaf(eye(rows, columns.value_or(rows), k, dtype.value_or(float32), device), grad); },
      "An N x M matrix with ones on diagonal `k`.", "N"_a, "M"_a = nb::none(), "k"_a = 0);
}

void bind_random(Scopes& scopes) {
  const Documented<Filler> samplers[] = {{"rand", rand, "Uniform on [0, 1)"}, {"randn", randn, "Standard normal"}};
  for (const auto& [name, function, doc] : samplers) {
    scopes.root.def(
        name,
        [function = function](const nb::args& shape, std::optional<DType> dtype, Device device, bool requires_grad) {
          return as_leaf(function(sizes_in(shape), dtype.value_or(float32), device), requires_grad);
        },
        "shape"_a, "dtype"_a = nb::none(), "device"_a = nb::none(), "requires_grad"_a = false,
        text("{}. The shape is a tuple, or one size for each argument.", doc).c_str());
    def_creator(
        scopes, text("{}_like", name).c_str(),
        [function = function](const Tensor& x, std::optional<DType> dtype, std::optional<Device> device, bool grad) {
          return as_leaf(function(x.shape(), dtype.value_or(x.dtype()), device.value_or(x.device())), grad);
        },
        text("{}, with the shape, dtype and device of `a`.", doc).c_str(), "a"_a);
  }
  scopes.root.def(
      "randint",
      [](int64_t low, std::optional<int64_t> high, const std::optional<Shape>& size, std::optional<DType> dtype,
         Device device) {
        return randint(high ? low : 0, high.value_or(low), size.value_or(Shape()), dtype.value_or(int64), device);
      },
      "low"_a, "high"_a = nb::none(), "size"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(),
      "device"_a = nb::none(), "Uniform integers from `low` up to `high`, or from 0 up to the only bound.");
  scopes.root.def("randperm", randperm, "n"_a, "0 to n - 1 in random order.");
}

}  // namespace

void bind_creation(Scopes& scopes) {
  bind_filled(scopes);
  bind_ranges(scopes);
  bind_random(scopes);
}

}  // namespace brim::python
