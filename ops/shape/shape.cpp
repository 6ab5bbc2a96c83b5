// Operators that rearrange axes, and share their input's memory where they can.

#include "brim/ops/shape.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/define.h"

namespace brim {
namespace {

using namespace detail;

struct Reshape {
  static constexpr std::string_view name = "reshape";
  static constexpr Traits traits{.attribute_input = "shape"};
  Shape shape;

  Attributes attributes() { return {{"shape", &shape}}; }

  Outputs infer(Arrays inputs) const {
    Ints sizes = shape.hints();
    check(std::count(sizes.begin(), sizes.end(), -1) <= 1, "reshape: shape {} has more than one -1", shape);
    const int64_t count = element_count(name, inputs[0].sizes);
    if (int64_t* rest = std::find(sizes.begin(), sizes.end(), -1); rest != sizes.end()) {
      *rest = 1;
      const int64_t known = element_count(name, sizes);
      check(known != 0, "reshape: the -1 in shape {} could be any size", shape);
      *rest = count == any_size || known == any_size ? any_size : count / known;
    }
    check(sizes_agree(element_count(name, sizes), count),
          "reshape: shape {} has {} elements, which do not fit shape {}", inputs[0].sizes, count, shape);
    return {dense_array(name, inputs[0].dtype, inputs[0].device, sizes)};
  }

  /// Works inwards out: each new axis must lie within a run of old axes that one stride steps through.
  static std::optional<int64_t> view(const Array& input, Array& output) {
    if (input.count() == 0) return 0;
    Ints strides = output.strides;
    int old_axis = input.rank();
    int64_t run = 1;  // what is left of the current run
    int64_t stride = 1;
    for (int axis = output.rank(); axis-- > 0;) {
      const int64_t size = output.sizes[axis];
      while (run % size != 0) {
        if (input.sizes[--old_axis] == 1) continue;
        if (run == 1) stride = input.strides[old_axis];
        if (input.strides[old_axis] != stride * run) return {};
        run *= input.sizes[old_axis];
      }
      strides[axis] = stride;
      stride *= size;
      run /= size;
    }
    output.strides = strides;
    return 0;
  }

  static void run(Arrays inputs, Arrays outputs) {
    Array destination = dense_array(name, inputs[0].dtype, inputs[0].device, inputs[0].sizes);
    destination.data = outputs[0].data;
    copy_array(inputs[0], destination);
  }

  static Tensors gradient(const Backward& b) { return {reshape(b.grad(), b.shape())}; }
};

struct Transpose {
  static constexpr std::string_view name = "transpose";
  static constexpr Traits traits{};
  Ints axes;

  Attributes attributes() { return {{"axes", &axes}}; }

  Ints permute(const Ints& values) const {
    const auto rank = static_cast<int>(values.size());
    check(axes.size() == values.size(), "transpose: axes {} must name each of the {} axes once", axes, rank);
    Ints result;
    for (const int64_t axis : normalize_axes(name, axes, rank)) result.push_back(values[axis]);
    return result;
  }

  Outputs infer(Arrays inputs) const {
    return {dense_array(name, inputs[0].dtype, inputs[0].device, permute(inputs[0].sizes))};
  }
  std::optional<int64_t> view(const Array& input, Array& output) const {
    output.strides = permute(input.strides);
    return 0;
  }
  Tensors gradient(const Backward& b) const {
    const int rank = b.grad().ndim();
    Ints inverse(rank);
    for (int i = 0; i < rank; ++i) inverse[normalize_axis(name, axes[i], rank)] = i;
    return {transpose(b.grad(), inverse)};
  }
};

struct BroadcastTo {
  static constexpr std::string_view name = "broadcast_to";
  static constexpr Traits traits{.broadcasts = true, .attribute_input = "shape"};
  Shape shape;

  Attributes attributes() { return {{"shape", &shape}}; }

