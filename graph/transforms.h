#pragma once

#include "brim/graph/control.h"

// Functions of functions. Their arguments and results may be nested tensors, and they work eagerly and in graphs.
namespace brim {

/// The axis along which each argument is mapped: one for all, or one for each. `std::nullopt` passes one on whole.
class MappedAxes {
 public:
  MappedAxes(int64_t all) : each_{all} {}
  MappedAxes(std::initializer_list<std::optional<int64_t>> each) : each_(each) {}

  std::optional<int64_t> of(size_t argument, size_t count) const;

 private:
  std::vector<std::optional<int64_t>> each_;
};

namespace detail {

// The same on flat lists of tensors.

/// `axes` has an entry for each input. The results have the batch on `out_axis`.
Tensors vmap_flat(const TensorFunction& function, const Tensors& inputs,
                  const std::vector<std::optional<int64_t>>& axes, int64_t out_axis);
/// The results, and then their tangents.
Tensors jvp_flat(const TensorFunction& function, const Tensors& primals, const Tensors& tangents);
/// The gradient of a function's one result, for each input.
Tensors grad_flat(const TensorFunction& function, const Tensors& inputs);
Tensors recompute_flat(const TensorFunction& function, const Tensors& inputs);

/// A call of `function` with nested arguments, as one on flat lists. `flat` may outlive it.
template <class Function, class... Args>
struct FlatCall {
  using Arguments = std::tuple<AsValue<Args>...>;
  using Result = AsValue<std::decay_t<std::invoke_result_t<const Function&, AsValue<Args>...>>>;

  explicit FlatCall(const Function& function, const Args&... args) : inputs(arguments.flatten(Arguments(args...))) {
    flat = [function, given = arguments, found = results](const Tensors& tensors) {
      return found->flatten(std::apply(function, given.rebuild(tensors)));
    };
  }

  Structure<Arguments> arguments{""};
  std::shared_ptr<Structure<Result>> results =
      std::make_shared<Structure<Result>>("the results of the function must differ in their tensors alone");
  Tensors inputs;
  TensorFunction flat;
};

}  // namespace detail

/// A function that applies `function` to each slice of its arguments along an axis, as one batched computation.
/// Each sample draws its own random numbers.
template <class Function>
auto vmap(Function function, const MappedAxes& in_axes = 0, int64_t out_axes = 0) {
  return [=](const auto&... args) {
    const detail::FlatCall call(function, args...);
    std::vector<std::optional<int64_t>> axes;
    size_t position = 0;
    std::string unused;
    (axes.insert(axes.end(), detail::tensors_in(args, unused).size(), in_axes.of(position++, sizeof...(args))), ...);
    return call.results->rebuild(detail::vmap_flat(call.flat, call.inputs, axes, out_axes));
  };
}

/// `function(primals)`, and how fast that changes as `primals` move along `tangents`.
template <class Function, class Primals = Tensors, class Tangents = Tensors>
auto jvp(const Function& function, const Primals& primals, const Tangents& tangents) {
  const detail::FlatCall call(function, primals);
  std::string unused;
  const Tensors found = detail::jvp_flat(call.flat, call.inputs, detail::tensors_in(tangents, unused));
  return std::pair(call.results->rebuild(found), call.results->rebuild(found, call.results->count()));
}

/// A function that gives the gradient of `function`, whose result has one element, for its first argument.
template <class Function>
auto grad(Function function) {
  return [=](const auto& first, const auto&... rest) {
    const detail::FlatCall call([&](const auto& varied) { return function(varied, rest...); }, first);
    return std::get<0>(call.arguments.rebuild(detail::grad_flat(call.flat, call.inputs)));
  };
}

/// `function`, which now keeps only its arguments for the backward pass, and there runs again. It then sees the same
/// weights and random numbers, and assigns to no cell. So what it captures by reference must still be there.
template <class Function>
auto recompute(Function function) {
  return [=](const auto&... args) {
    const detail::FlatCall call(function, args...);
    return call.results->rebuild(detail::recompute_flat(call.flat, call.inputs));
  };
}

}  // namespace brim
