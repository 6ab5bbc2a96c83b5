#include "brim/autograd/tape.h"

#include <atomic>

#include "brim/framework/origin.h"
#include "brim/framework/runtime/shared_memory.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/program.h"
#include "brim/ops/reduce.h"

namespace brim::detail {
namespace {

bool keeps_input(Keeps keeps, size_t i, const std::vector<Edge>& edges) {
  return keeps.has_input(i) || (keeps.crosswise && i < 2 && edges[1 - i].node);
}

class OpNode final : public TapeNode {
 public:
  OpNode(const Op& op, std::vector<Edge> edges, std::span<const Tensor> inputs, const Tensors& outputs)
      : TapeNode(std::move(edges), static_cast<int>(outputs.size())), op_(op.clone()) {
    if (is_symbolic(outputs[0]) || detects_anomalies()) origin_ = current_origin();
    const Keeps keeps = op.traits().keeps;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool kept = keeps_input(keeps, i, this->inputs());
      holds_data_ = holds_data_ || kept;
      const Array& array = array_of(inputs[i]);
      // Without their histories, which the edges hold already: an output that held this node would never be freed.
      inputs_.push_back({kept || is_symbolic(inputs[i]) ? kept_value(inputs[i]) : Tensor(), array.sizes, array.dtype});
      devices_.push_back(array.device);
    }
    if (keeps.output_bits == 0) return;
    holds_data_ = true;
    for (size_t i = 0; i < outputs.size(); ++i) outputs_.push_back(keeps.has_output(i) ? outputs[i] : Tensor());
  }

  Tensors backward(const Tensors& grads, const std::vector<bool>& needed) override {
    if (!origin_) return apply_rule(grads, needed);
    const Origin origin = std::make_shared<const std::string>("the gradient of " + *origin_);
    const OriginScope scope(origin);
    try {
      return apply_rule(grads, needed);
    } catch (...) {
      rethrow_at(origin);
    }
  }

  Tensors apply_rule(const Tensors& grads, const std::vector<bool>& needed) {
    if (holds_data_) require_kept(op_->name());
    std::vector<Backward::Input> inputs = inputs_;
    Tensors outputs = outputs_;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].needed = needed[i];
    if (is_grad_enabled()) restore_histories(inputs, outputs);

    const Backward context(inputs, outputs, grads);
    Tensors results = op_->gradient(context);
    results.resize(inputs.size());
    const bool broadcasts = op_->traits().broadcasts;
    for (int i = 0; i < context.input_count(); ++i) {
      Tensor& grad = results[i];
      if (!needed[i]) grad = Tensor();
      if (!grad.defined()) continue;
      // Under a trace, shapes that are equal now may broadcast at the next call.
      if (broadcasts && (is_symbolic(grad) || array_of(grad).sizes != inputs[i].sizes)) {
        grad = sum_to(grad, context.shape(i));
      }
      check(sizes_agree(array_of(grad).sizes, inputs[i].sizes), "{}: the gradient of input {} has shape {} and not {}",
            op_->name(), i, array_of(grad).sizes, inputs[i].sizes);
      grad = grad.astype(inputs[i].dtype);
      if (grad.device() != devices_[i]) grad = grad.to(devices_[i]);
    }
    return results;
  }

  bool add_gradient(const Tensors& grads, Tensor& total) override { return op_->add_gradient(grads[0], total); }

  void release() override {
    TapeNode::release();
    for (Backward::Input& input : inputs_) {
      if (input.value.defined() && !is_symbolic(input.value)) input.value = Tensor();
    }
    outputs_.clear();
  }

 private:
  void restore_histories(std::vector<Backward::Input>& inputs, Tensors& outputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Edge& edge = this->inputs()[i];
      if (inputs[i].value.defined()) inputs[i].value = with_history(inputs[i].value, edge.node, edge.output);
    }
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i].defined() && is_inexact(outputs[i].dtype()))
        outputs[i] = with_history(outputs[i], shared_from_this(), i);
    }
  }

  std::shared_ptr<const Op> op_;
  Origin origin_;  // only under a trace, or while anomalies are looked for
  std::vector<Backward::Input> inputs_;
  SmallVector<Device, 8> devices_;  // of the inputs
  Tensors outputs_;
  bool holds_data_ = false;
};

}  // namespace

uint64_t next_sequence() {
  static std::atomic<uint64_t> counter = 0;
  return counter.fetch_add(1, std::memory_order_relaxed);
}

Tensor kept_value(const Tensor& value) {
  return may_change(value) && current_tracer() == nullptr ? dense_copy(array_of(value)) : with_history(value);
}

Edge edge_of(const Tensor& value) {
  return {std::static_pointer_cast<TapeNode>(value.impl().history), value.impl().history_output};
}

TapeNode::TapeNode(std::vector<Edge> inputs, int output_count)
    : inputs_(std::move(inputs)), output_count_(output_count), sequence_(next_sequence()) {}

// Takes over the edges of each node that is about to die, so that a long chain is freed without recursion.
TapeNode::~TapeNode() {
  while (!inputs_.empty()) {
    const std::shared_ptr<TapeNode> node = std::move(inputs_.back().node);
    inputs_.pop_back();
    if (node.use_count() != 1) continue;
    std::move(node->inputs_.begin(), node->inputs_.end(), std::back_inserter(inputs_));
    node->inputs_.clear();
  }
}

void TapeNode::record(const Op& op, std::span<const Tensor> inputs, Tensors& outputs) {
  const auto has_gradient = [](const Tensor& output) { return is_inexact(output.dtype()); };
  if (std::none_of(outputs.begin(), outputs.end(), has_gradient)) return;
  std::vector<Edge> edges;
  edges.reserve(inputs.size());
  for (const Tensor& input : inputs) edges.push_back(edge_of(input));
  const auto node = std::make_shared<OpNode>(op, std::move(edges), inputs, outputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (has_gradient(outputs[i])) outputs[i] = with_history(std::move(outputs[i]), node, i);
  }
}

void TapeNode::require_kept(std::string_view op) const {
  check(!released_, "backward: an earlier backward or grad freed what {} kept; pass retain_graph to that call", op);
}

void Leaf::accumulate(const Tensor& grad) {
  check(gradient_ != nullptr, "backward: it cannot pass an argument of a function under vmap or jvp; use grad");
  const CellLock lock({gradient_.get()});
  const Tensor earlier = gradient_->read();
  gradient_->write(earlier.defined() ? earlier + grad : grad);
}

}  // namespace brim::detail
