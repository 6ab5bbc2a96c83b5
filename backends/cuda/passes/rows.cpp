// A softmax or a layer norm is a few programs, each of which waits for the sums of the one before. Where all the sums
// are along rows, a block takes its own rows through all those programs, in one launch, and finds them in its cache.

#include <numeric>

#include "brim/backends/cuda/engine/engine.h"
#include "brim/backends/cuda/passes/passes.h"
#include "brim/framework/util/check.h"
#include "brim/graph/plan_hooks.h"

namespace brim::detail::cuda {
namespace {

constexpr int64_t elements_per_block = 8192;
constexpr int64_t wanted_blocks = 512;
/// A longer row is better shared among blocks, and so is a long one of few.
constexpr int64_t max_row_length = 32768;
constexpr int64_t max_length_of_few_rows = 8192;
constexpr size_t max_stages = 8;

/// As (rows, columns), where either may be 1 for an array that is broadcast. Nothing if its rows are unevenly spaced.
std::optional<Array> as_rows(Array x, const Ints& leading) {
  if (x.rank() == 0) return x;
  Ints sizes = leading;
  sizes.push_back(x.sizes.back());
  if (!broadcasts_to(x.sizes, sizes)) return {};
  const LoopNest rows =
      coalesce({sizes, {broadcast_strides(x, sizes)}}, axis_range(0, static_cast<int>(leading.size())), 1);
  if (rows.sizes.size() > 1) return {};
  x.strides = {rows.strides[0][0], x.strides.back()};
  x.sizes = {x.strides[0] == 0 ? 1 : rows.sizes[0], sizes.back()};
  return x;
}

int64_t rows_per_block(int64_t rows, int64_t length) {
  const int64_t most = std::min(elements_per_block / length, rows / wanted_blocks);
  return std::gcd(rows, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(1, most)))));
}

struct Stage {
  Program program;
  /// Positions among the node's inputs and then its outputs.
  std::vector<int> inputs, outputs;
};

struct RowPrograms {
  static constexpr std::string_view name = "row_programs";
  static constexpr Traits traits{.max_inputs = Traits::unlimited, .has_gradient = false};

  std::vector<Stage> stages;
  Ints leading;  // the sizes of all axes but the last
  int64_t length = 0;
  Outputs layouts;
  std::string of;

  Attributes attributes() { return {{"of", &of}}; }
  Outputs infer(Arrays /*inputs*/) const { return layouts; }

  static Arrays::List pick(const std::vector<int>& positions, Arrays inputs, Arrays outputs) {
    Arrays::List list;
    for (const int i : positions) list.push_back(i < inputs.size() ? &inputs[i] : &outputs[i - inputs.size()]);
    return list;
  }

  Kernel prepare(Arrays layouts_in, Arrays layouts_out) const {
    const int64_t rows = element_count(name, leading);
    const int64_t own_rows = rows_per_block(rows, length);
    std::vector<BlockProgram> parts;
    std::string source;
    std::string members;
    std::string calls;
    for (const Stage& stage : stages) {
      const size_t index = parts.size();
      calls += text("    auto own{0} = a.stage{0};\n", index);
      std::deque<Array> shares;
      const auto share_of = [&](const std::vector<int>& positions) {
        Arrays::List list;
        for (const Array* whole : pick(positions, layouts_in, layouts_out)) {
          Array& part = shares.emplace_back(as_rows(*whole, leading).value());
          list.push_back(&part);
          const int64_t step = part.rank() == 0 ? 0 : own_rows * part.strides[0] * item_size(part.dtype);
          part.data = std::bit_cast<std::byte*>(step);  // the least aligned of the blocks' starts
          if (step == 0) continue;
          part.sizes[0] = own_rows;
          calls += text("    own{}.slots[{}].words[0] += block * {};\n", index, shares.size() - 1, step);
        }
        return list;
      };
      const Arrays::List inputs = share_of(stage.inputs);
      parts.push_back(block_program(stage.program, inputs, share_of(stage.outputs)));
      source += text("namespace stage{} {{\n{}}}\n", index, parts.back().source);
      members += text(" stage{0}::Arguments stage{0};", index);
      calls += text("    stage{0}::run_block(own{0});\n    __syncthreads();\n", index);
    }
    source += text(
        "struct Arguments {{ int64 blocks;{} }};\nKERNEL_WITH_BOUNDS(a, block_threads, 4) {{\n"
        "  for (int64 block = blockIdx.x; block < a.blocks; block += gridDim.x) {{\n{}  }}\n}}\n",
        members, calls);

    return [*this, parts, source, blocks = rows / own_rows](Arrays inputs, Arrays outputs) {
      const auto is_aligned = [](const Array* x) { return x->rank() == 0 || alignment_of(x->data) == vector_bytes; };
      const bool is_joint = std::ranges::all_of(inputs, is_aligned) && std::ranges::all_of(outputs, is_aligned);
      Words argument;
      argument.add(blocks);
      for (size_t i = 0; i < stages.size(); ++i) {
        const Arrays::List from = pick(stages[i].inputs, inputs, outputs);
        const Arrays::List to = pick(stages[i].outputs, inputs, outputs);
        is_joint ? parts[i].add_arguments(argument, from, to) : run_program(stages[i].program, from, to);
      }
      if (is_joint) launch(source, {blocks, block_threads}, argument);
    };
  }
};

