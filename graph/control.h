#pragma once

#include <optional>
#include <utility>

#include "brim/autograd/autograd.h"
#include "brim/framework/error.h"
#include "brim/graph/tree.h"

// Loops and branches. Eagerly each is the plain C++ that it stands for. In a graph each is one node that holds the
// graphs of its functions, so the count of steps and the branch taken may differ from call to call.
namespace brim {
namespace detail {

// The same on flat lists of tensors.

/// `step` takes the carries and then one row of each of `xs`. It gives the next carries, and then its results.
Tensors scan_flat(const TensorFunction& step, const Tensors& carries, const Tensors& xs, bool reverse);
Tensors while_loop_flat(const std::function<Tensor(const Tensors&)>& condition, const TensorFunction& body,
                        const Tensors& state);
Tensors cond_flat(const Tensor& predicate, const std::function<Tensors()>& if_true,
                  const std::function<Tensors()>& if_false);

/// Nested tensors that a function gives several times, and that may differ in their tensors alone.
template <class Tree>
class Structure {
 public:
  explicit Structure(const char* mismatch) : mismatch_(mismatch) {}

  Tensors flatten(Tree tree) {
    std::string key;
    Tensors tensors = tensors_in(tree, key);
    if (tree_ && key != key_) throw ValueError(mismatch_);
    if (tree_) return tensors;
    // Without its tensors, which would keep a trace alive.
    replace_tensors(tree, Tensors(tensors.size(), placeholder()));
    tree_ = std::move(tree);
    key_ = std::move(key);
    count_ = tensors.size();
    return tensors;
  }
  /// Of the tensors from `first` on.
  Tree rebuild(const Tensors& tensors, size_t first = 0) const {
    Tree tree = tree_.value();  // NOLINT(bugprone-unchecked-optional-access): `flatten` comes first
    replace_tensors(tree, {tensors.begin() + first, tensors.begin() + first + count_});
    return tree;
  }
  size_t count() const { return count_; }

 private:
  const char* mismatch_;
  std::optional<Tree> tree_;
  std::string key_;
  size_t count_ = 0;
};

/// A Parameter or a Buffer enters a loop as its value.
template <class T>
using AsValue = std::conditional_t<std::derived_from<T, Tensor>, Tensor, T>;

}  // namespace detail

/// Calls `step(carry, x)` for each `x` along axis 0 of `xs`. It returns a pair of the next carry and a `y`.
/// The result is the last carry, and the `y`s stacked in the order of `xs`. Each of these may be nested tensors.
template <class Step, class Carry, class Xs>
auto scan(const Step& step, const Carry& carry, const Xs& xs, bool reverse = false) {
  using State = detail::AsValue<Carry>;
  using Row = detail::AsValue<Xs>;
  using Y = std::decay_t<std::tuple_element_t<1, std::invoke_result_t<Step, State, Row>>>;
  detail::Structure<State> states("scan: the carry that a step gives must differ from the first in its tensors alone");
  detail::Structure<Row> rows("");
  detail::Structure<Y> ys("scan: the y of each step must differ from the others in its tensors alone");
  const auto flat_step = [&](const Tensors& inputs) {
    const auto [next, y] = step(states.rebuild(inputs), rows.rebuild(inputs, states.count()));
    Tensors outputs = states.flatten(next);
    for (const Tensor& tensor : ys.flatten(y)) outputs.push_back(tensor);
    return outputs;
  };
  const Tensors results = detail::scan_flat(flat_step, states.flatten(carry), rows.flatten(xs), reverse);
  return std::pair(states.rebuild(results), ys.rebuild(results, states.count()));
}

/// Replaces `state` with `body(state)` for as long as `condition(state)`, a tensor of one element, is true.
template <class Condition, class Body, class Given>
auto while_loop(const Condition& condition, const Body& body, const Given& state) {
  detail::Structure<detail::AsValue<Given>> states(
      "while_loop: the state that the body gives must differ from the first in its tensors alone");
  return states.rebuild(detail::while_loop_flat(
      [&](const Tensors& inputs) -> Tensor { return condition(states.rebuild(inputs)); },
      [&](const Tensors& inputs) { return states.flatten(body(states.rebuild(inputs))); }, states.flatten(state)));
}

/// `if_true(operands...)` or `if_false(operands...)`, as `predicate`, a tensor of one element, has it.
template <class IfTrue, class IfFalse, class... Operands>
auto cond(const Tensor& predicate, const IfTrue& if_true, const IfFalse& if_false, const Operands&... operands) {
  detail::Structure<detail::AsValue<std::decay_t<std::invoke_result_t<IfTrue, const Operands&...>>>> results(
      "cond: the results of the two branches must differ in their tensors alone");
  return results.rebuild(detail::cond_flat(
      predicate, [&] { return results.flatten(if_true(operands...)); },
      [&] { return results.flatten(if_false(operands...)); }));
}

}  // namespace brim
