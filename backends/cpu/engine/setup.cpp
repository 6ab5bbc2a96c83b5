#include <bit>
#include <cstdlib>

#include "brim/backends/cpu/engine/engine.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/dispatch.h"

namespace brim::detail::cpu {
namespace {

constexpr int64_t tile_elements = 1024;
constexpr int64_t max_growth = 4;
constexpr int64_t transposing_tile_side = 32;
// Finding machine code takes about a microsecond, and making it a hundred.
constexpr int64_t min_compiled_elements = 4096;
constexpr int64_t min_compiled_elements_if_reused = 32;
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

Loop::Loop(const Program& program, Arrays inputs, Arrays outputs, bool is_reused) : input_count_(inputs.size()) {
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
  list_steps(program, inputs);
  if (element_count("program", full.sizes) >= (is_reused ? min_compiled_elements_if_reused : min_compiled_elements))
    compile(program);
  for (int i = 0; i < std::ssize(steps_); ++i) {
    if (steps_[i].compiled) continue;
    if (steps_[i].instruction.opcode >= Opcode::cast) choose_kernel(steps_[i]);
    if (!steps_[i].uniform) varying_steps_.push_back(i);
  }
  assign_buffers();
  if (!is_empty_ && reduced_tiles_ == 1 && reads_in_place()) grow_tiles(reduces);
}

bool Loop::reads_in_place() const {
  return std::ranges::all_of(steps_, [&](const Step& step) {
    if (step.uniform || step.compiled) return !step.spread;
    if (step.kernel != nullptr) return step.stored_to >= 0;
    const Ints& strides = nest_.strides[step.instruction.input];
    return strides.back() == 1 && (tile_columns_ < nest_.sizes.back() || strides.end()[-2] == tile_columns_);
  });
}

void Loop::grow_tiles(bool reduces) {
  const bool has_whole_rows = tile_columns_ == nest_.sizes.back();
  for (size_t i = 0; i < sinks_.size(); ++i) {
    const Ints& strides = nest_.strides[input_count_ + i];
    const bool folds_each_row = sinks_[i].fold_rows != nullptr && strides.back() == 0 && strides.end()[-2] != 0;
    if (sinks_[i].combine != nullptr ? !folds_each_row : strides.back() != 1) return;
  }
  if (!has_whole_rows && (reduces || tile_rows_ > 1)) return;
  const size_t axis = nest_.sizes.size() - (has_whole_rows ? 2 : 1);
  int64_t& side = has_whole_rows ? tile_rows_ : tile_columns_;
  const int64_t growth = has_whole_rows ? std::clamp<int64_t>(kept_tiles_ / 16, 1, max_growth) : max_growth;
  side = std::min(nest_.sizes[axis], side * growth);
  buffer_bytes_ = (buffer_bytes_ - cache_line) * growth + cache_line;
  kept_tiles_ /= std::exchange(tile_counts_[axis], divide_up(nest_.sizes[axis], side));
  kept_tiles_ *= tile_counts_[axis];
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
  if (kept_tiles_ * splits_ >= 16) return;
  // Threads can share so few tasks only if those are alike, and of an even number.
  tiles_per_task_ = divide_up(reduced_tiles_, static_cast<int64_t>(std::bit_ceil<uint64_t>(splits_)));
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

void Loop::list_steps(const Program& program, Arrays inputs) {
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
    }
    steps_.push_back(step);
  }
  for (const Result& result : program.results()) sinks_.push_back({.result = result});
}

bool Loop::gains_by_rows() const {
  if (tile_rows_ == 1) return true;
  if (tile_columns_ < (tile_columns_ % 16 == 0 ? 32 : 128)) return false;
  return std::ranges::any_of(nest_.strides, [&](const Ints& strides) {
    const int64_t row_stride = strides.end()[-2];
    return row_stride != 0 && (strides.back() == 0 || (strides.back() == 1 && row_stride != tile_columns_));
  });
}

void Loop::compile(const Program& program) {
  // Tile kernels run first, so they also take whatever they read.
  const auto count = static_cast<int>(steps_.size());
  SmallVector<bool, 32> needs_tile(count, false);
  int arithmetic = 0;
  for (int i = count; i-- > 0;) {
    const Instruction& instruction = steps_[i].instruction;
    if (instruction.opcode == Opcode::load) continue;
    needs_tile[i] = needs_tile[i] || steps_[i].invariant || !MachineCode::covers(program, instruction);
    arithmetic += needs_tile[i] ? 0 : 1;
    for (const int operand : instruction.operands) {
      if (operand >= 0 && needs_tile[i]) needs_tile[operand] = true;
    }
  }
  const bool by_rows = arithmetic > 0 && gains_by_rows();
  const auto is_spread = [](const Ints& strides) { return strides.back() == 0 && strides.end()[-2] != 0; };
  const bool saves_a_copy = by_rows && (tile_rows_ > 1 || std::ranges::any_of(nest_.strides, is_spread));
  if (arithmetic < 2 && !saves_a_copy) return;

  Program part;
  SmallVector<bool, 32> is_number;
  SmallVector<Term, 32> terms(count, Term{nullptr, -1});
  SmallVector<int, 12> inputs;
  const auto is_computed = [&](int i) { return !needs_tile[i] && steps_[i].instruction.opcode != Opcode::load; };
  const auto column_stride = [&](int i) { return nest_.strides[steps_[i].instruction.input].back(); };
  const auto is_read_in_place = [&](int i) {
    return by_rows && !needs_tile[i] && !steps_[i].uniform && (column_stride(i) == 0 || column_stride(i) == 1) &&
           std::ranges::count(program.results(), i, &Result::value) == 0;
  };
  for (int i = 0; i < count; ++i) {
    if (!is_computed(i)) continue;
    for (const int operand : steps_[i].instruction.operands) {
      if (operand < 0 || terms[operand].program != nullptr) continue;
      terms[operand] = part.load(static_cast<int>(inputs.size()), steps_[operand].instruction.dtype);
      is_number.push_back(steps_[operand].uniform || (is_read_in_place(operand) && column_stride(operand) == 0));
      inputs.push_back(operand);
    }
    terms[i] = part.append(steps_[i].instruction, {terms.data(), terms.size()});
  }
  const auto is_added = [&](const Result& result) {
    return result.reduction == Opcode::add && reduced_tiles_ > 1 && terms[result.value].dtype() == float32;
  };
  for (const Result& result : program.results()) {
    if (!is_computed(result.value)) continue;
    is_added(result) ? part.reduce(Opcode::add, terms[result.value]) : part.store(terms[result.value]);
  }
  if (!part.results().empty()) code_ = MachineCode::compile(part, is_number);
  if (!code_) return;

  by_rows_ = by_rows;
  code_inputs_ = inputs;
  for (int i = 0; i < count; ++i) steps_[i].compiled = is_computed(i);
  for (const int input : inputs) steps_[input].compiled = is_read_in_place(input);
  for (Sink& sink : sinks_) sink.is_added_by_code = is_computed(sink.result.value) && is_added(sink.result);
}

void Loop::assign_buffers() {
  const auto forever = static_cast<int>(steps_.size());
  SmallVector<int, 12> last_use(steps_.size(), 0);
  for (int i = 0; i < forever; ++i) {
    for (const int operand : steps_[i].instruction.operands) {
      if (operand >= 0) last_use[operand] = i;
    }
  }
  for (const int input : code_inputs_) last_use[input] = forever;
  for (const Sink& sink : sinks_) {
    last_use[sink.result.value] = forever;
    steps_[sink.result.value].spread = steps_[sink.result.value].uniform;
  }

  SmallVector<int, 12> free_buffers;
  int64_t widest_item = 1;
  for (int i = 0; i < forever; ++i) {
    Step& step = steps_[i];
    step.spread = step.spread && tile_rows_ * tile_columns_ > 1;
    if (step.compiled || (step.uniform && !step.spread)) continue;
    widest_item = std::max(widest_item, item_size(step.instruction.dtype));
    if (step.invariant || free_buffers.empty()) {
      step.buffer = buffer_count_++;
    } else {
      step.buffer = free_buffers.back();
      free_buffers.pop_back();
    }
    for (const int operand : step.instruction.operands) {
      if (operand < 0 || last_use[operand] != i || steps_[operand].invariant) continue;
      free_buffers.push_back(steps_[operand].buffer);
      last_use[operand] = -1;  // it may be named twice
    }
  }

  for (Sink& sink : sinks_) {
    const auto& [value, reduction] = sink.result;
    Step& step = steps_[value];
    widest_item = std::max(widest_item, item_size(step.instruction.dtype));
    if (step.compiled) sink.buffer = buffer_count_++;
    if (reduction) {
      sink.combine = find_kernel(*reduction, step.instruction.dtype, step.instruction.dtype);
      if (step.instruction.dtype == float32 && tile_columns_ >= min_folded_columns)
        sink.fold_rows = row_fold_kernel(*reduction);
      sink.accumulator = sink.is_added_by_code ? sink.buffer : buffer_count_++;
    } else if (!step.invariant && !code_) {  // which may still read the input that an output takes the place of
      step.stored_to = input_count_ + static_cast<int>(&sink - sinks_.data());
    }
  }
  if (std::ranges::any_of(sinks_, &Sink::combine)) ++buffer_count_;  // the last buffer is for folding accumulators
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
