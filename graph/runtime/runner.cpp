#include "brim/graph/runtime/runner.h"

#include <deque>

#include "brim/framework/runtime/long_work.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/lru_cache.h"
#include "brim/graph/runtime/call_node.h"
#include "brim/graph/runtime/plan_budget.h"
#include "brim/graph/runtime/prologue.h"
#include "brim/graph/runtime/stages.h"
#include "brim/graph/trace/draws.h"
#include "brim/graph/trace/recorder.h"
#include "brim/ops/random.h"

namespace brim::detail {
namespace {

constexpr size_t max_plans = 64;

Cell& resolve(Cell& cell, const CellMap& cells) {
  const auto found = cells.find(&cell);
  return found == cells.end() ? cell : *found->second;
}

Cell& resolve(const CellValue& entry, const CellMap& cells) { return resolve(*entry.cell, cells); }

Cells resolve(Cells list, const CellMap& cells) {
  if (cells.empty()) return list;
  for (Cell*& cell : list) cell = &resolve(*cell, cells);
  return list;
}

bool needs_grad(const Tensor& source) { return source.impl().history && is_grad_enabled(); }

}  // namespace

struct Runner::State {
  Dataflow flow;
  bool exact;
  std::unordered_set<const Cell*> stand_ins;
  std::vector<bool> decides_sizes = sources_that_decide_sizes(flow);
  LruCache<Compiled> cache{max_plans};
  LruCache<Runner> moved{Device::max_count};
  mutable ProloguePool prologues;
  std::optional<Draws> draws = draws_of(flow);
  /// Part of the signature, so that plans whose assumptions have failed are not found again.
  std::atomic<int64_t> generation = 0;

  std::vector<Stage> stages;
  std::deque<Runner> stage_runners;
  /// Its sizes may differ at every call, though the shapes of the graph's inputs do not.
  bool has_unsteady_sizes = std::ranges::count(decides_sizes, true) > 0;
  PlanBudget budget;
  mutable GrowthWatch growth;

  /// Those that a call locks. A reservation stands in for the generator.
  Cells cells_in(const std::vector<CellValue>& entries) const {
    const Cell* reserved = draws && draws->advance ? draws->generator : nullptr;
    Cells found;
    for (const CellValue& entry : entries) {
      if (entry.cell.get() != reserved) found.push_back(entry.cell.get());
    }
    return found;
  }
  Cells written_cells = cells_in(flow.writes);
  Cells read_cells = cells_in(flow.reads);

