// The gradient of a scan is a scan in the other direction. It carries the gradients of the carries and the running sums
// of those of the captures, and its sequences are what the forward one read and saved.

#include <map>

#include "brim/autograd/tape.h"
#include "brim/graph/control/pull_back.h"
#include "brim/graph/passes/passes.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/matmul.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

bool is_product(const Node& node) { return node.op->name() == "matmul" || node.op->name() == "convolution"; }

int position_of(const std::vector<NamedValue>& values, ValueId id, int64_t first) {
  const auto found = std::ranges::find(values.begin() + first, values.end(), id, &NamedValue::value);
  return found == values.end() ? -1 : static_cast<int>(found - values.begin());
}

/// The products `a @ weight` of a captured matrix that is used in no other way. Its gradient is then one large product
/// after the loop, of all the steps' `a`s and gradients, which is much faster than a small one and a sum in each step.
std::vector<const Node*> products_of(const Dataflow& body, ValueId weight) {
  std::vector<const Node*> products;
  for (const Node& node : body.nodes) {
    if (std::ranges::count(node.inputs, weight) == 0 || node.op->traits().reads_only_sizes) continue;
    if (node.op->name() != "matmul" || node.inputs[0] == weight || node.no_grad) return {};
    products.push_back(&node);
  }
  return position_of(body.outputs, weight, 0) < 0 && !takes_sizes_from_data(body) ? products
                                                                                  : std::vector<const Node*>();
}

class ScanGradient {
 public:
  ScanGradient(const Scan& scan, const Backward& backward)
      : scan_(scan),
        body_(*scan.body),
        b_(backward),
        carries_(static_cast<int>(scan.carries)),
        first_capture_(static_cast<int>(scan.carries + scan.sequences)),
        active_(activity()) {
    for (int i = 0; i < b_.input_count(); ++i) {
      const Tensor& input = b_.input(i);
      if (!is_inexact(input.dtype())) active_.inputs[i] = false;
      if (!active_.inputs[i]) continue;
      if (i >= first_capture_ && input.ndim() == 2 && is_floating(input.dtype())) {
        for (const Node* node : products_of(body_, body_.inputs[i].value))
          products_[node->outputs[0]] = {i, node->inputs[0]};
        if (std::ranges::any_of(products_, [&](const auto& entry) { return entry.second.weight == i; }))
          active_.inputs[i] = false;
      }
      if (active_.inputs[i]) (is_row(i) ? rows_ : carried_).push_back(i);
    }
  }

  Tensors run() {
    Tensors grads(b_.input_count());
    if (carried_.empty() && rows_.empty() && products_.empty()) return grads;
    Tensors inputs;
    for (const int i : carried_)
      inputs.push_back(i < carries_ && b_.grad(i).defined() ? b_.grad(i) : zeros_like(b_.input(i)));
    Scan reversed{{scan_.sizes}, nullptr, std::ssize(inputs), 0, !scan_.reverse};
    Dataflow flow = trace_step();
    reversed.sequences = add_used_sequences(flow, inputs);
    for (int i = first_capture_; i < b_.input_count(); ++i) inputs.push_back(b_.input(i));
    reversed.body = std::make_shared<const Dataflow>(std::move(flow));

    const Tensors results = call_all(reversed, inputs);
    auto next = results.begin();
    for (const int i : carried_) grads[i] = *next++;
    for (const int i : rows_) grads[i] = *next++;
    for (const ValueId id : product_order_) {
      const int weight = products_.at(id).weight;
      const Shape shape = b_.shape(weight);
      const Dim count = next[0].numel() / maximum(shape[0], 1);
      // Transposed, as a layer's weight is.
      const Tensor term =
          transpose(matmul(transpose(reshape(next[1], {count, shape[1]})), reshape(next[0], {count, shape[0]})));
      grads[weight] = grads[weight].defined() ? grads[weight] + term : term;
      next += 2;
    }
    return grads;
  }

 private:
  struct Product {
    int weight;
    ValueId left;
  };

  int output_count() const { return static_cast<int>(body_.outputs.size()); }
  bool is_row(int input) const { return input >= carries_ && input < first_capture_; }
  bool has_grad(int y) const { return active_.outputs[y] && b_.grad(y).defined(); }

  Activity activity() const {
    std::vector<bool> wanted;
    std::vector<bool> arriving;
    for (int i = 0; i < b_.input_count(); ++i) wanted.push_back(b_.needs(i));
    for (int i = 0; i < output_count(); ++i) arriving.push_back(b_.grad(i).defined());
    return {body_, wanted, arriving, static_cast<size_t>(carries_)};
  }

  /// Its inputs: what is carried; the rows of the forward carries, xs, ys and ys' gradients; the captures.
  Dataflow trace_step() {
    std::vector<Array> forms;
    for (const int i : carried_) forms.push_back(form_of(b_.input(i)));
    for (int i = 0; i < first_capture_; ++i) forms.push_back(form_of(b_.input(i), is_row(i)));
    for (int copy = 0; copy < 2; ++copy) {
      for (int y = carries_; y < output_count(); ++y) forms.push_back(form_of(b_.output(y), true));
    }
    for (int i = first_capture_; i < b_.input_count(); ++i) forms.push_back(form_of(b_.input(i)));
    return trace_closed(forms, scan_.sizes, [&](const Tensors& given) { return step(given); });
  }

