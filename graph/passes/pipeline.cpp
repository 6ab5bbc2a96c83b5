#include <atomic>

#include "brim/framework/util/check.h"
#include "brim/graph/control/operators.h"
#include "brim/graph/pass_switches.h"
#include "brim/graph/passes/rewriter.h"

namespace brim {
namespace detail {
namespace {

std::atomic<uint64_t> disabled_bits = 0;

void insert(std::vector<Pass>& passes, Pass pass) {
  pass.switch_bit = uint64_t{1} << passes.size();
  passes.insert(std::ranges::upper_bound(passes, pass.stage, {}, &Pass::stage), pass);
}

}  // namespace

std::vector<Pass>& pipeline() {
  static std::vector<Pass> passes = [] {
    std::vector<Pass> common;
    insert(common, {"simplify", simplify, true});
    insert(common, {"common_subexpressions", merge_common_subexpressions, true});
    insert(common, {"pool_gates", gate_before_pools, false});
    insert(common, {"losses", fuse_losses, false});
    insert(common, {"invariants", hoist_invariants, true, Pass::fusion});
    insert(common, {"rematerialize", rematerialize, true, Pass::fusion});
    insert(common, {"fusion", fuse_programs, true, Pass::fusion});
    insert(common, {"borders", write_into_pads, false, Pass::memory});
    insert(common, {"in_place", reuse_memory, true, Pass::memory});
    return common;
  }();
  return passes;
}

void register_pass(Pass pass) { insert(pipeline(), pass); }

uint64_t disabled_passes() { return disabled_bits.load(std::memory_order_relaxed); }

void optimize(Draft& draft) {
  remove_dead_code(draft.flow);
  for (Node& node : draft.flow.nodes) {
    if (node.op->traits().holds_graphs) set_exact(node, draft.exact);
  }
  Rewriter::lay_out(draft);
  const uint64_t disabled = disabled_passes();
  for (const Pass& pass : pipeline()) {
    const bool applies = !pass.device || std::ranges::count(draft.flow.values, *pass.device, &Array::device) > 0;
    if (applies && (disabled & pass.switch_bit) == 0 && (pass.is_exact || !draft.exact)) pass.run(draft);
  }
}

Arrays::List layouts_of(const Dataflow& flow, const std::vector<ValueId>& ids) {
  Arrays::List layouts;
  for (const ValueId id : ids) layouts.push_back(&flow.values[id]);
  return layouts;
}

std::optional<int64_t> view_offset(const Dataflow& flow, const Node& node) {
  if (node.inputs.empty()) return {};
  Array output = flow.values[node.outputs[0]];
  return node.op->view(flow.values[node.inputs[0]], output);
}

}  // namespace detail

std::vector<std::string> experimental::list_passes() {
  std::vector<std::string> names;
  for (const detail::Pass& pass : detail::pipeline()) names.emplace_back(pass.name);
  return names;
}

void experimental::set_pass_enabled(std::string_view name, bool enabled) {
  const std::vector<std::string> names = list_passes();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("set_pass_enabled: '{}' is not one of {}", name, comma_separated(names));
  const uint64_t bit = detail::pipeline()[found - names.begin()].switch_bit;
  enabled ? detail::disabled_bits &= ~bit : detail::disabled_bits |= bit;
}

}  // namespace brim
