// The body is specialised for both sizes of the batch, and the two graphs are compared node by node. That shows which
// values have the batch on their first axis and nowhere else, and whether the size of the batch enters as a number.

#include "brim/graph/control/samples.h"

#include "brim/framework/tracing.h"
#include "brim/graph/passes/rewriter.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/program.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

/// With only the values that matter, in their true layouts, and numbered as they first appear.
Dataflow renumbered(Dataflow given) {
  Draft draft{.flow = std::move(given)};
  Rewriter::lay_out(draft);
  Dataflow flow = std::move(draft.flow);
  const std::vector<Array> old = std::exchange(flow.values, {});
  std::vector<ValueId> numbers(old.size(), no_value);
  const auto renumber = [&](ValueId& id) {
    if (numbers[id] == no_value) {
      numbers[id] = static_cast<ValueId>(flow.values.size());
      flow.values.push_back(old[id]);
    }
    id = numbers[id];
  };
  for (NamedValue& input : flow.inputs) renumber(input.value);
  for (Node& node : flow.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  for (NamedValue& output : flow.outputs) renumber(output.value);
  for (Constant& constant : flow.constants) renumber(constant.value);
  std::ranges::sort(flow.constants, {}, &Constant::value);
  return flow;
}

class SampleCheck {
 public:
  SampleCheck(const Dataflow& whole, const Dataflow& part)
      : whole_(whole),
        part_(part),
        batch_(whole.values[whole.inputs[0].value].sizes[0]),
        samples_(part.values[part.inputs[0].value].sizes[0]) {}

  bool passes() const {
    if (whole_.values.size() != part_.values.size()) return false;
    const auto same_constant = [&](const Constant& a, const Constant& b) { return is_same_constant(a, b); };
    const auto same_node = [&](const Node& a, const Node& b) { return is_same_node(a, b); };
    const auto same_output = [&](const NamedValue& a, const NamedValue& b) {
      return a.value == b.value && has_batch(a.value);
    };
    return std::ranges::equal(whole_.constants, part_.constants, same_constant) &&
           std::ranges::equal(whole_.nodes, part_.nodes, same_node) &&
           std::ranges::equal(whole_.outputs, part_.outputs, same_output);
  }

 private:
  bool is_shared(ValueId id) const { return whole_.values[id].sizes == part_.values[id].sizes; }
  bool has_batch(ValueId id) const {
    Ints sizes = whole_.values[id].sizes;
    return !sizes.empty() && std::exchange(sizes[0], samples_) == batch_ && sizes == part_.values[id].sizes;
  }
  bool is_repeated(ValueId id) const { return has_batch(id) && whole_.values[id].strides[0] == 0; }

  bool is_same_constant(const Constant& a, const Constant& b) const {
    if (a.value != b.value || a.tensor.dtype() != b.tensor.dtype()) return false;
    if (is_shared(a.value))
      return array_of(a.tensor).data == array_of(b.tensor).data || array_equal(a.tensor, b.tensor, true);
    return is_repeated(a.value) && array_equal(slice(a.tensor, 0, 0, samples_), b.tensor, true);
  }

  bool is_same_node(const Node& a, const Node& b) const {
    if (a.inputs != b.inputs || a.outputs != b.outputs) return false;
    const auto shared = [&](ValueId id) { return is_shared(id); };
    const bool reads_batch = !std::ranges::all_of(a.inputs, shared);
    if (const std::optional<int64_t> offset = view_offset(whole_, a)) {
      const ValueId id = a.outputs[0];
      if (offset != view_offset(part_, b)) return false;
      if (!reads_batch)
        return whole_.values[id].strides == part_.values[id].strides && (is_shared(id) || is_repeated(id));
      return has_batch(id) && whole_.values[id].strides[0] == whole_.values[a.inputs[0]].strides[0];
    }
    const Arrays::List inputs = layouts_of(whole_, a.inputs);
    const Program program = program_of(*a.op, inputs);
    const bool is_program = !program.results().empty();
    if (is_program ? program != program_of(*b.op, layouts_of(part_, b.inputs))
                   : attributes_text(*a.op) != attributes_text(*b.op))
      return false;
    if (!reads_batch) return std::ranges::all_of(a.outputs, shared);
    if (!std::ranges::all_of(a.outputs, [&](ValueId id) { return has_batch(id); })) return false;
    const Capabilities capabilities = capabilities_of(*a.op, inputs);
    return is_program || capabilities.is_matmul || capabilities.convolution || capabilities.is_per_sample ||
           joins_on_another_axis(*a.op, inputs[0]->rank());
  }

  static bool joins_on_another_axis(const Op& op, int rank) {
    if (op.name() != "update_slice" && op.name() != "concatenate") return false;
    return *std::get<int64_t*>(op.read_attributes()[0].member) % rank != 0;
  }

  const Dataflow& whole_;
  const Dataflow& part_;
  int64_t batch_;
  int64_t samples_;
};

}  // namespace

bool keeps_samples_apart(const Dataflow& body, const Layouts& whole, const Layouts& part, const Shape& sizes) {
  const std::optional<Dataflow> first = specialize_body(body, whole, sizes);
  const std::optional<Dataflow> second = first ? specialize_body(body, part, sizes) : std::nullopt;
  const TracerScope untraced(nullptr);
  return second && SampleCheck(renumbered(*first), renumbered(*second)).passes();
}

}  // namespace brim::detail
