// Where a value is too large for the cache and has one reader, runs its producer and that reader on a few samples of
// the batch at a time, so that the value never reaches memory.

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/backends/cpu/passes/tiled_batch.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cpu {
namespace {

using Part = TiledBatch::Argument::Part;
using Parts = std::vector<Part>;  // of a node's inputs, then of its outputs

/// What each chunk reads or writes again, such as a weight.
constexpr int64_t max_repeated_bytes = 64 << 10;

int64_t cache_bytes() { return cache_elements() * int64_t{sizeof(float)}; }

/// How many samples of a value to take at a time, or 0 if it gains nothing by that.
int64_t chunk_samples(const Array& value) {
  if (!value.device.is_cpu() || value.rank() < 2 || value.bytes() < 2 * cache_bytes()) return 0;
  const int64_t batch = value.sizes[0];
  const int64_t sample_bytes = value.bytes() / batch;
  if (value.strides[0] * batch != value.count() || sample_bytes > cache_bytes()) return 0;
  int64_t samples = std::max<int64_t>(1, cache_bytes() / 4 / sample_bytes);
  while (batch % samples != 0) --samples;
  const bool is_worth_a_call = samples * sample_bytes >= cache_bytes() / 32;
  return is_worth_a_call && batch / samples >= 4 * get_num_threads() ? samples : 0;
}

Parts parts_of_program(const Dataflow& flow, const Node& node, const Program& program) {
  Ints space = flow.values[node.outputs[0]].sizes;
  for (const ValueId id : node.inputs) space = broadcast_sizes("tiled_batch", space, flow.values[id].sizes);
  const auto has_batch = [&](ValueId id) {
    return !space.empty() && flow.values[id].sizes.size() == space.size() && flow.values[id].sizes[0] == space[0];
  };
  Parts parts;
  for (const ValueId id : node.inputs) parts.push_back(has_batch(id) ? Part::samples : Part::whole);
  for (size_t k = 0; k < node.outputs.size(); ++k) {
    const bool is_sum = program.results()[k].reduction == Opcode::add && !is_half(flow.values[node.outputs[k]].dtype);
    if (!has_batch(node.outputs[k]) && !is_sum) return {};
    parts.push_back(has_batch(node.outputs[k]) ? Part::samples : Part::partial_sum);
  }
  return parts;
}

/// Empty unless the node can run on a part of the batch.
Parts parts_of(const Dataflow& flow, const Node& node) {
  const Arrays::List inputs = layouts_of(flow, node.inputs);
  const Program program = program_of(*node.op, inputs);
  Parts parts(node.inputs.size() + node.outputs.size(), Part::samples);
  if (!program.results().empty()) {
    parts = parts_of_program(flow, node, program);
  } else if (const auto* convolution = definition_if<TiledConvolution>(node)) {
    std::fill(parts.begin() + 1, parts.end() - (convolution->has_addend ? 2 : 1), Part::whole);
  } else if (definition_if<TiledWeightGradient>(node) != nullptr) {
    parts.back() = Part::partial_sum;
  } else if (!capabilities_of(*node.op, inputs).is_per_sample) {
    return {};
  }
  int64_t repeated_bytes = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const ValueId id = i < inputs.size() ? node.inputs[i] : node.outputs[i - inputs.size()];
    if (parts[i] != Part::samples) repeated_bytes += flow.values[id].bytes();
  }
  return repeated_bytes <= max_repeated_bytes ? parts : Parts();
}

/// Gives each program that reads a max pool's gradient its own, which costs less to make again than to store.
void repeat_expansions(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    if (program_of(*node.op, graph.layouts(node.inputs)).results().empty()) return Tensors();
    Tensors inputs = graph.tensors(node.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Array& layout = graph.layout(node.inputs[i]);
      const Node* maker = chunk_samples(layout) > 0 ? graph.producer(node.inputs[i]) : nullptr;
      if (!graph.capabilities(maker).max_pool_gradient || 4 * graph.layout(maker->inputs[0]).count() > layout.count())
        continue;
      inputs[i] = invoke(*maker->op, graph.tensors(maker->inputs))[0];
      return invoke(*node.op, inputs);
    }
    return Tensors();
  });
}

class Tiling {
 public:
  explicit Tiling(Dataflow& flow) : flow_(flow), readers_(flow.values.size()), origins_(flow.values.size()) {
    for (const NamedValue& output : flow.outputs) readers_[output.value] += 2;
    for (const Node& node : flow.nodes) {
      for (const ValueId id : node.inputs) ++readers_[id];
    }
  }

  void run() {
    for (const Node& node : flow_.nodes) add(node);
    std::vector<Node> nodes;
    for (const Group& group : groups_) {
      if (group.members.size() == 1) {
        nodes.push_back(*group.members[0].node);
      } else {
        emit(group, nodes);
      }
    }
    flow_.nodes = std::move(nodes);
  }

 private:
  struct Member {
    const Node* node;
    Parts parts;
  };
  struct Group {
    std::vector<Member> members;
    std::vector<ValueId> locals;
    int64_t samples = 0;
  };
  struct Origin {
    int group = -1;
    Part part = Part::whole;
  };

