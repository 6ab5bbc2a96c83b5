// Taking tensors apart along an axis, and putting them together.

#include <limits>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"
#include "brim/ops/named_after.h"
#include "brim/ops/shape.h"

namespace brim {
namespace {

using namespace detail;

constexpr int64_t past_the_end = std::numeric_limits<int64_t>::max();

/// `start:stop:step` on one axis.
struct Range {
  int64_t axis = 0;
  Dim start = 0;
  Dim stop = past_the_end;
  int64_t step = 1;
  /// For indexing: the range must not come out empty, and `start` is the index.
  bool is_index = false;

  Attributes attributes() {
    return {{"axis", &axis}, {"start", &start}, {"stop", &stop}, {"step", &step}, {"is_index", &is_index}};
  }

  /// Shrinks `array` to the range, and returns the offset of its first element.
  int64_t narrow(std::string_view op, Array& array) const {
    check(step != 0 && step != any_size, "{}: the step must not be 0", op);
    const int index = normalize_axis(op, axis, array.rank());
    const int64_t size = array.sizes[index];
    if (size == any_size || start.hint() == any_size || stop.hint() == any_size) {
      array.sizes[index] = is_index ? 1 : any_size;
      return 0;
    }
    check<IndexError>(!is_index || (start.hint() >= -size && start.hint() < size),
                      "index {} is out of range for axis {} of size {}", start.hint(), index, size);
    const auto position = [&](int64_t given) {
      return std::clamp<int64_t>(given < 0 ? given + size : given, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
    };
    const int64_t first = position(start.hint());
    const int64_t span = step > 0 ? position(stop.hint()) - first : first - position(stop.hint());
    const int64_t count = is_index ? 1 : std::max<int64_t>(0, divide_up(span, std::abs(step)));
    const int64_t offset = count > 0 ? first * array.strides[index] : 0;
    array.sizes[index] = count;
    if (count > 1) array.strides[index] *= step;
    return offset;
  }

  /// Nothing unless its elements are adjacent.
  std::optional<Span> span_in(std::string_view op, Array array) const {
    const int index = normalize_axis(op, axis, array.rank());
    array.strides[index] = 1;
    const int64_t first = narrow(op, array);
    return step == 1 ? std::optional(Span{index, first, array.sizes[index]}) : std::nullopt;
  }

  Array part_of(std::string_view op, Array array) const {
    const int64_t offset = narrow(op, array);
    if (array.data != nullptr && array.count() > 0) array.data += offset * item_size(array.dtype);
    return array;
  }
};

Tensor update_range(const Tensor& x, const Tensor& values, const Range& range);

struct Slice : Range {
  static constexpr std::string_view name = "slice";
  static constexpr Traits traits{};

  Outputs infer(Arrays inputs) const {
    Array part = inputs[0];
    narrow(name, part);
    return {dense_like(name, inputs[0], part.dtype, part.sizes)};
  }
  std::optional<int64_t> view(const Array& input, Array& output) const {
    Array part = input;
    const int64_t offset = narrow(name, part);
    output.strides = part.strides;
    return part.count() > 0 ? offset : 0;
  }
  Capabilities capabilities(Arrays inputs) const { return {.slice = span_in(name, inputs[0])}; }
  Tensors gradient(const Backward& b) const {
    return {update_range(broadcast_zeros(b.shape(), b.dtype(), b.grad().device()), b.grad(), *this)};
  }
  void add_gradient(const Tensor& grad, Tensor& total) const {
    const Tensor sum = call(*this, {total}) + grad;
    if (is_symbolic(sum) || sum.requires_grad() || !is_exclusive(total)) {
      total = update_range(total, sum, *this);
    } else {
      copy_array(array_of(sum), part_of(name, array_of(total)));
    }
  }
};

struct UpdateSlice : Range {
  static constexpr std::string_view name = "update_slice";
  static constexpr Traits traits{.min_inputs = 2, .broadcasts = true};

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    const Array& values = inputs[1];
    check<TypeError>(x.dtype == values.dtype, "update_slice: cannot put {} into {}", values.dtype, x.dtype);
    Array part = x;
    narrow(name, part);
    check(broadcasts_to(values.sizes, part.sizes), "update_slice: shape {} does not broadcast to the slice's shape {}",
          values.sizes, part.sizes);
    const Array& model = is_broadcast(x) && values.rank() == x.rank() ? values : x;
    return {dense_array(name, x.dtype, x.device, x.sizes, memory_order(model))};
  }
  void run(Arrays inputs, Arrays outputs) const {
    copy_array(inputs[0], outputs[0]);
    copy_array(inputs[1], part_of(name, outputs[0]));
  }
  Capabilities capabilities(Arrays layouts) const {
    const auto save = [*this](Arrays inputs) {
      const Array part = part_of(name, inputs[0]);
      return std::function<void()>([part, old = dense_copy(part)] { copy_array(array_of(old), part); });
    };
    return {
        .update_slice = span_in(name, layouts[0]), .overwritable_input = 0, .writes_a_part = true, .save_part = save};
  }
  Tensors gradient(const Backward& b) const {
    return {b.needs(0) ? update_range(b.grad(), scalar_tensor(0, b.dtype()), *this) : Tensor(),
            b.needs(1) ? call(Slice{*this}, {b.grad()}) : Tensor()};
  }
};

struct Concatenate {
  static constexpr std::string_view name = "concatenate";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }

