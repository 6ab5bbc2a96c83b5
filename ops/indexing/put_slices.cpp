// Assignment at positions that a tensor gives, and the positions that a mask or counts stand for.

#include "brim/ops/indexing/put_slices.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/indexing.h"
#include "brim/ops/kernels.h"
#include "brim/ops/named_after.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim::detail {
namespace {

/// For each i below `size`: `size + j` for the last j at which the input is i, or else i. Taking these from the old
/// elements followed by the new ones makes an assignment, for every dtype and device.
struct LastWriters {
  static constexpr std::string_view name = "last_writers";
  static constexpr Traits traits{.has_gradient = false};
  Dim size = 0;

  Attributes attributes() { return {{"size", &size}}; }
  Outputs infer(Arrays inputs) const {
    check<TypeError>(inputs[0].dtype == int64 && inputs[0].rank() == 1,
                     "last_writers: the positions must be int64 with one axis, not {}", inputs[0]);
    return {dense_array(name, int64, inputs[0].device, {size.hint()})};
  }
  static void run(Arrays inputs, Arrays outputs) { kernels::last_writers[outputs[0].device](inputs[0], outputs[0]); }
};

Array slice_of(Array array, int axis, int64_t position) {
  array.data += position * array.strides[axis] * item_size(array.dtype);
  array.sizes[axis] = 1;
  return array;
}

struct PutSlices {
  static constexpr std::string_view name = "put_slices";
  static constexpr Traits traits{.min_inputs = 3, .keeps = Keeps::input(1)};
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }
  int axis_in(const Array& x) const { return normalize_axis(name, axis, x.rank()); }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check<TypeError>(is_integer(inputs[1].dtype) && inputs[1].rank() == 1,
                     "{}: the indices must be integers on one axis, not {}", name, inputs[1]);
    Ints sizes = x.sizes;
    sizes[axis_in(x)] = inputs[1].sizes[0];
    check(inputs[2].dtype == x.dtype && sizes_agree(inputs[2].sizes, sizes), "{}: the values must be {} {}, and are {}",
          name, x.dtype, sizes, inputs[2]);
    return {dense_like(name, x, x.dtype, x.sizes)};
  }

  /// A copy for each index pays while it costs less than a pass over the whole tensor.
  static bool goes_slice_by_slice(const Array& x, const Array& indices) {
    constexpr int64_t elements_per_copy = 256;
    return x.device.is_cpu() && x.count() > 0 && indices.count() <= 1 + x.count() / elements_per_copy;
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    if (goes_slice_by_slice(array_of(inputs[0]), array_of(inputs[1]))) return {};
    const int along = axis_in(array_of(inputs[0]));
    const Dim size = inputs[0].size(along);
    const Tensor writers = call(LastWriters{size}, {checked_positions(inputs[1], along, size)});
    return Tensors{take(concatenate({inputs[0], inputs[2]}, along), writers, along)};
  }

  /// The slices of `x` that the indices name. All are checked before any is written.
  std::vector<Array> targets(const Array& x, const Array& indices) const {
    const int along = axis_in(x);
    const int64_t size = x.sizes[along];
    std::vector<Array> slices;
    for (int64_t i = 0; i < indices.sizes[0]; ++i) {
      const Scalar given = Scalar::load(indices.dtype, slice_of(indices, 0, i).data);
      const auto index = given.to<int64_t>();
      check<IndexError>(given.fits(int64) && index >= -size && index < size,
                        "index: index {} is out of range for axis {} of size {}", given, along, size);
      slices.push_back(slice_of(x, along, index < 0 ? index + size : index));
    }
    return slices;
  }

  void run(Arrays inputs, Arrays outputs) const {
    const std::vector<Array> slices = targets(outputs[0], inputs[1]);
    copy_array(inputs[0], outputs[0]);
    for (int64_t i = 0; i < std::ssize(slices); ++i) copy_array(slice_of(inputs[2], axis_in(inputs[0]), i), slices[i]);
  }

  Capabilities capabilities(Arrays /*inputs*/) const {
    const auto save = [*this](Arrays inputs) {
      const std::vector<Array> slices = targets(inputs[0], inputs[1]);
      Tensors old;
      for (const Array& slice : slices) old.push_back(dense_copy(slice));
      return std::function<void()>([slices, old] {
        for (size_t i = 0; i < old.size(); ++i) copy_array(array_of(old[i]), slices[i]);
      });
    };
    return {.overwritable_input = 0, .writes_a_part = true, .save_part = save};
  }

  Tensors gradient(const Backward& b) const {
    const Tensor& grad = b.grad();
    const int along = axis_in(array_of(grad));
    Tensors grads(3);
    if (b.needs(0))
      grads[0] = call(*this, {grad, b.input(1), broadcast_zeros(b.shape(2), grad.dtype(), grad.device())});
    if (!b.needs(2)) return grads;
    const Dim size = grad.size(along);
    const Tensor positions = checked_positions(b.input(1), along, size);
    const Tensor is_last = take(call(LastWriters{size}, {positions}), positions, 0) ==
                           arange(size, size + positions.size(0), 1, int64, grad.device());
    Shape shape(grad.ndim(), 1);
    shape[along] = positions.size(0);
    grads[2] = where(reshape(is_last, shape), take(grad, positions, along), 0);
    return grads;
  }
};