  /// A node joins the last group that it depends on, and so moves up to that one's place.
  void add(const Node& node) {
    Member member{&node, parts_of(flow_, node)};
    int last = -1;
    for (const ValueId id : node.inputs) last = std::max(last, origins_[id].group);
    const bool fits = !member.parts.empty() && last >= 0 && follows_by_samples(member, last);
    const ValueId local = fits ? local_value(node, last) : no_value;
    if (local != no_value) {
      Group& group = groups_[last];
      group.locals.push_back(local);
      const int64_t samples = chunk_samples(flow_.values[local]);
      group.samples = group.samples == 0 ? samples : std::min(group.samples, samples);
    } else if (!fits || !shares_large_input(member, groups_[last])) {
      last = static_cast<int>(groups_.size());
      groups_.emplace_back();
    }
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      origins_[node.outputs[k]] = {last, member.parts.empty() ? Part::whole : member.parts[node.inputs.size() + k]};
    }
    groups_[last].members.push_back(std::move(member));
  }

  bool follows_by_samples(const Member& member, int group) const {
    for (size_t i = 0; i < member.node->inputs.size(); ++i) {
      const Origin origin = origins_[member.node->inputs[i]];
      if (origin.group == group && (origin.part != Part::samples || member.parts[i] != Part::samples)) return false;
    }
    return true;
  }

  ValueId local_value(const Node& node, int group) const {
    const auto found = std::ranges::find_if(node.inputs, [&](ValueId id) {
      return origins_[id].group == group && readers_[id] == 1 && chunk_samples(flow_.values[id]) > 0;
    });
    return found != node.inputs.end() ? *found : no_value;
  }

  /// If so, the tiled batch has just brought that input into the cache.
  bool shares_large_input(const Member& member, const Group& group) const {
    return !group.locals.empty() && std::ranges::any_of(member.node->inputs, [&](ValueId id) {
      return chunk_samples(flow_.values[id]) > 0 && std::ranges::count(group.members[0].node->inputs, id) > 0;
    });
  }

  void emit(const Group& group, std::vector<Node>& nodes) {
    TiledBatch tiled{.chunks = flow_.values[group.locals[0]].sizes[0] / group.samples, .chunk_samples = group.samples};
    Node node;
    std::vector<Node> sums;
    std::vector<ValueId> made;
    std::vector<std::string_view> names;
    const auto holds = [](const std::vector<ValueId>& ids, ValueId id) { return std::ranges::count(ids, id) > 0; };
    for (const auto& [member, parts] : group.members) {
      names.push_back(member->op->name());
      for (const ValueId id : member->inputs) {
        if (!holds(made, id) && !holds(group.locals, id) && !holds(node.inputs, id)) node.inputs.push_back(id);
      }
      for (const ValueId id : member->outputs) {
        if (holds(group.locals, id)) continue;
        made.push_back(id);
        if (origins_[id].part == Part::partial_sum) sums.push_back(sum_over_chunks(id, tiled.chunks));
        node.outputs.push_back(origins_[id].part == Part::partial_sum ? sums.back().inputs[0] : id);
        tiled.layouts.push_back(flow_.values[node.outputs.back()]);
      }
    }

    std::vector<ValueId> order = node.inputs;
    order.insert(order.end(), made.begin(), made.end());
    order.insert(order.end(), group.locals.begin(), group.locals.end());
    for (const ValueId id : group.locals) tiled.locals.push_back(flow_.values[id]);
    for (const auto& [member, parts] : group.members) {
      auto& arguments = tiled.calls.emplace_back(TiledBatch::Call{member->op, {}, member->inputs.size()}).arguments;
      for (const auto* ids : {&member->inputs, &member->outputs}) {
        for (const ValueId id : *ids) {
          arguments.push_back(
              {static_cast<int>(std::ranges::find(order, id) - order.begin()), parts[arguments.size()]});
        }
      }
    }
    tiled.of = comma_separated(names);
    node.op = std::make_shared<DefinedOp<TiledBatch>>(std::move(tiled));
    nodes.push_back(std::move(node));
    nodes.insert(nodes.end(), sums.begin(), sums.end());
  }

  /// The node that makes `id` of a new value, which has a partial sum for each chunk.
  Node sum_over_chunks(ValueId id, int64_t chunks) {
    LaidOutProgram sum{.layouts = {flow_.values[id]}, .of = "sum"};
    sum.body.reduce(Opcode::add, sum.body.load(0, flow_.values[id].dtype));
    Array partial = flow_.values[id];
    partial.strides.insert_at(0, partial.count());
    partial.sizes.insert_at(0, chunks);
    flow_.values.push_back(std::move(partial));
    return {std::make_shared<DefinedOp<LaidOutProgram>>(std::move(sum)),
            {static_cast<ValueId>(flow_.values.size() - 1)},
            {id}};
  }

  Dataflow& flow_;
  std::vector<int> readers_;
  std::vector<Origin> origins_;
  std::vector<Group> groups_;
};

}  // namespace

void tile_batches(Draft& draft) {
  const auto is_large = [](const Array& value) { return chunk_samples(value) > 0; };
  if (std::ranges::none_of(draft.flow.values, is_large)) return;
  repeat_expansions(draft);
  Tiling(draft.flow).run();
}

}  // namespace brim::detail::cpu