  Outputs infer(Arrays inputs) const {
    const Ints sizes = shape.hints();
    check(broadcasts_to(inputs[0].sizes, sizes), "broadcast_to: shape {} does not broadcast to {}", inputs[0].sizes,
          sizes);
    return {dense_array(name, inputs[0].dtype, inputs[0].device, sizes)};
  }
  static std::optional<int64_t> view(const Array& input, Array& output) {
    output.strides = input.sizes == output.sizes ? input.strides : broadcast_strides(input, output.sizes);
    return 0;
  }
  static Tensors gradient(const Backward& b) { return {b.grad()}; }
};

BRIM_AT_STARTUP { register_ops<Reshape, Transpose, BroadcastTo>(); }

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) { return call(Reshape{shape}, {x}); }
Tensor broadcast_to(const Tensor& x, const Shape& shape) { return call(BroadcastTo{shape}, {x}); }
Tensor transpose(const Tensor& x, const Ints& axes) { return call(Transpose{axes}, {x}); }

Tensor transpose(const Tensor& x) {
  Ints axes = axis_range(0, x.ndim());
  std::reverse(axes.begin(), axes.end());
  return transpose(x, axes);
}

Tensor swapaxes(const Tensor& x, int64_t first, int64_t second) {
  Ints axes = axis_range(0, x.ndim());
  std::swap(axes[normalize_axis("swapaxes", first, x.ndim())], axes[normalize_axis("swapaxes", second, x.ndim())]);
  return transpose(x, axes);
}

Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination) {
  return moveaxis(x, Ints{source}, Ints{destination});
}

Tensor moveaxis(const Tensor& x, const Ints& sources, const Ints& destinations) {
  check(sources.size() == destinations.size(), "moveaxis: sources {} and destinations {} must be equally many", sources,
        destinations);
  const Ints from = normalize_axes("moveaxis", sources, x.ndim());
  const Ints to = normalize_axes("moveaxis", destinations, x.ndim());
  Ints axes(x.ndim(), -1);
  for (size_t i = 0; i < from.size(); ++i) axes[to[i]] = from[i];
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::count(from.begin(), from.end(), axis) == 0) *std::find(axes.begin(), axes.end(), -1) = axis;
  }
  return transpose(x, axes);
}

Tensor flatten(const Tensor& x, int64_t start_axis, int64_t end_axis) {
  if (x.ndim() == 0) return reshape(x, {1});
  const int first = normalize_axis("flatten", start_axis, x.ndim());
  const int last = normalize_axis("flatten", end_axis, x.ndim());
  check(first <= last, "flatten: start_axis {} comes after end_axis {}", start_axis, end_axis);
  Shape shape = x.shape();
  for (int axis = last; axis > first; --axis) {
    shape[first] *= shape[axis];
    shape.erase_at(axis);
  }
  return reshape(x, shape);
}

Tensor expand_dims(const Tensor& x, int64_t axis) { return expand_dims(x, Ints{axis}); }

Tensor expand_dims(const Tensor& x, const Ints& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : Axes(axes).resolve("expand_dims", x.ndim() + static_cast<int>(axes.size()))) {
    shape.insert_at(axis, 1);
  }
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, const std::optional<Axes>& axes) {
  const Ints candidates = axes.value_or(Axes()).resolve("squeeze", x.ndim());
  Shape shape = x.shape();
  for (size_t i = candidates.size(); i-- > 0;) {
    const Dim& size = shape[candidates[i]];
    // A named axis needs no guard: reshape refuses any other size.
    check(!axes || sizes_agree(size.hint(), 1), "squeeze: axis {} has size {} and not 1", candidates[i], size.hint());
    if (axes || size == 1) shape.erase_at(candidates[i]);
  }
  return reshape(x, shape);
}

Tensor Tensor::reshape(const Shape& shape) const { return brim::reshape(*this, shape); }
Tensor Tensor::transpose() const { return brim::transpose(*this); }
Tensor Tensor::transpose(const Ints& axes) const { return brim::transpose(*this, axes); }
Tensor Tensor::transpose(int64_t first, int64_t second) const { return swapaxes(*this, first, second); }

}  // namespace brim
