#include "brim/graph/runner.h"

#include "brim/autograd/tape.h"
#include "brim/framework/check.h"
#include "brim/framework/grad_mode.h"
#include "brim/framework/long_work.h"
#include "brim/framework/lru_cache.h"
#include "brim/framework/threads.h"
#include "brim/graph/preamble.h"
#include "brim/graph/recorder.h"
#include "brim/graph/specialize.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

constexpr size_t most_plans = 64;
constexpr size_t most_backward_graphs = 8;

/// The gradient graph for one set of outputs that receive a gradient.
struct BackwardGraph {
  Runner runner;
  std::vector<size_t> saved;  // positions among what the forward plan saves
  std::vector<size_t> reached;
};

/// All that is cached for one signature.
struct Compiled {
  std::string refusal;  // set if a guard failed, so that asking again is quick
  std::shared_ptr<const Plan> plan;
  std::vector<bool> needs_grad;
  std::vector<bool> differentiable;
  std::vector<ValueId> saved;
  mutable LruCache<BackwardGraph> backward_graphs{most_backward_graphs};
};

std::string to_key(const std::vector<bool>& flags) { return {flags.begin(), flags.end()}; }

/// Null if `special` reads a value that the forward plan does not save.
std::shared_ptr<const BackwardGraph> backward_graph(Specialization special, const std::vector<ValueId>& saved,
                                                    bool exact) {
  std::vector<size_t> positions;
  for (const ValueId id : special.saved) {
    const auto found = std::lower_bound(saved.begin(), saved.end(), id);
    if (found == saved.end() || *found != id) return nullptr;
    positions.push_back(found - saved.begin());
  }
  return std::make_shared<BackwardGraph>(
      BackwardGraph{Runner(std::move(special.backward), exact), std::move(positions), std::move(special.reached)});
}

Cell& resolve(const CellValue& entry, const CellMap& cells) {
  for (const auto& [original, replacement] : cells) {
    if (original == entry.cell.get()) return *replacement;
  }
  return *entry.cell;
}

bool needs_grad(const Tensor& source) { return source.impl().history && is_grad_enabled(); }

}  // namespace

struct Runner::State {
  Dataflow flow;
  bool exact;
  std::vector<const Cell*> stand_ins;
  std::vector<bool> decides_sizes = sources_that_decide_sizes(flow);
  LruCache<Compiled> cache{most_plans};
  LruCache<Runner> on_gpu{1};
  mutable PreamblePool preambles;

  /// The runner to use instead, if the graph was recorded on the CPU and its weights or inputs have moved since.
  std::shared_ptr<const Runner> moved_runner(const Tensors& sources) {
    const auto is_on_gpu = [](const Tensor& source) { return !source.device().is_cpu(); };
    if (!flow.device.is_cpu() || std::ranges::none_of(sources, is_on_gpu)) return nullptr;
    if (std::ranges::any_of(flow.sources(), [&](ValueId id) { return !flow.values[id].device.is_cpu(); }))
      return nullptr;
    // Sizes and the generator's state belong on the CPU. Anything else would cross unseen in every call.
    for (size_t i = 0; i < sources.size(); ++i) {
      if (is_on_gpu(sources[i]) || sources[i].ndim() == 0 || !is_inexact(sources[i].dtype())) continue;
      fail("{} is on cpu, while others of the model's weights or inputs are on cuda; move it with `to`",
           i < flow.inputs.size() ? text("input '{}'", flow.inputs[i].name) : "a weight");
    }
    return on_gpu.get("", [&] { return std::make_shared<Runner>(placed_on(flow, Device::Kind::cuda), exact); });
  }

  Tensors gather_sources(const Tensors& inputs, const CellMap& cells) const {
    check(inputs.size() == flow.inputs.size(), "the graph takes {} inputs and was given {}", flow.inputs.size(),
          inputs.size());
    Tensors sources;
    sources.reserve(inputs.size() + flow.reads.size());
    for (const NamedValue& input : flow.inputs) {
      const Array& expected = flow.values[input.value];
      sources.push_back(inputs[sources.size()].value());
      const Array& given = array_of(sources.back());
      // A model that was converted with `to` takes inputs of its new dtype.
      const bool converted = given.dtype != expected.dtype && is_converted(expected.dtype, given.dtype, cells);
      check<TypeError>(given.dtype == expected.dtype || converted,
                       "input '{}' must be {} and is {}; convert it with astype", input.name, expected.dtype,
                       given.dtype);
      check(given.rank() == expected.rank(),
            "input '{}' must have {} axes, like its example of shape {}, and has shape {}", input.name, expected.rank(),
            expected.sizes, given.sizes);
    }
    for (const CellValue& read : flow.reads) sources.push_back(resolve(read, cells).read());
    return sources;
  }