/// One chain is open at a time. A node that reads nothing of it goes before it.
class RowFusion {
 public:
  explicit RowFusion(Dataflow& flow) : flow_(flow), is_in_chain_(flow.values.size()) {}

  void run() {
    for (Node& node : flow_.nodes) {
      const Program program = program_of(*node.op, layouts_of(flow_, node.inputs));
      const std::optional<Ints> sizes = row_sizes(node, program);
      const bool follows = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_in_chain_[id]; });
      const bool joins = follows && sizes && has_room(*sizes, program);
      const bool starts = !joins && sizes && program.reduces();
      if (starts || (follows && !joins)) close();
      if (!starts && !joins) {
        result_.push_back(std::move(node));
        continue;
      }
      op_.leading = Ints(sizes->begin(), sizes->end() - 1);
      op_.length = std::max(op_.length, sizes->back());
      op_.stages.push_back({program});
      size_ = size_ + program.size();
      for (const ValueId id : node.outputs) is_in_chain_[id] = true;
      chain_.push_back(std::move(node));
    }
    close();
    flow_.nodes = std::move(result_);
  }

 private:
  /// The sizes that a program runs over, if no row of it affects another.
  std::optional<Ints> row_sizes(const Node& node, const Program& program) const {
    const Array& first = flow_.values[node.outputs[0]];
    if (program.results().empty() || first.device != device() || view_offset(flow_, node)) return {};
    Ints sizes = first.sizes;
    for (const ValueId id : node.inputs) sizes = broadcast_sizes("rows", sizes, flow_.values[id].sizes);
    if (sizes.empty() || element_count("rows", sizes) == 0) return {};
    const Ints leading(sizes.begin(), sizes.end() - 1);
    const int64_t rows = element_count("rows", leading);
    const int64_t own_rows = rows_per_block(rows, sizes.back());
    const bool has_idle_threads = own_rows * sizes.back() < warp_threads && rows / own_rows > 4 * wanted_blocks;
    if (sizes.back() > (rows < wanted_blocks ? max_length_of_few_rows : max_row_length) || has_idle_threads) return {};
    const auto lies_in_rows = [&](ValueId id) {
      const std::optional<Array> x = as_rows(flow_.values[id], leading);
      return x && (x->rank() == 0 || x->sizes[1] == 1 || std::abs(x->strides[1]) <= 1);
    };
    const auto has_all_rows = [&](ValueId id) {
      const Array& y = flow_.values[id];
      return y.rank() > 0 && y.count() == rows * y.sizes.back() && lies_in_rows(id);
    };
    const bool suits =
        std::ranges::all_of(node.inputs, lies_in_rows) && std::ranges::all_of(node.outputs, has_all_rows);
    return suits ? std::optional(sizes) : std::nullopt;
  }

  bool has_room(const Ints& sizes, const Program& program) const {
    return Ints(sizes.begin(), sizes.end() - 1) == op_.leading && chain_.size() < max_stages &&
           plan_hooks(device()).can_fuse(size_ + program.size(), Ints(max_stages, 2));
  }

  void close() {
    RowPrograms op = std::exchange(op_, {});
    const std::vector<Node> chain = std::exchange(chain_, {});
    size_ = {};
    if (chain.empty()) return;
    Node joint{.origin = chain.back().origin};
    for (const Node& node : chain) {
      for (const ValueId id : node.inputs) {
        if (!is_in_chain_[id] && std::ranges::count(joint.inputs, id) == 0) joint.inputs.push_back(id);
      }
      joint.outputs.insert(joint.outputs.end(), node.outputs.begin(), node.outputs.end());
    }
    std::vector<ValueId> all = joint.inputs;
    for (const ValueId id : joint.outputs) {
      is_in_chain_[all.emplace_back(id)] = false;
      op.layouts.push_back(flow_.values[id]);
    }
    const auto position = [&](ValueId id) { return static_cast<int>(std::ranges::find(all, id) - all.begin()); };
    std::vector<std::string_view> names;
    for (size_t i = 0; i < chain.size(); ++i) {
      std::ranges::transform(chain[i].inputs, std::back_inserter(op.stages[i].inputs), position);
      std::ranges::transform(chain[i].outputs, std::back_inserter(op.stages[i].outputs), position);
      names.push_back(chain[i].op->name());
    }
    op.of = comma_separated(names);
    joint.op = std::make_shared<DefinedOp<RowPrograms>>(std::move(op));
    result_.push_back(chain.size() == 1 ? chain[0] : joint);
  }

  Dataflow& flow_;
  std::vector<bool> is_in_chain_;  // by value
  std::vector<Node> chain_;
  RowPrograms op_;
  ProgramSize size_;
  std::vector<Node> result_;
};

}  // namespace

void fuse_rows(Draft& draft) { RowFusion(draft.flow).run(); }

}  // namespace brim::detail::cuda