  /// The runner to use instead, if the graph was recorded on the CPU and its weights or inputs have moved since.
  std::shared_ptr<const Runner> moved_runner(const Tensors& sources) {
    const auto has_moved = [](const Tensor& source) { return !source.device().is_cpu(); };
    if (!flow.device.is_cpu() || std::ranges::none_of(sources, has_moved)) return nullptr;
    const Device device = std::ranges::find_if(sources, has_moved)->device();
    if (std::ranges::any_of(flow.sources(), [&](ValueId id) { return !flow.values[id].device.is_cpu(); }))
      return nullptr;
    // Sizes and the generator's state belong on the CPU. Anything else would cross unseen in every call.
    for (size_t i = 0; i < sources.size(); ++i) {
      if (has_moved(sources[i]) || sources[i].ndim() == 0 || !is_inexact(sources[i].dtype())) continue;
      fail("{} is on cpu, while others of the model's weights or inputs are on {}; move it with `to`",
           i < flow.inputs.size() ? text("input '{}'", flow.inputs[i].name) : "a weight", device);
    }
    return moved.get(to_string(device), [&] { return std::make_shared<Runner>(placed_on(flow, device), exact); });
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
    // Each read takes a lock, and would wait for its cell to come from memory before the next starts.
    for (const CellValue& read : flow.reads) __builtin_prefetch(read.cell.get());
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
    key.add(generation);
    key.add(get_num_threads());
    key.add(static_cast<int64_t>(disabled_passes()));
    for (size_t i = 0; i < sources.size(); ++i) {
      const Array& array = array_of(sources[i]);
      key.add(static_cast<int>(array.dtype) + 32 * static_cast<int>(array.device.index()) +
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
      if (flow.inputs[i].name.empty() || sizes_agree(given, example)) continue;
      note += text("; input '{}' has shape {} and its example had {}", flow.inputs[i].name, given, example);
    }
    return note;
  }

  template <class Function>
  std::invoke_result_t<Function> explaining_errors(const Tensors& sources, const Function& function) const {
    try {
      return function();
    } catch (const GuardError& error) {
      throw GuardError(error.what() + unusual_inputs(sources));
    } catch (const IndexError& error) {
      throw IndexError(error.what() + unusual_inputs(sources));
    } catch (const ValueError& error) {
      throw ValueError(error.what() + unusual_inputs(sources));
    }
  }

  /// Tells the passes what the cells are to the graph.
  Draft draft_of(Dataflow forward, const std::vector<bool>& needs_grad, bool is_on_tape) const {
    std::unordered_map<const Cell*, size_t> written;
    size_t sink = flow.outputs.size();
    for (const CellValue& write : flow.writes) {
      if (write.value != no_value) written.emplace(write.cell.get(), sink++);
    }
    Draft draft{.flow = std::move(forward), .exact = exact, .invariant_inputs = std::vector<bool>(flow.inputs.size())};
    for (const CellValue& read : flow.reads) {
      const size_t source = draft.invariant_inputs.size();
      const auto write = written.find(read.cell.get());
      if (write != written.end() && !is_on_tape) draft.updates.push_back({source, write->second});
      const bool is_trained = needs_grad[source] && (is_on_tape || written.contains(read.cell->gradient().get()));
      // A lone number, such as a learning rate, may well change at every call.
      draft.invariant_inputs.push_back(write == written.end() && !is_trained && flow.values[read.value].rank() > 0 &&
                                       !stand_ins.contains(read.cell.get()));
    }
    return draft;
  }

  std::shared_ptr<const Compiled> compile(const Tensors& sources) const {
    auto compiled = std::make_shared<Compiled>();
    for (const Tensor& source : sources) compiled->needs_grad.push_back(needs_grad(source));
    Specialization special;
    try {
      special = explaining_errors(sources, [&] { return specialize(flow, sources, compiled->needs_grad); });
    } catch (const GuardError& error) {
      compiled->refusal = error.what();
      return compiled;
    }
    // Without a plan a guard may fail midway, when it would be too late to take back a print or a collective.
    if (flow.writes.empty()) growth.note_plan(special.forward, flow.inputs.size(), flow.outputs.size());
    const bool is_on_tape = std::ranges::count(special.differentiable, true) > 0;
    compiled->plan =
        std::make_shared<Plan>(draft_of(std::move(special.forward), compiled->needs_grad, is_on_tape), &prologues);
    compiled->assumptions = std::move(special.assumptions);
    compiled->prepare_backward(flow, std::move(special), exact);
    return compiled;
  }

  Tensors run_stages(const Tensors& sources, const CellMap* cells) const {
    Tensors values(flow.values.size());
    const std::vector<ValueId> ids = flow.sources();
    for (size_t i = 0; i < ids.size(); ++i) values[ids[i]] = sources[i];
    for (size_t i = 0;; ++i) {
      Tensors given;
      for (const ValueId id : stages[i].sources) given.push_back(values[id]);
      for (const ValueId id : stages[i].last_uses) values[id] = Tensor();
      Tensors results = stage_runners[i].run(given, cells);
      if (i + 1 == stages.size()) return results;
      for (size_t k = 0; k < results.size(); ++k) values[stages[i].outputs[k]] = std::move(results[k]);
    }
  }

  bool is_worth_a_plan(const Tensors& sources, const CacheKey& key) {
    if ((!has_unsteady_sizes && !growth.is_watching()) || cache.contains(key.bytes())) return true;
    return !growth.sees_growth(sources) && (!has_unsteady_sizes || budget.allows(key.bytes()));
  }

  Tensors run_unplanned(const Tensors& sources) const {
    Tensors results = explaining_errors(sources, [&] { return replay(flow, sources); });
    growth.note_results(sources, results);
    return results;
  }

  std::shared_ptr<const Compiled> compiled_for(const Tensors& sources, const CacheKey& key) {
    bool is_new = false;
    const auto make = [&] { return is_new = true, compile(sources); };
    auto compiled = cache.get(key.bytes(), make);
    if (!is_new && !(compiled->assumptions.obstacle().empty() && compiled->assumptions.change({}).empty())) {
      ++generation;
      compiled = cache.get(signature(sources).bytes(), make);
    }
    if (!compiled->plan) throw GuardError(compiled->refusal);
    return compiled;
  }
};

Runner::Runner(Dataflow flow, bool exact, const std::vector<const Cell*>& stand_ins)
    : state_(new State{std::move(flow), exact, {stand_ins.begin(), stand_ins.end()}}) {
  state_->stages = split_into_stages(state_->flow);
  // An early stage does not know which cells the last will write, and must not take them for invariant.
  std::unordered_set<const Cell*> changing = state_->stand_ins;
  changing.insert(state_->written_cells.begin(), state_->written_cells.end());
  for (Stage& stage : state_->stages) {
    // Its own last node gives a size, which is no reason to split it again.
    Runner& runner = state_->stage_runners.emplace_back(Runner(new State{std::move(stage.flow), exact, changing}));
    runner.state_->has_unsteady_sizes |= state_->stage_runners.size() > 1;
  }
}

Runner::Runner(State* state) : state_(state) {}

Runner::~Runner() = default;

const Dataflow& Runner::flow() const { return state_->flow; }

Tensors Runner::run(const Tensors& sources, const CellMap* cells) const {
  if (current_tracer() != nullptr || detects_anomalies()) return replay(flow(), sources);
  if (!state_->stages.empty()) return state_->run_stages(sources, cells);
  const CacheKey key = state_->signature(sources);
  if (!state_->is_worth_a_plan(sources, key)) return state_->run_unplanned(sources);
  const std::shared_ptr<const Compiled> compiled = state_->compiled_for(sources, key);
  std::vector<const Cell*> read_from;
  if (cells != nullptr && !flow().writes.empty()) {
    read_from.reserve(sources.size());
    read_from.resize(flow().inputs.size());
    for (const CellValue& read : flow().reads) read_from.push_back(&resolve(read, *cells));
    // So that the last step's gradients and this one's do not take up memory together.
    for (const CellValue& write : flow().writes) {
      if (write.drops_old_value) resolve(write, *cells).drop_value();
    }
  }
  Tensors results;
  run_long([&] { results = compiled->plan->run(sources, read_from); });
  put_on_tape({state_, &flow()}, compiled, sources, results);
  return results;
}

Tensors Runner::call(const Tensors& inputs, const CellMap& cells) const {
  return *call_if([] { return true; }, inputs, cells);
}

std::optional<Tensors> Runner::call_if(const std::function<bool()>& condition, const Tensors& inputs,
                                       const CellMap& cells) const {
  const auto symbolic = std::find_if(inputs.begin(), inputs.end(), is_symbolic);
  const TracerScope scope(symbolic == inputs.end() ? Tensor() : *symbolic);
  const std::optional<Draws>& draws = state_->draws;
  std::optional<DrawReservation> reservation;
  if (draws && draws->advance && current_tracer() == nullptr) {
    reservation.emplace(*draws->advance);
  } else if (draws) {
    random_state();  // which a forked child seeds anew
  }

  Cells written = resolve(state_->written_cells, cells);
  Cells read = resolve(state_->read_cells, cells);
  for (Cell* cell : cells_of(inputs)) read.push_back(cell);
  for (const auto& cell : flow().empty_reads) read.push_back(&resolve(*cell, cells));
  const bool only_reads = written.empty();
  std::optional<CellLock> lock(std::in_place, std::move(written), std::move(read));
  if (!condition()) return {};
  Tensors sources = state_->gather_sources(inputs, cells);
  if (reservation) sources[draws->source] = reservation->state();
  if (only_reads) lock.reset();

  const std::shared_ptr<const Runner> moved = state_->moved_runner(sources);
  const Runner& runner = moved ? *moved : *this;
  Tensors sinks = runner.run(sources, &cells);
  size_t next = flow().outputs.size();
  for (const CellValue& write : flow().writes) {
    Cell& cell = resolve(write, cells);
    Tensor value = write.value == no_value ? Tensor() : sinks[next++];
    if (reservation && &cell == draws->generator) continue;
    // A cell stays where it is, wherever its graph has been placed.
    if (!runner.flow().device.is_cpu() && value.defined() && cell.load().defined())
      value = value.to(cell.load().device());
    cell.write(value);
  }
  if (reservation) reservation->keep();
  sinks.resize(flow().outputs.size());
  return sinks;
}

std::shared_ptr<const Plan> Runner::plan_for(const Tensors& inputs) const {
  const Tensors sources = state_->gather_sources(inputs, {});
  const std::shared_ptr<const Runner> moved = state_->moved_runner(sources);
  State& state = *(moved ? moved->state_ : state_);
  return state.compiled_for(sources, state.signature(sources))->plan;
}

}  // namespace brim::detail
