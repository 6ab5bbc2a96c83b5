#pragma once

#include <unordered_map>

#include "brim/framework/tracing.h"
#include "brim/graph/dataflow.h"

namespace brim::detail {

/// The most elements of a tensor from which a graph computes sizes.
inline constexpr int64_t largest_size_tensor = 1024;

/// Builds a Dataflow from the calls that it is sent.
class Recorder final : public Tracer {
 public:
  enum class Mode : uint8_t {
    general,   // every size is symbolic, and has the example's as its hint
    by_hand,   // only the sizes left open are symbolic
    specific,  // no size is symbolic: size arithmetic is folded and operators are expanded
  };

  /// A value of an outer graph, and the source that stands for it here.
  struct Capture {
    Tensor tensor;
    ValueId value;
  };

  /// With `outer`, it records the body of a loop or a branch of that graph.
  explicit Recorder(Mode mode, Tracer* outer = nullptr) : Tracer(outer), mode_(mode) {}

  /// `example`, if given, supplies the values of an input from which sizes are computed.
  Tensor add_input(std::string name, Array layout, const Tensor& example = {});
  /// An input whose data changes from step to step.
  Tensor add_varying_input(Array layout);
  /// A 0-d int64 that sizes may come from, with its value or `any_size`.
  Tensor add_size_input(int64_t hint);
  /// The cell's value before anything that was recorded.
  Tensor read_initial(const std::shared_ptr<Cell>& cell);
  const std::vector<Capture>& captures() const { return captures_; }
  /// For a graph that is replayed at once: a tensor in memory that has a history becomes a capture.
  void capture_histories() { captures_histories_ = true; }
  /// A tensor in memory becomes a constant.
  ValueId id_of(const Tensor& tensor);
  /// What has been recorded so far, with its writes and with no outputs.
  const Dataflow& flow() const { return flow_; }
  /// After this, a value that has escaped from the trace is refused.
  void close() { closed_ = true; }

  Tensors apply(const Op& op, std::span<const Tensor> inputs) override;
  Tensor read(const std::shared_ptr<Cell>& cell) override;
  void write(const std::shared_ptr<Cell>& cell, const Tensor& value) override;
  void intercept(const Tensor& value, std::shared_ptr<const Op> op) override;
  Dim size(const Tensor& tensor, int axis) override;
  Dim to_dim(const Tensor& scalar) override;
  void guard(const Tensor& scalar, int64_t expected) override;

 private:
  struct ValueFacts {
    int node = -1;  // -1 for a source or a constant
    Tensor known;   // its value for the example, once needed
    std::vector<ValueId> sizes;
    bool is_guarded = false;
    /// It comes from floats, from many integers or from a loop, so a size that is taken from it is known only in a run.
    bool is_data = false;
  };

  struct CellState {
    bool was_read = false;
    ValueId initial = no_value;
    int write = -1;              // an index into the flow's writes
    ValueId trained = no_value;  // the written value, with its gradient passed to the cell
  };

  ValueId add_value(Array layout, ValueFacts facts);
  ValueId add_source(Array layout, const Tensor& example);
  Tensor symbol(ValueId id);
  ValueId capture(const Tensor& tensor);
  std::optional<Tensors> simplify(const Op& op, std::span<const Tensor> inputs, const Outputs& layouts);
  /// The example's value of `id`. Undefined if only a run can tell it.
  Tensor evaluate(ValueId id);

  Mode mode_;
  bool closed_ = false;
  bool captures_histories_ = false;
  Dataflow flow_;
  // Ids and never symbolic tensors, which would keep this recorder alive for ever.
  std::vector<ValueFacts> facts_;
  std::unordered_map<const Cell*, CellState> cells_;
  std::unordered_map<std::string, ValueId> constants_;  // and captures
  std::vector<Capture> captures_;
};

}  // namespace brim::detail