  bool is_converted(DType from, DType to, const CellMap& cells) const {
    return std::any_of(flow.reads.begin(), flow.reads.end(), [&](const CellValue& read) {
      return flow.values[read.value].dtype == from && resolve(read, cells).load().dtype() == to;
    });
  }

  CacheKey signature(const Tensors& sources) const {
    CacheKey key;
    key.add(get_num_threads());
    key.add(static_cast<int64_t>(disabled_passes()));
    for (size_t i = 0; i < sources.size(); ++i) {
      const Array& array = array_of(sources[i]);
      key.add(static_cast<int>(array.dtype) + 32 * static_cast<int>(array.device.kind()) +
              (needs_grad(sources[i]) ? 256 : 0));
      key.add(array.sizes);
      key.add(array.strides);
      if (!decides_sizes[i] || array.count() > largest_size_tensor) continue;
      for (const int64_t value : sources[i].to_vector<int64_t>()) key.add(value);
    }
    return key;
  }

  /// What a message should add about inputs whose shapes are not the example's.
  std::string unusual_inputs(const Tensors& sources) const {
    std::string note;
    for (size_t i = 0; i < flow.inputs.size(); ++i) {
      const Ints& example = flow.values[flow.inputs[i].value].sizes;
      const Ints& given = array_of(sources[i]).sizes;
      if (sizes_agree(given, example)) continue;
      note += text("; input '{}' has shape {} and its example had {}", flow.inputs[i].name, given, example);
    }
    return note;
  }

  /// Tells the passes what the cells are to the graph.
  Draft draft_of(Dataflow forward, const std::vector<bool>& needs_grad, bool is_on_tape) const {
    std::unordered_map<const Cell*, size_t> written;
    size_t sink = flow.outputs.size();
    for (const CellValue& write : flow.writes) {
      if (write.value != no_value) written.emplace(write.cell.get(), sink++);
    }
    Draft draft{.flow = std::move(forward), .exact = exact, .steady_inputs = std::vector<bool>(flow.inputs.size())};
    for (const CellValue& read : flow.reads) {
      const size_t source = draft.steady_inputs.size();
      const auto write = written.find(read.cell.get());
      if (write != written.end() && !is_on_tape) draft.updates.push_back({source, write->second});
      const bool is_trained = needs_grad[source] && (is_on_tape || written.contains(read.cell->gradient().get()));
      // A lone number, such as a learning rate, may well change at every call.
      draft.steady_inputs.push_back(write == written.end() && !is_trained && flow.values[read.value].rank() > 0 &&
                                    std::ranges::count(stand_ins, read.cell.get()) == 0);
    }
    return draft;
  }

  std::shared_ptr<const Compiled> compile(const Tensors& sources) const {
    auto compiled = std::make_shared<Compiled>();
    for (const Tensor& source : sources) compiled->needs_grad.push_back(needs_grad(source));
    Specialization special;
    try {
      special = specialize(flow, sources, compiled->needs_grad);
    } catch (const GuardError& error) {
      compiled->refusal = error.what() + unusual_inputs(sources);
      return compiled;
    } catch (const IndexError& error) {
      throw IndexError(error.what() + unusual_inputs(sources));
    } catch (const ValueError& error) {
      throw ValueError(error.what() + unusual_inputs(sources));
    }
    const bool is_on_tape = std::ranges::count(special.differentiable, true) > 0;
    compiled->plan =
        std::make_shared<Plan>(draft_of(std::move(special.forward), compiled->needs_grad, is_on_tape), &preambles);
    compiled->differentiable = special.differentiable;
    compiled->saved = special.saved;
    compiled->backward_graphs.get(to_key(compiled->differentiable),
                                  [&] { return backward_graph(std::move(special), compiled->saved, exact); });
    return compiled;
  }

  std::shared_ptr<const Compiled> compiled_for(const Tensors& sources) {
    auto compiled = cache.get(signature(sources).bytes(), [&] { return compile(sources); });
    if (!compiled->plan) throw GuardError(compiled->refusal);
    return compiled;
  }
};

/// A whole call as one node on the tape.
class Runner::CallNode final : public TapeNode {
 public:
  CallNode(std::shared_ptr<State> state, std::shared_ptr<const Compiled> compiled, const Tensors& sources,
           Tensors saved)
      : TapeNode(edges_of(sources), static_cast<int>(compiled->differentiable.size())),
        state_(std::move(state)),
        compiled_(std::move(compiled)),
        saved_(std::move(saved)) {
    for (const Tensor& source : sources) sources_.push_back(with_history(source));
  }

