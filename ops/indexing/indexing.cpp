#include "brim/ops/indexing.h"

#include "brim/framework/util/check.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/kernels.h"
#include "brim/ops/shape.h"

namespace brim {
namespace detail {
namespace {

/// The shape of what `indices` picks from `x`.
Ints picked_sizes(std::string_view op, const Array& x, const Array& indices, int axis) {
  check<TypeError>(is_integer(indices.dtype), "{}: indices must be integers, not {}", op, indices.dtype);
  check(indices.rank() == x.rank(), "{}: indices of shape {} must have as many axes as the input of shape {}", op,
        indices.sizes, x.sizes);
  Ints sizes = x.sizes;
  sizes[axis] = 1;
  for (int i = 0; i < x.rank(); ++i) {
    check(sizes[i] == 1 || indices.sizes[i] == 1 || sizes_agree(sizes[i], indices.sizes[i]),
          "{}: indices of shape {} and the input of shape {} must broadcast on every axis but {}", op, indices.sizes,
          x.sizes, axis);
  }
  return broadcast_sizes(op, sizes, indices.sizes);
}

/// In the order of `CalledFrom`.
constexpr std::array<std::string_view, 7> caller_names{"itself",   "take",          "index",  "embedding",
                                                       "nll_loss", "cross_entropy", "lengths"};

/// How indices point into an axis.
struct Lookup {
  int64_t axis = 0;
  bool allow_negative = true;
  CalledFrom caller = CalledFrom::itself;

  Attributes attributes() {
    return {{"axis", &axis}, {"allow_negative", &allow_negative}, {"caller", Choice(&caller, caller_names)}};
  }

  std::string_view shown_name(std::string_view own) const {
    return caller == CalledFrom::itself ? own : caller_names[static_cast<size_t>(caller)];
  }
  IndexedAxis indexed_axis(std::string_view op, const Array& x) const {
    const bool has_labels = !allow_negative && caller != CalledFrom::embedding;
    return {shown_name(op), normalize_axis(op, axis, x.rank()), allow_negative,
            caller == CalledFrom::lengths ? "length"
            : has_labels                  ? "label"
                                          : "index"};
  }
  std::optional<LabelLookup> labels(Arrays inputs) const {
    if (allow_negative || (caller != CalledFrom::nll_loss && caller != CalledFrom::cross_entropy)) return {};
    const int classes = normalize_axis("loss", axis, inputs[0].rank());
    Ints rows = inputs[0].sizes;
    rows[classes] = 1;
    if (inputs[1].sizes != rows || inputs[inputs.size() - 1].sizes != rows) return {};
    return LabelLookup{classes, caller, inputs.size() > 2};
  }
};

/// `grad` added into zeros of `shape`. A graph that drops the lookup and keeps this refuses the same indices.
Tensor lookup_gradient(const Lookup& lookup, const Shape& shape, const Tensor& indices, const Tensor& grad);

struct TakeAlongAxis : Lookup {
  static constexpr std::string_view name = "take_along_axis";
  static constexpr Traits traits{.min_inputs = 2, .keeps = Keeps::input(1), .broadcasts = true};

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    const Array& indices = inputs[1];
    const Ints sizes = picked_sizes(shown_name(name), x, indices, normalize_axis(name, axis, x.rank()));
    return {dense_like(name, sizes == indices.sizes ? indices : x, x.dtype, sizes)};
  }

  void run(Arrays inputs, Arrays outputs) const {
    kernels::take_along_axis[outputs[0].device](indexed_axis(name, inputs[0]), inputs[0], inputs[1], outputs[0]);
  }

  Capabilities capabilities(Arrays inputs) const { return {.labels = labels(inputs)}; }

  Tensors gradient(const Backward& backward) const {
    const Tensor& grad = backward.grad();
    const int indexed = normalize_axis(name, axis, grad.ndim());
    Shape shape = grad.shape();
    shape[indexed] = backward.shape()[indexed];
    return {lookup_gradient(*this, shape, backward.input(1), grad), Tensor()};
  }
};

struct ScatterAdd : Lookup {
  static constexpr std::string_view name = "scatter_add";
  static constexpr Traits traits{.min_inputs = 3, .keeps = Keeps::input(1), .broadcasts = true};

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    const Array& indices = inputs[1];
    const Array& updates = inputs[2];
    const int indexed = normalize_axis(name, axis, x.rank());
    const Ints picked = picked_sizes(name, x, indices, indexed);
    Ints sizes = x.sizes;
    sizes[indexed] = picked[indexed];
    check(sizes_agree(picked, sizes), "{}: indices of shape {} must broadcast to {}", name, indices.sizes, sizes);
    check(broadcasts_to(updates.sizes, sizes), "{}: updates of shape {} must broadcast to {}", name, updates.sizes,
          sizes);
    check<TypeError>(updates.dtype == x.dtype, "{}: the updates are {} and must be {}, like the input", name,
                     updates.dtype, x.dtype);
    return {dense_like(name, is_broadcast(x) ? indices : x, x.dtype, x.sizes)};
  }

