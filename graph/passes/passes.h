#pragma once

#include <unordered_map>

#include "brim/graph/dataflow.h"

namespace brim::detail {

/// Says that a value lies in the memory of another.
struct Alias {
  ValueId base;
  int64_t offset;  // in elements
  Ints strides;
};

/// An output that is the next value of the cell that an input was read from. Both are positions.
struct Update {
  size_t input;
  size_t output;
};

/// A specialised graph on its way to a plan. Its sources are all inputs, and its sinks all outputs.
struct Draft {
  Dataflow flow;
  /// The results must have the bits of eager ones.
  bool exact = false;
  /// By position: the inputs that seldom change, such as weights at inference.
  std::vector<bool> invariant_inputs;
  std::vector<Update> updates;
  /// The updates are a loop's carries and no cells, so a failure may leave them half made.
  bool updates_carries = false;
  bool has_prologue = false;

  /// From the inputs to values that `flow` takes as further inputs, and that are kept for as long as they hold.
  Dataflow prologue;
  std::unordered_map<ValueId, Alias> aliases;
  /// The updates that can be made in the memory of the old value.
  std::vector<Update> overwrites;
};

/// A common pass knows operators only by their views, programs and capabilities. A back end's pass may also match that
/// back end's own operators by type.
struct Pass {
  /// In running order: tidy the graph, choose kernels, fuse, work on the fused graph, share memory.
  /// A back end's passes belong to `kernels` or `fused`.
  enum Stage : uint8_t { cleanup, kernels, fusion, fused, memory };

  std::string_view name;
  void (*run)(Draft& draft);
  /// False for a pass that may change the rounding.
  bool is_exact;
  Stage stage = cleanup;
  /// It runs only on graphs that have a value there.
  std::optional<Device> device;
  uint64_t switch_bit = 0;
};

/// At startup. It goes after the others of its stage.
void register_pass(Pass pass);
/// The passes in their order. A test may add one.
std::vector<Pass>& pipeline();
/// One bit for each pass of the pipeline that is switched off.
uint64_t disabled_passes();
/// Runs the pipeline, after which `flow.values` holds the layouts that the kernels will see.
void optimize(Draft& draft);

void simplify(Draft& draft);
void merge_common_subexpressions(Draft& draft);
void gate_before_pools(Draft& draft);
void fuse_losses(Draft& draft);
void hoist_invariants(Draft& draft);
void rematerialize(Draft& draft);
void fuse_programs(Draft& draft);
void write_into_pads(Draft& draft);
void reuse_memory(Draft& draft);

/// Drops the nodes and constants that no sink or guard depends on. Returns which values are still used.
/// A loop or a branch loses its unused outputs too.
std::vector<bool> remove_dead_code(Dataflow& flow);

// For a graph whose values have their true layouts.
Arrays::List layouts_of(const Dataflow& flow, const std::vector<ValueId>& ids);
/// In elements from its input's start, if the node is a view.
std::optional<int64_t> view_offset(const Dataflow& flow, const Node& node);
/// The operator's name and attributes.
std::string attributes_text(const Op& op);
/// Equal for operators that compute the same from the same inputs.
std::string fingerprint(const Op& op, Arrays inputs);

}  // namespace brim::detail