  Outputs infer(Arrays inputs) const {
    const int index = normalize_axis(name, axis, inputs[0].rank());
    Ints sizes = inputs[0].sizes;
    DType dtype = inputs[0].dtype;
    for (int i = 1; i < inputs.size(); ++i) {
      const Ints& next = inputs[i].sizes;
      bool fits = next.size() == sizes.size();
      for (int other = 0; fits && other < inputs[i].rank(); ++other) {
        fits = other == index || sizes_agree(sizes[other], next[other]);
        if (other != index && sizes[other] == any_size) sizes[other] = next[other];
      }
      check(fits, "concatenate: shapes {} and {} may differ on axis {} only", inputs[0].sizes, next, index);
      sizes[index] = add_sizes(name, sizes[index], next[index]);
      dtype = promote_types(dtype, inputs[i].dtype);
    }
    return {dense_like(name, inputs[0], dtype, sizes)};
  }

  void run(Arrays inputs, Arrays outputs) const {
    SmallVector<Array, 4> parts;
    int64_t start = 0;
    for (const Array* input : inputs) {
      const int64_t stop = start + input->sizes[normalize_axis(name, axis, input->rank())];
      parts.push_back(Range{axis, std::exchange(start, stop), stop}.part_of(name, outputs[0]));
    }
    Arrays::List destinations;
    for (const Array& part : parts) destinations.push_back(&part);
    copy_arrays(inputs, destinations);
  }

  Tensors gradient(const Backward& b) const {
    Tensors grads(b.input_count());
    Dim start = 0;
    for (int i = 0; i < b.input_count(); ++i) {
      const Dim stop = start + b.shape(i)[normalize_axis(name, axis, b.grad().ndim())];
      if (b.needs(i)) grads[i] = slice(b.grad(), axis, start, stop);
      start = stop;
    }
    return grads;
  }
};

BRIM_AT_STARTUP { register_ops<Slice, UpdateSlice, Concatenate>(); }

Tensor update_range(const Tensor& x, const Tensor& values, const Range& range) {
  return call(UpdateSlice{range}, {x, values});
}

/// The least integer stands for an unknown size, so as a position it gives way to its neighbour.
Dim as_position(const Dim& given) {
  return !given.is_symbolic() && given.hint() == any_size ? Dim(-past_the_end) : given;
}

Range make_range(int64_t axis, const std::optional<Dim>& start, const std::optional<Dim>& stop, int64_t step) {
  return {axis, as_position(start.value_or(step > 0 ? 0 : past_the_end)),
          as_position(stop.value_or(step > 0 ? past_the_end : -past_the_end)), std::max(step, -past_the_end)};
}

Range position_range(int64_t axis, const Dim& index) {
  return {.axis = axis, .start = as_position(index), .is_index = true};
}

}  // namespace

Tensor slice(const Tensor& x, int64_t axis, const std::optional<Dim>& start, const std::optional<Dim>& stop,
             int64_t step) {
  return call(Slice{make_range(axis, start, stop, step)}, {x});
}

Tensor update_slice(const Tensor& x, const Operand& values, int64_t axis, const std::optional<Dim>& start,
                    const std::optional<Dim>& stop, int64_t step) {
  return update_range(x, values.to_tensor("update_slice", x.dtype()).astype(x.dtype()),
                      make_range(axis, start, stop, step));
}

Tensor detail::slice_at(const Tensor& x, int64_t axis, const Dim& position) {
  return call(Slice{position_range(axis, position)}, {x});
}

Tensor detail::update_slice_at(const Tensor& x, const Tensor& values, int64_t axis, const Dim& position) {
  return update_range(x, values, position_range(axis, position));
}

Tensor flip(const Tensor& x, const Axes& axes) {
  Tensor result = x.value();
  const std::optional<Dim> end;  // GCC 12 takes a temporary one for uninitialised
  for (const int64_t axis : axes.resolve("flip", x.ndim())) result = slice(result, axis, end, end, -1);
  return result;
}

Tensor concatenate(const Tensors& tensors, int64_t axis) { return call_all(Concatenate{axis}, tensors)[0]; }

Tensor stack(const Tensors& tensors, int64_t axis) {
  Tensors expanded;
  for (const Tensor& tensor : tensors) {
    check(sizes_agree(array_of(tensor).sizes, array_of(tensors[0]).sizes), "stack: shapes {} and {} differ",
          array_of(tensors[0]).sizes, array_of(tensor).sizes);
    expanded.push_back(named_after("stack", [&] { return expand_dims(tensor, axis); }));
  }
  return named_after("stack", [&] { return concatenate(expanded, axis); });
}

}  // namespace brim
