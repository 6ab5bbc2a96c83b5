#include <cstdlib>

#include "brim/backends/cpu/engine/engine.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/dispatch.h"

namespace brim::detail::cpu {
namespace {

constexpr int64_t tile_elements = 1024;
constexpr int64_t unbuffered_tile_elements = 4096;
constexpr int64_t transposing_tile_side = 32;
constexpr int64_t min_joined_elements = 64;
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

bool is_row_major(const Array& array) {
  int64_t stride = 1;
  for (int axis = array.rank(); axis-- > 0; stride *= array.sizes[axis]) {
    if (array.sizes[axis] > 1 && array.strides[axis] != stride) return false;
  }
  return true;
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
  if (!is_empty_ && !reduces && tile_columns_ < nest_.sizes.back() && needs_no_buffer()) {
    tile_columns_ = std::min(nest_.sizes.back(), unbuffered_tile_elements);
    kept_tiles_ /= std::exchange(tile_counts_.back(), divide_up(nest_.sizes.back(), tile_columns_));
    kept_tiles_ *= tile_counts_.back();
  }
}

bool Loop::needs_no_buffer() const {
  return tile_rows_ == 1 && sinks_.size() == 1 && std::ranges::all_of(steps_, [&](const Step& step) {
           if (step.uniform) return !step.spread;
           const int array = step.kernel == nullptr ? step.instruction.input : step.stored_to;
           return array >= 0 && nest_.strides[array].back() == 1 && nest_.strides.back().back() == 1;
         });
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

void Loop::choose_kernel(Step& step) {
  const auto& [opcode, dtype, input, operands, constant] = step.instruction;
  const int count = static_cast<int>(std::ranges::find(operands, -1) - operands.begin());
  for (int i = 0; i < count; ++i) {
    Step& operand = steps_[operands[i]];
    if (!operand.uniform || step.uniform) continue;
    step.kernel = dtype == float32 && count == 2 ? number_kernel(opcode, i) : nullptr;
    operand.spread = operand.spread || step.kernel == nullptr;
  }
  if (step.kernel == nullptr) step.kernel = find_kernel(opcode, steps_[operands[count - 1]].instruction.dtype, dtype);
}

void Loop::compile(const Program& program, Arrays inputs) {
  const auto is_function = [](const Instruction& step) {
    return step.opcode >= Opcode::exp && step.opcode <= Opcode::erf;
  };
  cost_ = 1 + std::ranges::count_if(program.code(), is_function);
  for (const Instruction& instruction : program.code()) {
    Step step{.instruction = instruction, .invariant = true, .uniform = true};
    for (const int operand : instruction.operands) {
      step.invariant = step.invariant && (operand < 0 || steps_[operand].invariant);
      step.uniform = step.uniform && (operand < 0 || steps_[operand].uniform);
    }
    if (instruction.opcode == Opcode::constant) {
      Scalar(instruction.constant).store(instruction.dtype, step.constant.data());
    } else if (instruction.opcode == Opcode::load) {
      const Array& input = inputs[instruction.input];
      check<Error>(input.dtype == instruction.dtype, "a program loads {} as {}", input.dtype, instruction.dtype);
      bool is_broadcast = false;
      for (size_t axis = 0; axis < nest_.sizes.size(); ++axis) {
        const bool moves = nest_.strides[instruction.input][axis] != 0;
        is_broadcast = is_broadcast || (tile_counts_[axis] > 1 && !moves);
        step.uniform = step.uniform && !moves;
      }
      step.invariant = is_broadcast || step.uniform;
    } else {
      choose_kernel(step);
    }
    steps_.push_back(step);
  }
  if (tile_rows_ * tile_columns_ >= min_joined_elements) join_steps(program);
  for (int i = 0; i < std::ssize(steps_); ++i) {
    if (!steps_[i].uniform) varying_steps_.push_back(i);
  }
  assign_buffers(program);
}

void Loop::assign_buffers(const Program& program) {
  const auto forever = static_cast<int>(steps_.size());
  SmallVector<int, 12> last_use(steps_.size(), 0);
  for (int i = 0; i < forever; ++i) {
    steps_[i].for_each_operand([&](int operand) { last_use[operand] = i; });
  }
  for (const Result& result : program.results()) {
    last_use[result.value] = forever;
    steps_[result.value].spread = steps_[result.value].uniform;
  }

  SmallVector<int, 12> free_buffers;
  int64_t widest_item = 1;
  for (int i = 0; i < forever; ++i) {
    Step& step = steps_[i];
    step.spread = step.spread && tile_rows_ * tile_columns_ > 1;
    if (step.uniform && !step.spread) continue;
    widest_item = std::max(widest_item, item_size(step.instruction.dtype));
    if (step.invariant || free_buffers.empty()) {
      step.buffer = buffer_count_++;
    } else {
      step.buffer = free_buffers.back();
      free_buffers.pop_back();
    }
    step.for_each_operand([&](int operand) {
      if (last_use[operand] != i || steps_[operand].invariant) return;
      free_buffers.push_back(steps_[operand].buffer);
      last_use[operand] = -1;  // it may be named twice
    });
  }

  for (const Result& result : program.results()) {
    Sink sink{.result = result};
    Step& step = steps_[result.value];
    if (result.reduction) {
      widest_item = std::max(widest_item, item_size(step.instruction.dtype));
      sink.combine = find_kernel(*result.reduction, step.instruction.dtype, step.instruction.dtype);
      if (step.instruction.dtype == float32 && tile_columns_ >= min_folded_columns) {
        sink.fold_rows = row_fold_kernel(*result.reduction);
      }
      sink.accumulator = buffer_count_++;
    } else if (!step.invariant) {
      step.stored_to = input_count_ + static_cast<int>(sinks_.size());
    }
    sinks_.push_back(sink);
  }
  if (program.reduces()) ++buffer_count_;  // the last buffer is for folding accumulators
  // One line more, so that the buffers do not all fall on the same cache sets.
  buffer_bytes_ = (divide_up(tile_rows_ * tile_columns_ * widest_item, cache_line) + 1) * cache_line;
}

bool run_if_small(const Program& program, Arrays inputs, Arrays outputs) {
  constexpr size_t max_steps = 8;
  constexpr int64_t max_elements = 128;
  const auto& code = program.code();
  const Array& output = outputs[0];
  const int64_t count = output.count();
  if (count == 0 || count > max_elements || code.size() > max_steps || outputs.size() > 1) return false;
  const auto is_like_output = [&](const Array* x) { return x->sizes == output.sizes && x->strides == output.strides; };
  const Instruction& last = code.back();
  if (program.reduces() || program.results()[0].value + 1 != std::ssize(code) || last.opcode == Opcode::load ||
      last.dtype != output.dtype || !std::ranges::all_of(inputs, is_like_output) || !is_row_major(output)) {
    return false;
  }

  alignas(cache_line) std::byte buffers[max_steps][max_elements * 16];
  std::array<std::byte*, max_steps> values;
  for (size_t i = 0; i < code.size(); ++i) {
    const auto& [opcode, dtype, input, operands, constant] = code[i];
    values[i] = opcode == Opcode::load ? inputs[input].data : &code[i] == &last ? output.data : buffers[i];
    if (opcode == Opcode::constant) {
      Scalar(constant).store(dtype, values[i]);
      with_item_size(item_size(dtype), [&]<class T>() {
        std::fill_n(reinterpret_cast<T*>(values[i]), count, *reinterpret_cast<T*>(values[i]));
      });
    } else if (opcode != Opcode::load) {
      const int second = operands[1] >= 0 ? operands[1] : operands[0];
      const int third = operands[2] >= 0 ? operands[2] : second;
      find_kernel(opcode, code[third].dtype, dtype)(values[i], values[operands[0]], values[second], values[third],
                                                    count);
    }
  }
  return true;
}

}  // namespace brim::detail::cpu
