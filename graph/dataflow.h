#pragma once

#include <memory>
#include <string>
#include <vector>

#include "brim/framework/op.h"
#include "brim/framework/origin.h"
#include "brim/framework/state/cell.h"

namespace brim::detail {

/// An index into `Dataflow::values`.
using ValueId = int;
inline constexpr ValueId no_value = -1;

/// Says that the graph computes one Dim of a node's attributes.
struct DimSource {
  int position;  // in `dims_of(op.attributes())`
  ValueId value;
};

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<DimSource> dims;
  bool no_grad = false;  // recorded with the tape off, so no gradient passes
  Origin origin = {};
};

struct NamedValue {
  std::string name;
  ValueId value;
};

struct Constant {
  Tensor tensor;
  ValueId value;
};

struct CellValue {
  std::shared_ptr<Cell> cell;
  ValueId value;  // `no_value` in a write that empties the cell
  /// Of a write: the function emptied the cell before it looked at it, as `zero_grad` does.
  bool drops_old_value = false;
};

/// The graph holds only for inputs that make `value`, a 0-d int64, equal `expected`.
struct Guard {
  ValueId value;
  int64_t expected;
};

/// The content of a graph: a pure function from its sources (inputs, then reads) to its sinks (outputs, then writes).
struct Dataflow {
  /// Each value as the example had it. Only the dtype and rank of a source bind a later call.
  std::vector<Array> values;
  std::vector<NamedValue> inputs;
  std::vector<CellValue> reads;
  std::vector<Constant> constants;
  std::vector<Node> nodes;  // each after those it reads
  std::vector<Guard> guards;
  std::vector<NamedValue> outputs;
  std::vector<CellValue> writes;
  /// If this is a GPU, every value that has an axis moves there. See `placed_on`.
  Device device;
  /// Cells that had no value when the function looked, as a gradient may. They are no sources.
  std::vector<std::shared_ptr<Cell>> empty_reads;

  std::vector<ValueId> sources() const;
  /// Leaves out the writes that empty a cell.
  std::vector<ValueId> sinks() const;
};

struct ReplayOptions {
  /// For inference, where a size may be `any_size`. A plan checks them all.
  bool skips_unknown_guards = false;
  /// Sees, and may replace, each constant and each result of a node.
  std::function<void(ValueId, Tensor&)> visit = {};
  /// Takes the place of `invoke`.
  std::function<Tensors(const Node&, const Op&, const Tensors& inputs)> call = {};
};

/// Calls every node through `invoke`, so it runs eagerly, goes on the tape, or lands in another trace, as the
/// caller's scope has it. Returns the sinks. Throws a GuardError if a guard fails.
Tensors replay(const Dataflow& flow, const Tensors& sources, const ReplayOptions& options = {});

/// The same, returning every value by its id.
Tensors replay_all(const Dataflow& flow, const Tensors& sources);

/// True if a size is known only once some of its nodes have run. Its bodies do not count.
bool takes_sizes_from_data(const Dataflow& flow);

/// A graph that was recorded on the CPU, as those of files and of `Graph` are, made to run on `device`.
Dataflow placed_on(Dataflow flow, Device device);

/// The node's operator with the Dims that the graph computes filled in from `values`.
std::shared_ptr<const Op> bind_dims(const Node& node, const Tensors& values);

}  // namespace brim::detail