  Tensors step(const Tensors& given) {
    const auto forward = given.begin() + std::ssize(carried_);
    const auto ys = forward + first_capture_;
    const int y_count = output_count() - carries_;
    Tensors inputs(forward, ys);
    inputs.insert(inputs.end(), ys + y_count + y_count, given.end());
    Tensors grads(output_count());
    for (size_t k = 0; k < carried_.size() && carried_[k] < carries_; ++k) grads[carried_[k]] = given[k];
    for (int y = carries_; y < output_count(); ++y) grads[y] = has_grad(y) ? ys[y_count + y - carries_] : Tensor();

    std::map<ValueId, Tensor> lefts;
    for (const auto& [id, product] : products_) {
      const int input = position_of(body_.inputs, product.left, 0);
      lefts[product.left] = input < 0 ? Tensor() : inputs[input];
    }
    const Tensors found =
        pull_back(body_, inputs, active_.inputs, grads, [&](ValueId id, Tensor& value, Tensors& targets) {
          // A value that was saved is read. The node that would compute it is left on the tape alone.
          if (const int y = position_of(body_.outputs, id, carries_); y >= 0) {
            const Edge edge = edge_of(value);
            value = with_history(ys[y - carries_], edge.node, edge.output);
          }
          if (products_.contains(id)) {
            if (!value.requires_grad()) value = with_history(value, std::make_shared<Leaf>());
            targets.push_back(value);
            product_order_.push_back(id);
          }
          if (lefts.contains(id)) lefts[id] = value;
        });

    Tensors by_input(b_.input_count());
    auto next = found.begin();
    for (int i = 0; i < b_.input_count(); ++i) by_input[i] = active_.inputs[i] ? *next++ : Tensor();
    Tensors outputs;
    for (const int i : carried_) outputs.push_back(i < carries_ ? by_input[i] : given[outputs.size()] + by_input[i]);
    for (const int i : rows_) outputs.push_back(by_input[i]);
    for (const ValueId id : product_order_) outputs.insert(outputs.end(), {lefts[products_.at(id).left], *next++});
    return outputs;
  }

  /// Appends the sequences that `flow` reads, drops its other ones, and returns their number.
  int64_t add_used_sequences(Dataflow& flow, Tensors& inputs) {
    const std::vector<bool> used = remove_dead_code(flow);
    const size_t first = inputs.size();
    const int y_count = output_count() - carries_;
    std::vector<NamedValue> kept(flow.inputs.begin(), flow.inputs.begin() + first);
    auto next = flow.inputs.begin() + first;
    for (int i = 0; i < first_capture_ + 2 * y_count; ++i, ++next) {
      if (!used[next->value] && i != carries_) continue;  // one of xs gives the length
      kept.push_back(*next);
      const int y = i - first_capture_ + carries_;
      inputs.push_back(i < carries_         ? all_carries(i)
                       : is_row(i)          ? b_.input(i)
                       : y < output_count() ? b_.output(y)
                                            : b_.grad(y - y_count));
    }
    kept.insert(kept.end(), next, flow.inputs.end());
    flow.inputs = std::move(kept);
    return std::ssize(inputs) - static_cast<int64_t>(first);
  }

  /// The values with which a carry went into the steps. If the scan did not save them, it runs again.
  Tensor all_carries(int index) {
    const ValueId id = body_.inputs[index].value;
    if (const int y = position_of(body_.outputs, id, carries_); y >= 0) return b_.output(y);
    const Scan saving = scan_.with_residuals();
    if (rerun_.empty()) {
      for (int i = 0; i < b_.input_count(); ++i) rerun_.push_back(b_.input(i));
      rerun_ = call_all(saving, rerun_);
    }
    return rerun_[position_of(saving.body->outputs, id, carries_)];
  }

  const Scan& scan_;
  const Dataflow& body_;
  const Backward& b_;
  int carries_;
  int first_capture_;
  Activity active_;
  std::vector<int> carried_;  // the carries and captures that get a gradient
  std::vector<int> rows_;     // the sequences that do
  std::map<ValueId, Product> products_;
  std::vector<ValueId> product_order_;
  Tensors rerun_;
};

}  // namespace

Scan Scan::with_residuals() const {
  Dataflow flow = *body;
  const auto save = [&](ValueId id) {
    if (position_of(flow.outputs, id, carries) < 0) flow.outputs.push_back({"saved", id});
  };
  std::vector<bool> varies(flow.values.size());
  for (int64_t i = 0; i < carries + sequences; ++i) varies[flow.inputs[i].value] = true;
  for (int64_t i = 0; i < carries; ++i) save(flow.inputs[i].value);
  const bool has_fixed_sizes = !takes_sizes_from_data(flow);
  for (const Node& node : flow.nodes) {
    if (node.op->traits().reads_only_sizes || std::ranges::none_of(node.inputs, [&](ValueId id) { return varies[id]; }))
      continue;
    for (const ValueId id : node.outputs) varies[id] = true;
    if (has_fixed_sizes && is_product(node)) save(node.outputs[0]);
  }
  Scan result = *this;
  result.body = std::make_shared<const Dataflow>(std::move(flow));
  return result;
}

Tensors Scan::gradient(const Backward& backward) const { return ScanGradient(*this, backward).run(); }

}  // namespace brim::detail
