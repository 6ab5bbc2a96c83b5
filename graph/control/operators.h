#pragma once

#include "brim/graph/dataflow.h"
#include "brim/ops/define.h"

// The operators that hold graphs. Such a graph, a body, has no cells: what its function captures or reads is among the
// operator's inputs, and a cell that it assigns is one more carry. A body's last inputs are the operator's `sizes`.
namespace brim::detail {

struct HoldsBodies {
  static constexpr Traits traits{
      .max_inputs = Traits::unlimited, .keeps = Keeps::everything, .unsaved_members = 1, .holds_graphs = true};

  /// Sizes from outside. They are attributes, since inference needs their values.
  Shape sizes;
  /// Set by the plan that the operator is in.
  bool exact = true;
};

/// Inputs: the carries, the sequences, the captures. The body takes the same with a row of each sequence, and gives
/// the next carries and its ys. Outputs: the last carries, and the stacked ys.
struct Scan : HoldsBodies {
  static constexpr std::string_view name = "scan";
  Subgraph body;
  int64_t carries = 0;
  int64_t sequences = 1;
  bool reverse = false;

  Attributes attributes() {
    return {
        {"body", &body}, {"carries", &carries}, {"sequences", &sequences}, {"reverse", &reverse}, {"sizes", &sizes}};
  }
  Outputs infer(Arrays inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  Tensors gradient(const Backward& backward) const;

  /// The same with further ys: each step's carries and products, which spare the gradient from computing them again.
  Scan with_residuals() const;
};

/// Inputs: the carries, of which the first is the condition, and the captures. The body gives the next carries.
struct While : HoldsBodies {
  static constexpr std::string_view name = "while_loop";
  Subgraph body;
  int64_t carries = 1;

  Attributes attributes() { return {{"body", &body}, {"carries", &carries}, {"sizes", &sizes}}; }
  Outputs infer(Arrays inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  Tensors gradient(const Backward& backward) const;
};

/// Runs a `While` again, and then `backward` on each step's carries, from the last to the first.
/// Inputs, and those of `backward`: the gradients that it carries, then the inputs of the `While`.
struct WhileGradient : HoldsBodies {
  static constexpr std::string_view name = "while_loop_gradient";
  Subgraph body;
  Subgraph backward;
  int64_t carries = 1;
  int64_t gradients = 1;

  Attributes attributes() {
    return {
        {"body", &body}, {"backward", &backward}, {"carries", &carries}, {"gradients", &gradients}, {"sizes", &sizes}};
  }
  Outputs infer(Arrays inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  static Tensors gradient(const Backward& backward);
};

/// Inputs: the predicate, and the captures, which both bodies take.
struct Cond : HoldsBodies {
  static constexpr std::string_view name = "cond";
  Subgraph if_true;
  Subgraph if_false;
  /// For `recompute`: the predicate is true, and a plan takes in that body. Its gradient stays a branch, which keeps
  /// the passes from sharing what it computes again with the forward pass.
  bool inlined = false;

  Attributes attributes() {
    return {{"if_true", &if_true}, {"if_false", &if_false}, {"sizes", &sizes}, {"inlined", &inlined}};
  }
  Outputs infer(Arrays inputs) const;
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  Tensors gradient(const Backward& backward) const;
};

/// `invoke`, with the residuals of a scan that goes on the tape. Those are not among the results.
Tensors invoke_with_residuals(const Op& op, const Tensors& inputs);
/// Has the node's bodies compute only the outputs that are used.
void drop_unused_outputs(Node& node, const std::vector<bool>& used);
void set_exact(Node& node, bool exact);

}  // namespace brim::detail
