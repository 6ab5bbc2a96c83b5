// If, Loop and Scan. A trace makes each one node where it can. Otherwise it follows the example, under guards.

#include "brim/graph/control.h"
#include "brim/framework/tracing.h"
#include "brim/graph/io/model_file.h"
#include "brim/onnx/interpreter.h"
#include "brim/onnx/operators/support.h"

namespace brim::detail::onnx {
namespace {

const Graph& body_of(const Call& c, std::string_view name) { return *c.attribute(name, Attribute::graph).body; }

/// Runs a graph as the body of one of Brim's loops or branches, whose arguments are data.
Tensors run_body(const Call& c, const Graph& body, const Tensors& arguments) {
  const std::shared_ptr<void> leave(nullptr, [&](void*) { --c.interpreter.recorded_bodies; });
  check<UnsupportedError>(++c.interpreter.recorded_bodies <= max_body_depth,
                          "its loops and branches are nested over {} deep", max_body_depth);
  Values inputs(arguments);
  for (Value& input : inputs) input.is_data = true;
  Tensors results = c.interpreter.run(body, inputs).tensors();
  for (Tensor& result : results) result = c.device().is_cpu() ? result : result.to(c.device());
  return results;
}

/// The results of `record`, or if it refuses them, of `follow`. If that cannot know its way, the first error stands.
Values record_or_follow(const std::function<Tensors()>& record, const std::function<Values()>& follow,
                        bool can_follow) {
  try {
    return record();
  } catch (const ValueError&) {
    if (!can_follow) throw;
  } catch (const TypeError&) {
    if (!can_follow) throw;
  }
  return follow();
}

/// `cond` needs branches of one shape. Unless they are known to have that, a first `cond` finds the shapes, and keeps
/// of each branch only what those depend on.
Tensors record_branches(const Call& c, const Tensor& predicate) {
  const std::array<const Graph*, 2> branches{&body_of(c, "then_branch"), &body_of(c, "else_branch")};
  const auto choose = [&](const std::function<Tensor(int, size_t, const Tensor&)>& finish) {
    const auto run = [&](int side) {
      Tensors results = run_body(c, *branches[side], {});
      for (size_t i = 0; i < results.size(); ++i) results[i] = finish(side, i, results[i]);
      return results;
    };
    return cond_flat(predicate, [&] { return run(0); }, [&] { return run(1); });
  };
  std::array<std::vector<Ints>, 2> hints;
  const Tensors shapes = choose([&](int side, size_t /*i*/, const Tensor& result) {
    hints[side].push_back(array_of(result).sizes);
    return Value::of_sizes(result.shape(), {result.ndim()}).tensor();
  });
  std::vector<Shape> sizes;
  for (size_t i = 0; i < shapes.size(); ++i) {
    // Of a constant condition, only one side has run.
    const bool is_alike = hints[0].size() == hints[1].size() && hints[0][i] == hints[1][i] &&
                          std::ranges::count(hints[0][i], any_size) == 0;
    sizes.push_back(is_alike ? Shape() : Value(shapes[i]).sizes());
  }
  return choose([&](int /*side*/, size_t i, const Tensor& result) {
    return sizes[i].empty() ? result : reshape(result, sizes[i]);
  });
}

Values branch(const Call& c) {
  check(body_of(c, "then_branch").outputs.size() == body_of(c, "else_branch").outputs.size(),
        "its branches must have as many outputs");
  const auto follow = [&] { return c.interpreter.run(body_of(c, c.size(0) != 0 ? "then_branch" : "else_branch"), {}); };
  if (c.value(0).is_readable()) return follow();
  const bool is_known = c.size(0).hint() != any_size;
  // A model that branches on its sizes mostly gives results of other ranks.
  if (is_known && !c.value(0).is_data) return follow();
  return record_or_follow([&] { return record_branches(c, reshape(c[0], {})); }, follow, is_known);
}

class Loop {
 public:
  explicit Loop(const Call& call)
      : c_(call), body_(body_of(call, "body")), carries_(std::max<size_t>(call.count(), 2) - 2) {
    check(body_.inputs.size() == carries_ + 2 && body_.outputs.size() > carries_, "its body does not suit its inputs");
  }

  Values run() const {
    if (current_tracer() == nullptr) return step_by_step();
    const bool can_follow = !c_.has(0) || c_.size(0).hint() != any_size;
    return record_or_follow([&] { return record(); }, [&] { return step_by_step(); }, can_follow);
  }

