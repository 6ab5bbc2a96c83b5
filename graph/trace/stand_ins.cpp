#include "brim/graph/trace/stand_ins.h"

#include <numeric>
#include <unordered_map>

#include "brim/autograd/tape.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

constexpr const char* passed_twice =
    "hybridize: a cell that the function {} reaches it twice, as an argument and in another way; pass it once";

/// The graph takes its cells for distinct, which matters only for one that it writes.
void check_distinct(const Dataflow& flow, const CellMap& cells) {
  if (cells.empty()) return;
  std::unordered_set<const Cell*> read;
  std::unordered_set<const Cell*> written;
  for (const CellValue& entry : flow.reads) read.insert(entry.cell.get());
  for (const auto& empty : flow.empty_reads) read.insert(empty.get());
  for (const CellValue& entry : flow.writes) written.insert(entry.cell.get());
  for (const auto& [stand_in, cell] : cells) {
    const bool clashes = written.contains(stand_in) ? written.contains(cell) || read.contains(cell)
                                                    : written.contains(cell) && read.contains(stand_in);
    check(!clashes, passed_twice, "changes");
  }
}

}  // namespace

std::vector<size_t> first_positions(const Tensors& arguments) {
  std::vector<size_t> first(arguments.size());
  std::iota(first.begin(), first.end(), 0);
  if (arguments.size() < 2) return first;
  std::unordered_map<const TensorImpl*, size_t> seen;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const TensorImpl& impl = arguments[i].impl();
    if (impl.cell || impl.history) first[i] = seen.try_emplace(&impl, i).first->second;
  }
  return first;
}

StandIns::StandIns(const Tensors& arguments) : first_(first_positions(arguments)), cells_(arguments.size()) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].is_cell() || first_[i] != i) continue;
    cells_[i] = Parameter(arguments[i], arguments[i].requires_grad());
    cells_[i].set_grad(arguments[i].grad());
  }
}

void StandIns::substitute(Tensors& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = cells_[i].defined() ? cells_[i] : inputs[first_[i]];
    const TensorImpl& impl = inputs[i].impl();
    leaves_.push_back(impl.cell ? impl.cell->leaf() : impl.history);
  }
}

std::vector<const Cell*> StandIns::cells() const {
  std::vector<const Cell*> result;
  for (const Tensor& cell : cells_) {
    if (cell.defined()) result.push_back(cell.impl().cell.get());
  }
  return result;
}

CellMap StandIns::bind(const Tensors& arguments, const Dataflow& flow, const Assumptions& assumptions) const {
  CellMap cells;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!cells_[i].defined()) continue;
    Cell& stand_in = *cells_[i].impl().cell;
    Cell& cell = *arguments[i].impl().cell;
    cells.emplace(&stand_in, &cell);
    cells.emplace(stand_in.gradient().get(), cell.gradient().get());
  }
  check_distinct(flow, cells);
  if (!assumptions.gradient_targets.empty()) check_gradient_paths(arguments, flow, assumptions);
  return cells;
}

/// The tape of a trace ends at its arguments, so a `grad` in it misses whatever lies behind them.
void StandIns::check_gradient_paths(const Tensors& arguments, const Dataflow& flow,
                                    const Assumptions& assumptions) const {
  std::unordered_map<const History*, size_t> positions;
  for (size_t i = 0; i < leaves_.size(); ++i) positions.try_emplace(leaves_[i].get(), i);
  std::unordered_map<const History*, size_t> targets;  // on the caller's tape, each with its argument's position
  uint64_t oldest = UINT64_MAX;
  for (const std::weak_ptr<History>& entry : assumptions.gradient_targets) {
    std::shared_ptr<History> target = entry.lock();
    if (!target) continue;
    const auto found = positions.find(target.get());
    if (found != positions.end()) target = arguments[found->second].value().impl().history;
    if (!target) continue;
    targets.try_emplace(target.get(), found != positions.end() ? found->second : arguments.size());
    oldest = std::min(oldest, static_cast<const TapeNode&>(*target).sequence());
  }

  for (const CellValue& read : flow.reads) {
    const auto found = targets.find(read.cell->leaf().get());
    check(found == targets.end() || found->second == arguments.size(), passed_twice, "differentiates for");
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const TapeNode* node : nodes_behind(arguments[i].value(), oldest)) {
      const auto found = targets.find(node);
      check(found == targets.end() || found->second == first_[i],
            "hybridize: argument {} was computed outside from a tensor that the function calls grad for, and a graph "
            "cannot follow that; compute it inside, or detach it",
            i);
    }
  }
}

}  // namespace brim::detail
