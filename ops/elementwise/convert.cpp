// Changes of dtype, device and layout.

#include "brim/framework/state/cell.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/shape.h"

namespace brim {
namespace {

using namespace detail;

struct Cast {
  static constexpr std::string_view name = "astype";
  static constexpr Traits traits{};
  DType dtype = float32;

  Attributes attributes() { return {{"dtype", &dtype}}; }
  Outputs infer(Arrays inputs) const { return {broadcast_layout(name, inputs, dtype)}; }
  void program(Arrays inputs, Program& program) const { program.store(program.load(0, inputs[0].dtype).cast(dtype)); }
  // The tape converts every gradient to its input's dtype.
  static Tensors gradient(const Backward& b) { return {b.grad()}; }
};

struct ToDevice {
  static constexpr std::string_view name = "to_device";
  static constexpr Traits traits{};
  Device device;

  Attributes attributes() { return {{"device", &device}}; }
  Outputs infer(Arrays inputs) const {
    Array output = broadcast_layout(name, inputs, inputs[0].dtype);
    output.device = device;
    return {output};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    if (inputs[0].device() != device) return {};
    return Tensors{inputs[0]};
  }
  static void run(Arrays inputs, Arrays outputs) { copy_array(inputs[0], outputs[0]); }
  // The tape moves every gradient to its input's device.
  static Tensors gradient(const Backward& b) { return {b.grad()}; }
};

struct Detach {
  static constexpr std::string_view name = "detach";
  static constexpr Traits traits{.has_gradient = false};

  static Outputs infer(Arrays inputs) { return {broadcast_layout(name, inputs, inputs[0].dtype)}; }
  static std::optional<Tensors> expand(std::span<const Tensor> inputs) { return Tensors{inputs[0]}; }
};

BRIM_AT_STARTUP { register_ops<Cast, ToDevice, Detach>(); }

}  // namespace

Tensor Tensor::astype(DType dtype) const { return dtype == this->dtype() ? value() : call(Cast{dtype}, {*this}); }

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return value();
  require_available(device);
  return call(ToDevice{device}, {*this});
}

Tensor Tensor::detach() const {
  Tensor content = value();
  return is_symbolic(content) ? call(Detach{}, {content}) : with_history(std::move(content));
}

Tensor Tensor::readable(DType dtype) const {
  const Tensor content = value();
  const Array& array = array_with_data(content);
  if (array.device.is_cpu() && array.dtype == dtype && is_dense(array, axis_range(0, array.rank()))) {
    return with_history(content);
  }
  Tensor result = allocate(dense_array("astype", dtype, Device(), array.sizes));
  copy_array(array, array_of(result));
  return result;
}

void Tensor::assign(const Operand& value) const {
  check(is_cell(),
        "assign: only a cell (a Parameter, a Buffer, or a leaf that requires a gradient) can be assigned; "
        "give any other handle a new value with =");
  Tensor content = value.to_tensor("assign", dtype());
  const TracerScope scope(content);
  const auto untaped = no_grad();
  const Ints& given = array_of(content).sizes;
  check(broadcasts_to(given, impl_->array.sizes), "assign: shape {} does not broadcast to the cell's shape {}", given,
        impl_->array.sizes);
  // A traced value may have another shape at the next call.
  if (is_symbolic(content) || given != impl_->array.sizes) content = broadcast_to(content, shape());
  impl_->cell->write(content.astype(dtype()).to(device()));
}

}  // namespace brim
