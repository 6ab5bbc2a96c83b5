#pragma once

#include <deque>

#include "brim/framework/tracing.h"
#include "brim/graph/passes/passes.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/define.h"

namespace brim::detail {

/// A value as views of another.
struct Viewed {
  ValueId base;
  std::vector<const Node*> views = {};  // the last first

  /// The same views of a tensor that is laid out as `base` is.
  Tensor of(Tensor other) const;
};

/// Builds a draft's graph again, node by node. A rule replaces a node by calling operators on `tensor(id)`.
class Rewriter final : public Tracer {
 public:
  /// What stands for a node's outputs. An undefined tensor, or none, keeps the node.
  struct Replacement {
    Replacement(const Tensor& output) : outputs(output.defined() ? 1 : 0, output) {}
    Replacement(Tensors all) : outputs(std::move(all)) {}

    Tensors outputs;
  };
  using Rule = std::function<Replacement(Rewriter& graph, const Node& node)>;

  static void run(Draft& draft, const Rule& rule);
  /// Only infers each value's layout again.
  static void lay_out(Draft& draft);

  explicit Rewriter(Draft& draft);

  Tensor tensor(ValueId id);
  Tensors tensors(const std::vector<ValueId>& ids);
  const Array& layout(ValueId id) const { return values_[id].layout; }
  Arrays::List layouts(const std::vector<ValueId>& ids) const;
  /// True if it depends on constants and invariant inputs alone.
  bool is_invariant(ValueId id) const { return values_[id].is_invariant; }
  /// Null for an input or a constant.
  const Node* producer(ValueId id) const { return values_[id].producer; }
  /// The same, and null too unless nodes and outputs read the value just so many times.
  const Node* sole_producer(ValueId id, int reads = 1) const {
    return values_[id].readers == reads ? producer(id) : nullptr;
  }
  /// Undefined unless the value is a constant.
  const Tensor& constant(ValueId id) const { return values_[id].constant; }

  /// Goes back through all views that keep the first element and the dtype.
  Viewed behind_views(ValueId id) const;
  /// Empty for null.
  Capabilities capabilities(const Node* node) const;
  /// True if the node adds two inputs of its own dtype.
  bool is_sum(const Node* node) const;
  /// What makes `image` from another, if that adds nothing but zeros, and leaves the batch and the channels alone.
  std::optional<Gather> spatial_gather(ValueId image) const;

  Tensors apply(const Op& op, std::span<const Tensor> inputs) override;
  Dim size(const Tensor& tensor, int axis) override;
  // A specialised graph has no state and no open sizes.
  Tensor read(const std::shared_ptr<Cell>& /*cell*/) override { refuse(); }
  void write(const std::shared_ptr<Cell>& /*cell*/, const Tensor& /*value*/) override { refuse(); }
  void intercept(const Tensor& /*value*/, std::shared_ptr<const Op> /*op*/) override { refuse(); }
  Dim to_dim(const Tensor& /*scalar*/) override { refuse(); }
  void guard(const Tensor& /*scalar*/, int64_t /*expected*/) override { refuse(); }

 private:
  struct Value {
    Array layout;
    const Node* producer = nullptr;
    Tensor constant;
    int readers = 0;
    bool is_invariant = false;
  };

  [[noreturn]] static void refuse();
  ValueId id_of(const Tensor& tensor);
  /// Gives a node with no outputs new ones.
  const Node& add(Node node);

  Draft& draft_;
  // Rules keep references to both while they add more.
  std::deque<Value> values_;
  std::deque<Node> nodes_;
};

/// Null unless the node's operator is that one. For a back end's passes, which know its own operators.
template <class Definition>
const Definition* definition_if(const Node& node) {
  const auto* op = dynamic_cast<const DefinedOp<Definition>*>(node.op.get());
  return op != nullptr ? &op->definition() : nullptr;
}

/// A program whose outputs have the layouts given.
struct LaidOutProgram {
  static constexpr std::string_view name = "program";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};

  Program body;
  Outputs layouts;
  /// For people: the operators that it was made of.
  std::string of;

  Attributes attributes() { return {{"of", &of}}; }
  Outputs infer(Arrays /*inputs*/) const { return layouts; }
  void program(Arrays /*inputs*/, Program& program) const { program = body; }
};

/// `x`, or a copy of it, with no gaps and its axes in `order`.
Tensor laid_out(const Tensor& x, const Ints& order);

}  // namespace brim::detail
