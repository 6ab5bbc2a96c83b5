#include "brim/framework/util/check.h"
#include "brim/graph/control/body.h"

namespace brim::detail {
namespace {

Array row_of(Array array, int64_t index) {
  if (array.data != nullptr) array.data += index * array.strides[0] * item_size(array.dtype);
  array.sizes.erase_at(0);
  array.strides.erase_at(0);
  return array;
}

Layouts body_inputs(const Scan& scan, Arrays inputs) {
  Layouts layouts = layouts_from(inputs);
  for (int64_t i = scan.carries; i < scan.carries + scan.sequences; ++i) layouts[i] = row_of(layouts[i], 0);
  return layouts;
}

}  // namespace

int64_t length_of(std::span<const Array> sequences) {
  int64_t length = any_size;
  for (const Array& x : sequences) {
    check(x.rank() > 0, "scan: a tensor of xs has no axis to loop over");
    check(sizes_agree(x.sizes[0], length), "scan: the tensors of xs have {} and {} rows", length, x.sizes[0]);
    if (length == any_size) length = x.sizes[0];
  }
  return length;
}

Outputs Scan::infer(Arrays inputs) const {
  check(carries >= 0 && sequences >= 1 && sequences <= inputs.size() - carries,
        "scan: {} inputs cannot hold {} carries and {} sequences, of which it needs one", inputs.size(), carries,
        sequences);
  const Layouts layouts = layouts_from(inputs);
  const int64_t length = length_of(std::span(layouts).subspan(carries, sequences));
  Outputs outputs;
  for (Array& result : infer_body(name, body, body_inputs(*this, inputs), sizes, carries)) {
    if (const auto i = static_cast<int>(outputs.size()); i < carries) {
      outputs.push_back(dense_like(name, inputs[i], result.dtype, inputs[i].sizes));
    } else {
      result.sizes.insert_at(0, length);
      outputs.push_back(dense_array(name, result.dtype, result.device, result.sizes));
    }
  }
  check(!outputs.empty(), "scan: its body has no output");
  require_fixed_sizes(name, inputs, sizes, outputs);
  return outputs;
}

Kernel Scan::prepare(Arrays layouts, Arrays /*outputs*/) const {
  const auto first_row = static_cast<int>(carries);
  const auto first_capture = static_cast<int>(carries + sequences);
  const auto plan = std::make_shared<BodyPlan>(name, *body, body_inputs(*this, layouts), *this, carries, first_capture);
  return [=, this](Arrays inputs, Arrays outputs) {
    BodyPlan::Loop loop(*plan, body_inputs(*this, inputs));
    Layouts rows(outputs.size() - first_row);
    const int64_t length = inputs[first_row].sizes[0];
    for (int64_t done = 0; done < length; ++done) {
      const int64_t index = reverse ? length - 1 - done : done;
      for (int i = first_row; i < first_capture; ++i) loop.inputs[i] = share(row_of(inputs[i], index), nullptr);
      for (int i = first_row; i < outputs.size(); ++i) rows[i - first_row] = row_of(outputs[i], index);
      const Tensors ys = loop.step(rows);
      for (size_t i = 0; i < ys.size(); ++i) store_result(name, ys[i], rows[i]);
    }
    for (int i = 0; i < first_row; ++i) store_result(name, loop.inputs[i], outputs[i]);
  };
}

}  // namespace brim::detail