  void run(Arrays inputs, Arrays outputs) const {
    kernels::scatter_add[outputs[0].device](indexed_axis(name, inputs[0]), inputs[0], inputs[1], inputs[2], outputs[0]);
  }

  Capabilities capabilities(Arrays inputs) const {
    return {.labels = labels(inputs), .overwritable_input = 0, .writes_a_part = true};
  }

  Tensors gradient(const Backward& backward) const {
    const Tensor& grad = backward.grad();
    return {backward.needs(0) ? grad : Tensor(), Tensor(),
            backward.needs(2) ? call(TakeAlongAxis{*this}, {grad, backward.input(1)}) : Tensor()};
  }
};

Tensor lookup_gradient(const Lookup& lookup, const Shape& shape, const Tensor& indices, const Tensor& grad) {
  return call(ScatterAdd{lookup}, {broadcast_zeros(shape, grad.dtype(), grad.device()), indices, grad});
}

struct Embedding {
  static constexpr std::string_view name = "embedding";
  static constexpr Traits traits{.min_inputs = 2, .keeps = Keeps::input(1)};

  int64_t frozen_row = -1;

  Attributes attributes() { return {{"frozen_row", &frozen_row}}; }

  Outputs infer(Arrays inputs) const {
    const Array& table = inputs[0];
    const Array& indices = inputs[1];
    check<TypeError>(is_integer(indices.dtype), "{}: indices must be integers, not {}", name, indices.dtype);
    check(table.rank() == 2 && indices.rank() == 1, "{}: takes a matrix and a vector of indices, not shapes {} and {}",
          name, table.sizes, indices.sizes);
    return {dense_array(name, table.dtype, table.device, {indices.sizes[0], table.sizes[1]})};
  }

  void run(Arrays inputs, Arrays outputs) const {
    Array column = inputs[1];
    column.sizes.push_back(1);
    column.strides.push_back(1);
    kernels::take_along_axis[outputs[0].device]({.op = name, .axis = 0, .allows_negative = false}, inputs[0], column,
                                                outputs[0]);
  }

  Tensors gradient(const Backward& backward) const {
    const Tensor column = expand_dims(backward.input(1), 1);
    const Tensor grad =
        frozen_row < 0 ? backward.grad() : where(column.astype(int64) == frozen_row, 0, backward.grad());
    return {lookup_gradient({0, false, CalledFrom::embedding}, backward.shape(), column, grad), Tensor()};
  }
};

BRIM_AT_STARTUP { register_ops<TakeAlongAxis, ScatterAdd, Embedding>(); }

}  // namespace

Tensor take_labels(const Tensor& x, const Tensor& labels, int64_t axis, CalledFrom caller) {
  return call(TakeAlongAxis{{axis, false, caller}}, {x, labels});
}

Tensor take_rows(const Tensor& table, const Tensor& indices, int64_t frozen_row) {
  return call(Embedding{frozen_row}, {table, indices});
}

Tensor take_slices(const Tensor& x, const Tensor& indices, int64_t axis, CalledFrom caller) {
  const int indexed = normalize_axis("take", axis, x.ndim());
  Shape along_axis(x.ndim(), 1);
  along_axis[indexed] = indices.numel();
  Tensor taken = call(TakeAlongAxis{{indexed, true, caller}}, {x, reshape(indices, along_axis)});
  if (indices.ndim() == 1) return taken;

  const Shape outer = x.shape();
  const Shape inner = indices.shape();
  Shape shape(outer.begin(), outer.begin() + indexed);
  shape.append(inner.begin(), inner.end());
  shape.append(outer.begin() + indexed + 1, outer.end());
  return reshape(taken, shape);
}

}  // namespace detail

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  return detail::call(detail::TakeAlongAxis{{axis}}, {x, indices});
}

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return detail::take_slices(x, indices, axis, detail::CalledFrom::take);
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis) {
  return detail::call(detail::ScatterAdd{{axis}}, {x, indices, updates});
}

}  // namespace brim
