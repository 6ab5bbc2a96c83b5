#pragma once

#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/kernels.h"
#include "brim/ops/neural/window.h"

// A separable operator is linear and treats each axis on its own. Beside the usual members, its definition has
// `gradient_name` and `AxisMap map(int axis, const Array& input, const Array& output)`, from which its kernel and
// all its derivatives follow.

namespace brim::detail {

template <class Definition>
AxisMaps maps_of(const Definition& definition, const Array& input, const Array& output) {
  AxisMaps maps;
  if (input.count() == 0 || output.count() == 0) return maps;
  for (int axis = 0; axis < input.rank(); ++axis) maps.push_back(definition.map(axis, input, output));
  return maps;
}

/// The gradient of a separable operator, whose own gradient is that operator.
template <class Forward>
struct Adjoint {
  static constexpr std::string_view name = Forward::gradient_name;
  static constexpr Traits traits{};

  Forward forward;
  Shape input_shape;

  Attributes attributes() {
    Attributes all = forward.attributes();
    all.push_back({"input_shape", &input_shape});
    return all;
  }

  Outputs infer(Arrays inputs) const {
    const Array& grad = inputs[0];
    check<TypeError>(is_inexact(grad.dtype), "{}: a gradient is floating or complex, not {}", name, grad.dtype);
    check(std::ssize(input_shape) == grad.rank(), "{}: input_shape {} must have the {} axes of the gradient", name,
          input_shape, grad.rank());
    const Array input = dense_like(name, grad, grad.dtype, input_shape.hints());
    const Ints expected = forward.infer(Arrays::List{&input})[0].sizes;
    check(sizes_agree(grad.sizes, expected), "{}: for input_shape {} the gradient must have shape {}, not {}", name,
          input_shape, expected, grad.sizes);
    return {input};
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const {
    AxisMaps maps = maps_of(forward, outputs[0], inputs[0]);
    for (AxisMap& map : maps) {
      for (Run& run : map) {
        std::swap(run.to, run.from);
        std::swap(run.to_step, run.from_step);
      }
    }
    return kernels::resample[outputs[0].device](std::move(maps), 0);
  }

  Capabilities capabilities(Arrays inputs) const {
    if constexpr (requires { &Forward::capabilities; }) {
      const Array input = infer(inputs)[0];
      std::optional<Gather> gather = forward.capabilities(Arrays::List{&input}).gather;
      if (gather) gather->is_adjoint = true;
      return {.gather = std::move(gather)};
    }
    return {};
  }

  Tensors gradient(const Backward& backward) const {
    // An operator that also adds constants is not its own derivative.
    if constexpr (requires { forward.linear_part(); }) {
      return {call(forward.linear_part(), {backward.grad()})};
    } else {
      return {call(forward, {backward.grad()})};
    }
  }
};

template <class Forward>
Tensors adjoint_of(const Forward& forward, const Backward& backward) {
  return {call(Adjoint<Forward>{forward, backward.shape()}, {backward.grad()})};
}

/// The entry for `axis` of (batch, channel, spatial...), from a list with one for all spatial axes or one for each.
template <class List>
const auto& spatial_entry(const List& list, int axis) {
  return list[list.size() == 1 ? 0 : axis - 2];
}

/// Checks that `x` is (batch, channel, spatial...) and that the list `attribute`, of `count` entries, suits it.
inline void check_spatial_list(std::string_view op, const Array& x, std::string_view attribute, size_t count) {
  const size_t axes = spatial_rank(op, x);
  check(count == 1 || count == axes, "{}: {} has {} entries; give one, or one for each of {} spatial axes", op,
        attribute, count, axes);
  check(std::count(x.sizes.begin() + 2, x.sizes.end(), 0) == 0, "{}: the input {} must have no empty spatial axis", op,
        x);
}

}  // namespace brim::detail
