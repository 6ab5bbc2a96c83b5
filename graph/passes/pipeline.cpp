#include <atomic>

#include "brim/framework/util/check.h"
#include "brim/graph/pass_switches.h"
#include "brim/graph/passes/rewriter.h"

namespace brim {
namespace detail {
namespace {

std::atomic<uint64_t> disabled_bits = 0;

}  // namespace

std::vector<Pass>& pipeline() {
  static std::vector<Pass> passes{
      {"simplify", simplify, true},
      {"common_subexpressions", merge_common_subexpressions, true},
      {"pool_gates", gate_before_pools, false},
      {"pooled_sums", sum_before_pools, false},
      {"convolutions", choose_convolutions, false},
      {"fold_pads", fold_pads, false},
      {"epilogues", fuse_epilogues, false},
      {"library_weights", pack_library_weights, true},
      {"cuda_convolutions", split_cuda_convolutions, false},
      {"invariants", hoist_invariants, true},
      {"fusion", fuse_programs, true},
      {"batch_tiling", tile_batches, false},
      {"borders", write_into_pads, false},
      {"in_place", reuse_memory, true},
  };
  return passes;
}

uint64_t disabled_passes() { return disabled_bits.load(std::memory_order_relaxed); }

void optimize(Draft& draft) {
  remove_dead_code(draft.flow);
  Rewriter::lay_out(draft);
  uint64_t disabled = disabled_passes();
  for (const Pass& pass : pipeline()) {
    if (disabled % 2 == 0 && (pass.is_exact || !draft.exact)) pass.run(draft);
    disabled /= 2;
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
  const uint64_t bit = uint64_t{1} << (found - names.begin());
  enabled ? detail::disabled_bits &= ~bit : detail::disabled_bits |= bit;
}

}  // namespace brim
