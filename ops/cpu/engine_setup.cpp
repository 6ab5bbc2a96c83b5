#include <cstdlib>

#include "brim/framework/check.h"
#include "brim/ops/cpu/engine.h"

namespace brim::detail::cpu {
namespace {

constexpr int64_t tile_elements = 1024;
constexpr int64_t transposing_tile_side = 32;
constexpr int64_t cache_line = 64;
// A task adds its tiles one after another, so these limits bound the rounding error as well as sharing out the work.
constexpr int64_t short_run = 32;
constexpr int64_t long_run = 256;

TileKernel find_kernel(Opcode opcode, DType operand, DType result) {
  if (const TileKernel kernel = vector_kernel(opcode, operand, result)) return kernel;
  const TileKernel kernel = opcode == Opcode::cast ? cast_kernel(operand, result) : scalar_kernel(opcode, operand);
  check<TypeError>(kernel != nullptr, "instruction {} is not defined for {}", static_cast<int>(opcode), operand);
  return kernel;
}

/// A reduction walks the memory of its largest input.
Ints reduction_order(Arrays inputs, const Ints& sizes) {
  for (const Array* input : inputs) {
    if (input->sizes == sizes && !is_broadcast(*input)) return memory_order(*input);
  }
  return axis_range(0, static_cast<int>(sizes.size()));
}

}  // namespace

Loop::Loop(const Program& program, Arrays inputs, Arrays outputs) : input_count_(inputs.size()) {
  const bool reduces = program.reduces();
  LoopNest full{.sizes = outputs[0].sizes};
  if (reduces) {
    for (const Array* input : inputs) full.sizes = broadcast_sizes("program", full.sizes, input->sizes);
  }
  is_empty_ = std::find(full.sizes.begin(), full.sizes.end(), 0) != full.sizes.end();
  if (!is_empty_) {
    for (const Array* input : inputs) full.strides.push_back(broadcast_strides(*input, full.sizes));
    for (const Array* output : outputs) full.strides.push_back(broadcast_strides(*output, full.sizes));
    nest_ = coalesce(full, reduces ? reduction_order(inputs, full.sizes) : memory_order(outputs[0]), 2);
    choose_tiles(reduces);
    const auto& results = program.results();
    const auto* reduced = std::find_if(results.begin(), results.end(), [](const Result& r) { return r.reduction; });
    divide_work(reduces ? input_count_ + static_cast<int>(reduced - results.begin()) : -1);
  }
  compile(program, inputs);
}

void Loop::choose_tiles(bool reduces) {
  const size_t column_axis = nest_.sizes.size() - 1;
  const size_t row_axis = column_axis - 1;
  int64_t widest = tile_elements;
  // An input that lies across the output is read in square tiles, which use every cache line whole.
  for (int i = 0; i < input_count_ && !reduces; ++i) {
    const Ints& strides = nest_.strides[i];
    const size_t dense_axis = std::find(strides.begin(), strides.end(), 1) - strides.begin();
    if (dense_axis >= column_axis || std::abs(strides[column_axis]) <= 1) continue;
    std::swap(nest_.sizes[dense_axis], nest_.sizes[row_axis]);
    for (Ints& each : nest_.strides) std::swap(each[dense_axis], each[row_axis]);
    widest = std::max(transposing_tile_side, tile_elements / nest_.sizes[row_axis]);
    break;
  }
  tile_columns_ = std::min(nest_.sizes[column_axis], widest);
  tile_rows_ = std::min(nest_.sizes[row_axis], tile_elements / tile_columns_);
  tile_counts_ = nest_.sizes;
  tile_counts_[row_axis] = divide_up(nest_.sizes[row_axis], tile_rows_);
  tile_counts_[column_axis] = divide_up(nest_.sizes[column_axis], tile_columns_);
}

void Loop::divide_work(int first_reduced) {
  for (size_t axis = tile_counts_.size(); axis-- > 0;) {
    if (tile_counts_[axis] == 1) continue;
    const bool reduced = first_reduced >= 0 && nest_.strides[first_reduced][axis] == 0;
    (reduced ? reduced_axes_ : kept_axes_).push_back(static_cast<int64_t>(axis));
    (reduced ? reduced_tiles_ : kept_tiles_) *= tile_counts_[axis];
  }
  tiles_per_task_ = std::min(reduced_tiles_, kept_tiles_ < 64 ? short_run : long_run);
  splits_ = divide_up(reduced_tiles_, tiles_per_task_);
}

void Loop::compile(const Program& program, Arrays inputs) {
  const auto& code = program.code();
  const auto forever = static_cast<int>(code.size());
  SmallVector<int, 12> last_use(code.size(), 0);
  for (int i = 0; i < forever; ++i) {
    for (const int operand : code[i].operands) {
      if (operand >= 0) last_use[operand] = i;
    }
  }
  for (const Result& result : program.results()) last_use[result.value] = forever;

  SmallVector<int, 12> free_buffers;
  int64_t widest_item = 1;
  for (int i = 0; i < forever; ++i) {
    Step step{.instruction = code[i], .steady = true};
    widest_item = std::max(widest_item, item_size(code[i].dtype));
    DType operand_dtype = code[i].dtype;
    for (const int operand : code[i].operands) {
      if (operand < 0) break;
      operand_dtype = code[operand].dtype;
      step.steady = step.steady && steps_[operand].steady;
    }
    if (code[i].opcode == Opcode::load) {
      const Array& input = inputs[code[i].input];
      check<Error>(input.dtype == code[i].dtype, "a program loads {} as {}", input.dtype, code[i].dtype);
      step.steady = false;
      for (size_t axis = 0; axis < nest_.sizes.size(); ++axis) {
        step.steady = step.steady || (tile_counts_[axis] > 1 && nest_.strides[code[i].input][axis] == 0);
      }
    } else if (code[i].opcode != Opcode::constant) {
      step.kernel = find_kernel(code[i].opcode, operand_dtype, code[i].dtype);
    }

    if (step.steady || free_buffers.empty()) {
      step.buffer = buffer_count_++;
    } else {
      step.buffer = free_buffers.back();
      free_buffers.pop_back();
    }
    for (const int operand : code[i].operands) {
      if (operand < 0 || last_use[operand] != i || steps_[operand].steady) continue;
      free_buffers.push_back(steps_[operand].buffer);
      last_use[operand] = -1;  // it may be named twice
    }
    steps_.push_back(step);
  }

  for (const Result& result : program.results()) {
    Sink sink{.result = result};
    Step& step = steps_[result.value];
    if (result.reduction) {
      sink.combine = find_kernel(*result.reduction, step.instruction.dtype, step.instruction.dtype);
      sink.accumulator = buffer_count_++;
    } else if (!step.steady) {
      step.stored_to = input_count_ + static_cast<int>(sinks_.size());
    }
    sinks_.push_back(sink);
  }
  if (program.reduces()) ++buffer_count_;  // the last buffer is for folding accumulators
  // One line more, so that the buffers do not all fall on the same cache sets.
  buffer_bytes_ = (divide_up(tile_rows_ * tile_columns_ * widest_item, cache_line) + 1) * cache_line;
}

}  // namespace brim::detail::cpu