/// The total has reached the host already, so the host does the rest too.
struct RepeatedPositions {
  static constexpr std::string_view name = "repeated_positions";
  static constexpr Traits traits{.has_gradient = false};
  Dim total = 0;

  Attributes attributes() { return {{"total", &total}}; }
  Outputs infer(Arrays inputs) const {
    check<TypeError>(!is_inexact(inputs[0].dtype) && inputs[0].rank() == 1,
                     "{}: the counts must be bools or integers on one axis, not {}", name, inputs[0]);
    check(total.hint() >= 0 || total.hint() == any_size, "{}: a count is negative", name);
    return {dense_array(name, int64, inputs[0].device, {total.hint()})};
  }

  static void run(Arrays inputs, Arrays outputs) {
    const int64_t length = inputs[0].sizes[0];
    const int64_t count = outputs[0].sizes[0];
    const Tensor counts = share(inputs[0], nullptr).readable(inputs[0].dtype == bool_ ? bool_ : int64);
    const Tensor positions = allocate(dense_array(name, int64, Device(), {count + 1}));
    auto* out = array_of(positions).as<int64_t>();
    int64_t found = 0;
    if (inputs[0].dtype == bool_) {
      // No branch on the data, which a processor could not predict.
      const auto* flags = array_of(counts).as<uint8_t>();
      for (int64_t i = 0; i < length && found <= count; found += flags[i++]) out[found] = i;
    } else {
      for (int64_t i = 0; i < length; ++i) {
        const int64_t times = array_of(counts).as<int64_t>()[i];
        check(times >= 0 && times <= count - found, "{}: a count is negative, or their sum is not {}", name, count);
        std::fill_n(out + std::exchange(found, found + times), times, i);
      }
    }
    check(found == count, "{}: the sum of the counts is not {}", name, count);
    Array filled = array_of(positions);
    filled.sizes[0] = count;
    copy_array(filled, outputs[0]);
  }
};

BRIM_AT_STARTUP { register_ops<LastWriters, PutSlices, RepeatedPositions>(); }

}  // namespace

Tensor put_slices(const Tensor& x, const Tensor& indices, const Tensor& values, int axis) {
  return call(PutSlices{axis}, {x, indices, values});
}

bool put_slices_in_place(const Tensor& x, const Tensor& indices, const Tensor& values, int axis) {
  const Arrays::List inputs{&array_of(x), &array_of(indices), &array_of(values)};
  if (!PutSlices::goes_slice_by_slice(*inputs[0], *inputs[1])) return false;
  PutSlices{axis}.run(inputs, Arrays::List{inputs[0]});
  return true;
}

// By looking them up in 0, 1, 2, ...
Tensor checked_positions(const Tensor& indices, int axis, const Dim& size) {
  Shape shape(axis + 1, 1);  // so that an error names the right axis
  shape[axis] = size;
  const Tensor all = reshape(arange(size, int64, indices.device()), shape);
  return reshape(take_slices(all, flatten(indices), axis, CalledFrom::index), indices.shape());
}

Tensor repeated_positions(std::string_view op, const Tensor& counts) {
  return named_after(op, [&] {
    // What a trace can read now needs no stage of its own.
    const TracerScope scope(is_constant(counts) ? nullptr : current_tracer());
    return call(RepeatedPositions{size_from_data(sum(counts).astype(int64))}, {counts});
  });
}

}  // namespace brim::detail