 private:
  /// Here sequences may be carried, and carries may change their shapes.
  Values step_by_step() const {
    Values state{Value(), c_.has(1) ? c_.value(1) : Value::fixed(scalar_tensor(true, bool_))};
    for (size_t i = 0; i < carries_; ++i) state.push_back(c_.value(2 + i));
    std::vector<Tensors> rows(body_.outputs.size() - 1 - carries_);
    const int64_t limit = c_.has(0) ? int64_t{c_.size(0)} : std::numeric_limits<int64_t>::max();
    int64_t steps = 0;
    for (; steps < limit && (!c_.has(1) || goes_on(state[1])); ++steps) {
      check(steps < max_unrolled_steps || current_tracer() == nullptr,
            "a graph unrolls it, and only up to {} steps; call the model eagerly", max_unrolled_steps);
      state[0] = Value::of_sizes({steps}, {});
      const Values results = c_.interpreter.run(body_, state);
      std::copy_n(results.begin(), carries_ + 1, state.begin() + 1);
      for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(results[1 + carries_ + i].tensor());
    }
    // Only a trace of the body can tell the shape of no rows.
    if (steps == 0 && !rows.empty()) return scan_steps(0);
    Values results(state.begin() + 2, state.end());
    for (const Tensors& parts : rows) results.push_back(stack(parts));
    return results;
  }

  static bool goes_on(const Value& condition) {
    const Shape flag = condition.sizes();
    check(flag.size() == 1, "its condition must have one element");
    check(flag[0].hint() != any_size,
          "a graph cannot hold a loop that ends on data and carries a sequence, or a tensor that changes its shape; "
          "call the model eagerly");
    return flag[0] != 0;
  }

  Tensors first_state() const {
    Tensors state{c_.has(1) ? c_[1] : ones({}, bool_, c_.device())};
    for (size_t i = 0; i < carries_; ++i) state.push_back(c_[2 + i]);
    return state;
  }

  /// From the count of steps so far, the condition and the carries, to the last two and the rows.
  Tensors step(const Tensors& arguments) const {
    Tensors results = run_body(c_, body_, arguments);
    results[0] = reshape(results[0], arguments[1].shape());
    return results;
  }

  Tensors scan_steps(const Dim& count) const {
    const auto each = [&](Tensors given) {
      std::rotate(given.begin(), given.end() - 1, given.end());
      return step(given);
    };
    const Tensors results = scan_flat(each, first_state(), {arange(count, int64, c_.device())}, false);
    return {results.begin() + 1, results.end()};
  }

  /// True if the body hands its condition on, or gives a constant.
  bool counts_only() const {
    Id id = body_.outputs[0];
    for (auto node = body_.nodes.rbegin(); node != body_.nodes.rend(); ++node) {
      if (node->op == "Identity" && node->outputs[0] == id) id = node->inputs[0];
    }
    const auto is_true = [](const Value& flag) { return flag.is_fixed() && goes_on(flag); };
    return c_.has(0) &&
           (!c_.has(1) || (is_true(c_.value(1)) && (id == body_.inputs[1] || is_true(c_.interpreter.constant(id)))));
  }

  Tensors record() const {
    if (counts_only()) return scan_steps(maximum(c_.size(0), 0));
    Tensors state = first_state();
    state.insert(state.begin(), zeros({}, int64, c_.device()));
    const auto condition = [&](const Tensors& now) {
      const Tensor flag = c_.has(1) ? reshape(now[1], {}) : ones({}, bool_, c_.device());
      return c_.has(0) ? flag & (now[0] < reshape(c_[0], {})) : flag;
    };
    const auto each = [&](const Tensors& now) {
      Tensors next = step(now);
      next.resize(carries_ + 1);
      next.insert(next.begin(), now[0] + 1);
      return next;
    };
    state = while_loop_flat(condition, each, state);
    // The rows need their count first, so the steps run a second time.
    return body_.outputs.size() > carries_ + 1 ? scan_steps(Dim(state[0])) : Tensors(state.begin() + 2, state.end());
  }

  const Call& c_;
  const Graph& body_;
  size_t carries_;
};

Tensors scan_rows(const Call& c) {
  const int64_t sequences = c.integer("num_scan_inputs");
  check(sequences >= 1 && std::cmp_less_equal(sequences, c.count()), "num_scan_inputs does not suit its inputs");
  const size_t carries = c.count() - sequences;
  const auto option = [&](const char* name, size_t i) {
    const Ints given = c.integers(name, Ints());
    return i < given.size() ? given[i] : 0;
  };
  const auto directed = [](const Tensor& x, int64_t is_reversed) { return is_reversed != 0 ? flip(x, 0) : x; };
  Tensors state = c.tensors();
  Tensors rows;
  for (int64_t i = 0; i < sequences; ++i)
    rows.push_back(
        directed(moveaxis(state[carries + i], option("scan_input_axes", i), 0), option("scan_input_directions", i)));
  state.resize(carries);
  Tensors results =
      scan_flat([&](const Tensors& given) { return run_body(c, body_of(c, "body"), given); }, state, rows, false);
  for (size_t i = 0; carries + i < results.size(); ++i)
    results[carries + i] =
        moveaxis(directed(results[carries + i], option("scan_output_directions", i)), 0, option("scan_output_axes", i));
  return results;
}

}  // namespace

BRIM_AT_STARTUP {
  imports("If", "s", "then_branch else_branch", branch);
  imports("Loop", "SST*", "body", [](const Call& c) { return Loop(c).run(); });
  imports("Scan", "t*",
          "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
          scan_rows, 9);
}

}  // namespace brim::detail::onnx