  Tensors backward(const Tensors& grads, const std::vector<bool>& /*needed*/) override {
    require_kept("a hybridized call");
    if (is_grad_enabled()) return backward_eagerly(grads);
    std::vector<bool> incoming;
    for (const Tensor& grad : grads) incoming.push_back(grad.defined());
    const auto graph = compiled_->backward_graphs.get(to_key(incoming), [&] {
      return backward_graph(specialize(state_->flow, sources_, compiled_->needs_grad, &incoming), compiled_->saved,
                            state_->exact);
    });
    if (!graph) return backward_eagerly(grads);

    Tensors arguments;
    for (const size_t position : graph->saved) arguments.push_back(saved_[position]);
    std::copy_if(grads.begin(), grads.end(), std::back_inserter(arguments),
                 [](const Tensor& g) { return g.defined(); });
    Tensors found = graph->runner.apply(arguments);
    Tensors results(sources_.size());
    for (size_t i = 0; i < found.size(); ++i) results[graph->reached[i]] = std::move(found[i]);
    return results;
  }

  void release() override {
    TapeNode::release();
    sources_.clear();
    saved_.clear();
  }

 private:
  static std::vector<Edge> edges_of(const Tensors& sources) {
    std::vector<Edge> edges;
    edges.reserve(sources.size());
    for (const Tensor& source : sources) edges.push_back(edge_of(source));
    return edges;
  }

  /// Runs the graph again, operator by operator, which gives a gradient that has a tape of its own.
  Tensors backward_eagerly(const Tensors& grads) const {
    const bool create_graph = is_grad_enabled();
    const GradMode taped(true);
    Tensors sources;
    for (size_t i = 0; i < sources_.size(); ++i) {
      // Through a view of its own, so that a source given twice, or computed from another, is counted once.
      const Tensor source = with_history(sources_[i], inputs()[i].node, inputs()[i].output);
      sources.push_back(broadcast_to(source, source.shape()));
    }
    const Tensors sinks = replay(state_->flow, sources);
    return run_backward({sinks.begin(), sinks.begin() + std::ssize(grads)}, grads, &sources, {create_graph});
  }

  std::shared_ptr<State> state_;
  std::shared_ptr<const Compiled> compiled_;
  Tensors sources_;
  Tensors saved_;
};

Runner::Runner(Dataflow flow, bool exact, std::vector<const Cell*> stand_ins)
    : state_(new State{std::move(flow), exact, std::move(stand_ins)}) {}

Runner::~Runner() = default;

const Dataflow& Runner::flow() const { return state_->flow; }

Tensors Runner::run(const Tensors& sources, const CellMap* cells) const {
  if (current_tracer() != nullptr) return replay(flow(), sources);
  const std::shared_ptr<const Compiled> compiled = state_->compiled_for(sources);
  std::vector<const Cell*> read_from;
  if (cells != nullptr && !flow().writes.empty()) {
    read_from.reserve(sources.size());
    read_from.resize(flow().inputs.size());
    for (const CellValue& read : flow().reads) read_from.push_back(&resolve(read, *cells));
    // So that the last step's gradients and this one's do not take up memory together.
    for (const CellValue& write : flow().writes) {
      if (write.drops_old_value) resolve(write, *cells).write({});
    }
  }
  Tensors results;
  run_long([&] { results = compiled->plan->run(sources, read_from); });
  const std::vector<bool>& differentiable = compiled->differentiable;
  if (std::find(differentiable.begin(), differentiable.end(), true) == differentiable.end()) return results;

  const auto first_saved = results.end() - std::ssize(compiled->saved);
  const auto node = std::make_shared<CallNode>(state_, compiled, sources, Tensors(first_saved, results.end()));
  results.erase(first_saved, results.end());
  for (int i = 0; i < node->output_count(); ++i) {
    if (differentiable[i]) results[i] = with_history(std::move(results[i]), node, i);
  }
  return results;
}

Tensors Runner::call(const Tensors& inputs, const CellMap& cells) const {
  const auto symbolic = std::find_if(inputs.begin(), inputs.end(), is_symbolic);
  const TracerScope scope(symbolic == inputs.end() ? Tensor() : *symbolic);
  const Tensors sources = state_->gather_sources(inputs, cells);
  const std::shared_ptr<const Runner> moved = state_->moved_runner(sources);
  const Runner& runner = moved ? *moved : *this;
  Tensors sinks = runner.run(sources, &cells);
  size_t next = flow().outputs.size();
  for (const CellValue& write : flow().writes) {
    Cell& cell = resolve(write, cells);
    Tensor value = write.value == no_value ? Tensor() : sinks[next++];
    // A cell stays where it is, wherever its graph has been placed.
    if (!runner.flow().device.is_cpu() && value.defined() && cell.load().defined())
      value = value.to(cell.load().device());
    cell.write(value);
  }
  sinks.resize(flow().outputs.size());
  return sinks;
}

std::shared_ptr<const Plan> Runner::plan_for(const Tensors& inputs) const {
  const Tensors sources = state_->gather_sources(inputs, {});
  const std::shared_ptr<const Runner> moved = state_->moved_runner(sources);
  return (moved ? moved->state_ : state_)->compiled_for(sources)->plan;
}

}  // namespace brim::detail
