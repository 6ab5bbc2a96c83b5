#include "brim/framework/op.h"

#include "brim/framework/util/check.h"

namespace brim::detail {

void fail_for_kernel(std::string_view name, Device device) {
  fail<Error>("{}: there is no kernel for device {}", name, device);
}

void Op::run(Arrays /*inputs*/, Arrays outputs) const { fail_for_kernel(name(), outputs[0].device); }

Kernel Op::prepare(Arrays /*inputs*/, Arrays /*outputs*/) const {
  return [this](Arrays inputs, Arrays outputs) { run(inputs, outputs); };
}

SmallVector<Dim*, 16> dims_of(const Attributes& attributes) {
  SmallVector<Dim*, 16> dims;
  for (const Attribute& attribute : attributes) {
    if (Dim* const* dim = std::get_if<Dim*>(&attribute.member)) dims.push_back(*dim);
    if (Shape* const* shape = std::get_if<Shape*>(&attribute.member)) {
      for (Dim& dim : **shape) dims.push_back(&dim);
    }
  }
  return dims;
}

SmallVector<Subgraph*, 2> bodies_of(const Op& op) {
  SmallVector<Subgraph*, 2> bodies;
  for (const Attribute& attribute : op.read_attributes()) {
    if (Subgraph* const* body = std::get_if<Subgraph*>(&attribute.member)) bodies.push_back(*body);
  }
  return bodies;
}

Device common_device(std::string_view op, Arrays inputs) {
  const Array* first = nullptr;
  for (const Array* input : inputs) {
    if (input->rank() == 0 && input->device.is_cpu()) continue;
    if (first == nullptr) first = input;
    check(input->device == first->device, "{}: the inputs are on {} and on {}; move one with `to`", op, first->device,
          input->device);
  }
  return first != nullptr ? first->device : Device();
}

Outputs infer_checked(const Op& op, Arrays inputs) {
  const Traits traits = op.traits();
  if (inputs.size() < traits.min_inputs || inputs.size() > traits.max_inputs) {
    const bool too_few = inputs.size() < traits.min_inputs;
    fail("{}: takes {} {} inputs and was given {}", op.name(), too_few ? "at least" : "at most",
         too_few ? traits.min_inputs : traits.max_inputs, inputs.size());
  }
  if (!traits.holds_graphs) common_device(op.name(), inputs);
  return op.infer(inputs);
}

}  // namespace brim::detail
