#include "brim/graph/trace/draws.h"

#include "brim/framework/state/cell_lock.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/runtime/runner.h"
#include "brim/ops/random.h"

namespace brim::detail {

std::optional<Draws> draws_of(const Dataflow& flow) {
  if (flow.reads.empty()) return {};
  const std::shared_ptr<Cell>& generator = random_state().impl().cell;
  const auto read = std::ranges::find(flow.reads, generator, &CellValue::cell);
  const auto write = std::ranges::find(flow.writes, generator, &CellValue::cell);
  if (read == flow.reads.end()) return {};
  Draws draws{generator.get(), flow.inputs.size() + (read - flow.reads.begin())};
  if (write == flow.writes.end() || write->value == no_value) return draws;

  Dataflow advance{.values = flow.values,
                   .inputs = {{"generator", read->value}},
                   .constants = flow.constants,
                   .nodes = flow.nodes,
                   .outputs = {{"generator", write->value}}};
  const std::vector<bool> used = remove_dead_code(advance);
  if (std::ranges::none_of(flow.sources(), [&](ValueId id) { return used[id] && id != read->value; })) {
    draws.advance = std::make_shared<Runner>(std::move(advance));
  }
  return draws;
}

DrawReservation::DrawReservation(const Runner& advance) {
  Cell& generator = *random_state().impl().cell;
  const CellLock lock({&generator});
  before_ = generator.load();
  after_ = advance.apply({before_})[0];
  generator.store(after_);
}

DrawReservation::~DrawReservation() {
  if (!after_.defined()) return;
  Cell& generator = *random_state().impl().cell;
  const CellLock lock({&generator});
  if (generator.load().is_same(after_)) generator.store(before_);
}

}  // namespace brim::detail
