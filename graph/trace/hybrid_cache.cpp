#include "brim/graph/trace/hybrid_cache.h"

#include <cstdio>
#include <map>

#include "brim/framework/runtime/fork.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/graph/trace/stand_ins.h"
#include "brim/graph/trace/trace.h"
#include "brim/graph/tree.h"
#include "brim/ops/autocast.h"

namespace brim::detail {
namespace {

constexpr size_t max_traces = 32;
/// So many traces for one cause are reported. A few are usual, as for the two modes of a module.
constexpr int suspicious_traces = 8;

thread_local int eager_scopes = 0;

struct Trace {
  std::string key;
  Assumptions assumptions;
  Runner runner;
  std::any structure;
  StandIns stand_ins;
};

/// What selects a trace, apart from its assumptions and guards. A cell's sizes are fixed, so they count too.
std::string trace_key(const Tensors& arguments, std::string key) {
  key += {is_grad_enabled() ? 'g' : 'n', static_cast<char>(autocast_dtype().value_or(float32))};
  const std::vector<size_t> first = first_positions(arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor& argument = arguments[i];
    key += {static_cast<char>(argument.dtype()), static_cast<char>(argument.device().index()),
            static_cast<char>(argument.ndim()), argument.requires_grad() ? 'r' : '-'};
    if (argument.is_cell()) key += to_string(argument.sizes()) + (argument.grad().defined() ? 'd' : '-');
    if (first[i] != i) key += text("={};", first[i]);
  }
  return key;
}

std::shared_ptr<const Trace> make_trace(const Tensors& arguments, std::string key, const FlatFunction& function,
                                        bool exact, std::optional<Caller> caller) {
  StandIns stand_ins(arguments);
  std::any structure;
  Assumptions assumptions;
  const auto flat = [&](Tensors inputs) {
    stand_ins.substitute(inputs);
    FlatResult result = function(inputs);
    structure = std::move(result.structure);
    return std::move(result.tensors);
  };
  Dataflow flow = trace(flat, arguments, &assumptions, caller);
  const std::vector<const Cell*> cells = stand_ins.cells();
  return std::make_shared<Trace>(Trace{std::move(key), std::move(assumptions), Runner(std::move(flow), exact, cells),
                                       std::move(structure), std::move(stand_ins)});
}

/// Nothing if a cell is not as the trace saw it.
std::optional<FlatResult> run(const Trace& trace, const Tensors& arguments, const std::string& key) {
  const CellMap cells = trace.stand_ins.bind(arguments, trace.runner.flow(), trace.assumptions);
  const auto cells_fit = [&] {
    return trace.assumptions.hold_for_cells() && (cells.empty() || trace_key(arguments, key) == trace.key);
  };
  std::optional<Tensors> outputs = trace.runner.call_if(std::ref(cells_fit), arguments, cells);
  if (!outputs) return {};
  trace.assumptions.repeat_writes();
  return FlatResult{std::move(*outputs), trace.structure};
}

/// Why a call is traced, and what the user can do about it.
struct Cause {
  std::string reason;
  const char* advice = "Pass what changes as a tensor, or keep it in a Buffer";
  std::string detail = {};  // which may differ each time
};

}  // namespace

struct HybridCache::State {
  bool exact;
  std::string name;
  Mutex mutex;
  std::vector<std::shared_ptr<const Trace>> traces;  // most recently used first
  int64_t trace_count = 0;
  std::string last_key;
  std::map<std::string, int> traces_by_reason;

  /// With no cause, no trace had this call's dtypes, ranks and `key`.
  void count_trace(std::optional<Cause> cause, const std::string& key) {
    std::unique_lock lock(mutex);
    const bool is_key_new = std::exchange(last_key, key) != key;
    if (!cause) {
      cause = is_key_new ? Cause{"an argument that is no tensor keeps changing, or the number of arguments"}
                         : Cause{"the dtypes or ranks of its arguments keep changing", "Give it arguments of one kind"};
    }
    ++trace_count;
    if (++traces_by_reason[cause->reason] != suspicious_traces) return;
    lock.unlock();
    warn(text("hybridize: {} has been traced {} times, which is slow, because {}{}. {}", name, suspicious_traces,
              cause->reason, cause->detail, cause->advice));
  }

  SmallVector<std::shared_ptr<const Trace>, 4> with_key(const std::string& key) {
    SmallVector<std::shared_ptr<const Trace>, 4> found;
    const std::lock_guard lock(mutex);
    for (const auto& trace : traces) {
      if (trace->key == key) found.push_back(trace);
    }
    return found;
  }

  void remember(const std::shared_ptr<const Trace>& trace) {
    std::shared_ptr<const Trace> oldest;  // freed after the lock, since that may run an interpreter
    const std::lock_guard lock(mutex);
    std::erase(traces, trace);
    traces.insert(traces.begin(), trace);
    if (traces.size() <= max_traces) return;
    oldest = std::move(traces.back());
    traces.pop_back();
  }
};

void (*HybridCache::warn)(const std::string&) = [](const std::string& message) {
  std::fputs((message + '\n').c_str(), stderr);
};

HybridCache::HybridCache(bool exact, std::string name) : state_(new State{exact, std::move(name)}) {}

HybridCache::~HybridCache() = default;

int64_t HybridCache::trace_count() const {
  const std::lock_guard lock(state_->mutex);
  return state_->trace_count;
}

FlatResult HybridCache::call(const Tensors& arguments, const std::string& key, const FlatFunction& function,
                             std::optional<Caller> caller) const {
  if (current_tracer() != nullptr || eager_scopes > 0) return function(arguments);
  if (const auto symbolic = std::find_if(arguments.begin(), arguments.end(), is_symbolic);
      symbolic != arguments.end()) {
    const TracerScope scope(*symbolic);
    return function(arguments);
  }

  // It goes round again only if another thread has filled or emptied a cell since it was traced.
  for (;;) {
    const std::string full_key = trace_key(arguments, key);
    std::optional<Cause> cause;  // for which the latest trace is unfit
    for (const auto& trace : state_->with_key(full_key)) {
      if (const std::string change = trace->assumptions.change(caller.value_or(Caller())); !change.empty()) {
        if (!cause) cause = {change + " keeps changing"};
        continue;
      }
      try {
        if (std::optional<FlatResult> result = run(*trace, arguments, key)) {
          state_->remember(trace);
          return std::move(*result);
        }
        if (!cause) cause = {"a cell keeps changing its shape or dtype", "Give it its full size once"};
      } catch (const GuardError& error) {
        // Guards are checked before anything runs, so no state has changed.
        if (!cause) {
          cause = {"it relies on a size that keeps changing", "Keep sizes as Dims, and use scan, while_loop or cond",
                   text(" ({})", error.what())};
        }
      }
    }
    const auto trace = make_trace(arguments, full_key, function, state_->exact, caller);
    const std::string& obstacle = trace->assumptions.obstacle();
    if (obstacle.empty()) state_->remember(trace);
    state_->count_trace(obstacle.empty() ? cause : Cause{obstacle}, key);
    if (std::optional<FlatResult> result = run(*trace, arguments, key)) return std::move(*result);
  }
}

Tensor placeholder() { return scalar_tensor(false, bool_); }

EagerScope::EagerScope() { ++eager_scopes; }

EagerScope::~EagerScope() { --eager_scopes; }

}  // namespace brim::detail
