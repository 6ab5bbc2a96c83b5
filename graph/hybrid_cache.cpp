#include "brim/graph/hybrid_cache.h"

#include "brim/framework/check.h"
#include "brim/framework/fork.h"
#include "brim/framework/tracing.h"
#include "brim/graph/runner.h"
#include "brim/graph/trace.h"
#include "brim/ops/autocast.h"

namespace brim::detail {
namespace {

constexpr size_t most_traces = 32;

thread_local int eager_scopes = 0;

struct Trace {
  std::string key;
  std::vector<std::function<bool()>> assumptions;
  Runner runner;
  std::any structure;
  /// By argument: the cell that the function was given in place of one, or an undefined tensor.
  Tensors stand_ins;

  bool holds() const {
    return std::all_of(assumptions.begin(), assumptions.end(), [](const auto& still_true) { return still_true(); });
  }
};

/// What selects a trace, apart from its assumptions and guards. A cell's sizes are fixed, so they count too.
std::string trace_key(const Tensors& arguments, std::string key) {
  key += {is_grad_enabled() ? 'g' : 'n', static_cast<char>(autocast_dtype().value_or(float32))};
  for (const Tensor& argument : arguments) {
    key += {static_cast<char>(argument.dtype()), static_cast<char>(argument.device().kind()),
            static_cast<char>(argument.ndim()), argument.requires_grad() ? 'r' : '-'};
    if (argument.is_cell()) key += to_string(argument.sizes()) + (argument.grad().defined() ? 'd' : '-');
  }
  return key;
}

/// A cell that is an argument is state by position: the graph knows a stand-in, and each call binds its own cell.
Tensor stand_in_for(const Tensor& argument) {
  if (!argument.is_cell()) return {};
  Parameter stand_in(argument, argument.requires_grad());
  stand_in.set_grad(argument.grad());
  return stand_in;
}

std::shared_ptr<const Trace> make_trace(const Tensors& arguments, std::string key, const FlatFunction& function,
                                        bool exact) {
  Tensors stand_ins;
  std::vector<const Cell*> cells;
  for (const Tensor& argument : arguments) {
    if (stand_ins.emplace_back(stand_in_for(argument)).defined()) cells.push_back(stand_ins.back().impl().cell.get());
  }
  std::any structure;
  std::vector<std::function<bool()>> assumptions;
  const auto flat = [&](Tensors inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (stand_ins[i].defined()) inputs[i] = stand_ins[i];
    }
    FlatResult result = function(inputs);
    structure = std::move(result.structure);
    return std::move(result.tensors);
  };
  Dataflow flow = trace(flat, arguments, &assumptions);
  return std::make_shared<Trace>(Trace{std::move(key), std::move(assumptions), Runner(std::move(flow), exact, cells),
                                       std::move(structure), std::move(stand_ins)});
}

/// The graph takes its cells for distinct, which matters only for one that it writes.
void check_distinct(const Dataflow& flow, const CellMap& cells) {
  const auto touches = [](const std::vector<CellValue>& entries, const Cell* cell) {
    return std::any_of(entries.begin(), entries.end(),
                       [&](const CellValue& entry) { return entry.cell.get() == cell; });
  };
  for (const auto& [stand_in, cell] : cells) {
    const auto same_cell = [actual = cell](const auto& pair) { return pair.second == actual; };
    const bool is_captured = touches(flow.reads, cell) || touches(flow.writes, cell);
    const bool is_aliased = is_captured || std::count_if(cells.begin(), cells.end(), same_cell) > 1;
    check(!(is_aliased && touches(flow.writes, stand_in)) &&
              !(touches(flow.writes, cell) && touches(flow.reads, stand_in)),
          "hybridize: a cell that the function changes reaches it twice, as an argument and in another way; pass it "
          "once");
  }
}

FlatResult run(const Trace& trace, const Tensors& arguments) {
  CellMap cells;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!trace.stand_ins[i].defined()) continue;
    Cell& stand_in = *trace.stand_ins[i].impl().cell;
    Cell& cell = *arguments[i].impl().cell;
    cells.emplace_back(&stand_in, &cell);
    cells.emplace_back(stand_in.gradient().get(), cell.gradient().get());
  }
  check_distinct(trace.runner.flow(), cells);
  return {trace.runner.call(arguments, cells), trace.structure};
}

}  // namespace

struct HybridCache::State {
  bool exact;
  Mutex mutex;
  std::vector<std::shared_ptr<const Trace>> traces;  // most recently used first

  void remember(const std::shared_ptr<const Trace>& trace) {
    const std::lock_guard lock(mutex);
    std::erase(traces, trace);
    traces.insert(traces.begin(), trace);
    if (traces.size() > most_traces) traces.pop_back();
  }
};

HybridCache::HybridCache(bool exact) : state_(new State{exact}) {}

HybridCache::~HybridCache() = default;

FlatResult HybridCache::call(const Tensors& arguments, const std::string& key, const FlatFunction& function) const {
  if (current_tracer() != nullptr || eager_scopes > 0) return function(arguments);
  if (const auto symbolic = std::find_if(arguments.begin(), arguments.end(), is_symbolic);
      symbolic != arguments.end()) {
    const TracerScope scope(*symbolic);
    return function(arguments);
  }

  const std::string full_key = trace_key(arguments, key);
  SmallVector<std::shared_ptr<const Trace>, 4> candidates;
  {
    const std::lock_guard lock(state_->mutex);
    for (const auto& trace : state_->traces) {
      if (trace->key == full_key) candidates.push_back(trace);
    }
  }
  for (const auto& trace : candidates) {
    if (!trace->holds()) continue;
    try {
      FlatResult result = run(*trace, arguments);
      state_->remember(trace);
      return result;
    } catch (const GuardError&) {
      continue;  // guards are checked before anything runs, so no state has changed
    }
  }
  const auto trace = make_trace(arguments, full_key, function, state_->exact);
  state_->remember(trace);
  return run(*trace, arguments);
}

Tensor placeholder() { return scalar_tensor(false, bool_); }

EagerScope::EagerScope() { ++eager_scopes; }

EagerScope::~EagerScope() { --eager_scopes; }

}  // namespace brim::detail
