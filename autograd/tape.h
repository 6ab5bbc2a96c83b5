#pragma once

#include <memory>
#include <vector>

#include "brim/framework/op.h"
#include "brim/framework/state/cell.h"

namespace brim::detail {

class TapeNode;
struct Hooks;

/// One output of a node.
struct Edge {
  std::shared_ptr<TapeNode> node;  // null for a tensor that needs no gradient
  int output = 0;
};

/// `value` is no cell.
Edge edge_of(const Tensor& value);

/// One recorded call, or a leaf.
class TapeNode : public History, public std::enable_shared_from_this<TapeNode> {
 public:
  TapeNode(std::vector<Edge> inputs, int output_count);
  ~TapeNode() override;

  void record(const Op& op, std::span<const Tensor> inputs, Tensors& outputs) final;

  /// The gradient of each needed input, in its shape and dtype; undefined for zero. Some of `grads` is defined.
  virtual Tensors backward(const Tensors& grads, const std::vector<bool>& needed) = 0;
  /// See `Op::add_gradient`.
  virtual bool add_gradient(const Tensors& /*grads*/, Tensor& /*total*/) { return false; }
  /// A node that stands for many operators may compute one output from another. This adds what flows that way to the
  /// gradients of its outputs.
  virtual Tensors with_inner_gradients(const Tensors& grads) { return grads; }
  /// The places on the tape whose gradients add up to that for this output. It may have been computed again, or be an
  /// input that was only passed on.
  virtual std::vector<Edge> places_of(int output) { return {{shared_from_this(), output}}; }
  /// Frees what was kept for `backward`.
  virtual void release() { released_ = true; }
  /// What `Tensor::backward` does with a gradient that reaches a leaf.
  virtual void accumulate(const Tensor& /*grad*/) {}

  /// Made at the first call.
  const std::shared_ptr<Hooks>& hooks();
  bool has_hooks() const { return hooks_ != nullptr; }

  const std::vector<Edge>& inputs() const { return inputs_; }
  int output_count() const { return output_count_; }
  /// Greater than that of every node that this one reads.
  uint64_t sequence() const { return sequence_; }
  bool is_released() const { return released_; }

 protected:
  /// Throws if `release` has run.
  void require_kept(std::string_view op) const;

 private:
  std::vector<Edge> inputs_;
  int output_count_;
  uint64_t sequence_;
  std::shared_ptr<Hooks> hooks_;
  bool released_ = false;
};

/// Greater than the sequence number of every node so far, and less than that of every later one.
uint64_t next_sequence();

/// Where the tape ends. It belongs to a cell and outlasts that cell's values.
class Leaf : public TapeNode {
 public:
  explicit Leaf(std::shared_ptr<Cell> gradient = nullptr) : TapeNode({}, 1), gradient_(std::move(gradient)) {}

  Tensors backward(const Tensors& /*grads*/, const std::vector<bool>& /*needed*/) override { return {}; }
  void release() override {}
  void accumulate(const Tensor& grad) override;

 private:
  std::shared_ptr<Cell> gradient_;
};

/// `value`, which has no history, whose gradient goes to `target` unchanged.
Tensor with_gradient_of(const Tensor& value, const Tensor& target);
/// True for the operator that it records.
bool passes_gradient_on(const Op& op);

/// Hands on the first of two equal inputs, and gives the second its gradient as `hook` has left it.
std::shared_ptr<const Op> hook_operator(GradientHook hook);

/// The gradients of a node's outputs as its hooks leave them. With `retains`, those that `retain_grad` names are kept.
Tensors through_hooks(TapeNode& node, Tensors grads, bool retains);
/// Makes a running trace last only until a hook is added to a cell, or removed.
void depend_on_hooks();
/// What `retain_grad` has kept for a computed value.
Tensor retained_gradient(const Tensor& value);

/// What the tape keeps of a value: the same with no history, or a copy if another library could change it.
Tensor kept_value(const Tensor& value);

/// The node of `value` and those that it was computed from, back to the sequence number `oldest`.
std::vector<TapeNode*> nodes_behind(const Tensor& value, uint64_t oldest);

/// The places on the tape, older than the sequence number `first`, that were read on the way to `values` since then.
std::vector<Edge> edges_into(const Tensors& values, uint64_t first);

struct BackwardOptions {
  bool create_graph = false;
  bool retain_graph = false;
  /// If set, the inputs are `edges_into` that part of the tape, and the pass ends at them.
  std::optional<uint64_t> first = {};
};

/// The gradient for each of `inputs`, undefined where there is none. With no `inputs`, accumulates into every leaf.
/// An output that is not on the tape is passed over; each of the others has its entry in `grads`.
Tensors run_backward(const Tensors& outputs, const Tensors& grads, const Tensors* inputs, BackwardOptions options);

}  // namespace brim::detail
