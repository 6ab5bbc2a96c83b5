#include "brim/backends/cpu/engine/engine.h"

#include <cstring>

#include "brim/backends/cpu/matmul/panel.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/dispatch.h"
#include "brim/ops/kernels.h"

namespace brim::detail::cpu {
namespace {

/// Rows and columns in memory, with strides in elements.
struct Block {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  bool is_dense(int64_t rows, int64_t columns) const {
    return (column_stride == 1 || columns == 1) && (row_stride == columns || rows == 1);
  }
};

Block dense_block(std::byte* data, int64_t columns) { return {data, columns, 1}; }

template <class T>
void copy_rows(Block to, Block from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    T* __restrict out = reinterpret_cast<T*>(to.data) + row * to.row_stride;
    const T* __restrict in = reinterpret_cast<const T*>(from.data) + row * from.row_stride;
    if (to.column_stride == 1 && from.column_stride == 0) {
      for (int64_t i = 0; i < columns; ++i) out[i] = *in;
    } else if (to.column_stride == 1 && from.column_stride == 1 && columns >= 8) {
      std::memcpy(out, in, columns * sizeof(T));
    } else {
      for (int64_t i = 0; i < columns; ++i) out[i * to.column_stride] = in[i * from.column_stride];
    }
  }
}

void copy_block(Block to, Block from, int64_t rows, int64_t columns, int64_t item) {
  const bool is_fill = from.row_stride == 0 && from.column_stride == 0;
  if (to.is_dense(rows, columns) && (is_fill || from.is_dense(rows, columns))) {
    columns *= std::exchange(rows, 1);
    to.column_stride = 1;
    from.column_stride = is_fill ? 0 : 1;
  }
  if (item == sizeof(float) && (to.column_stride != 1 || from.column_stride != 1 || columns <= 256)) {
    return panel_kernels().copy({reinterpret_cast<float*>(to.data), to.row_stride, to.column_stride},
                                {reinterpret_cast<float*>(from.data), from.row_stride, from.column_stride}, rows,
                                columns);
  }
  with_item_size(item, [&]<class T>() { copy_rows<T>(to, from, rows, columns); });
}

/// Combines `count` runs of `length` elements into the first, pairwise.
void fold(TileKernel combine, std::byte* data, int64_t count, int64_t length, int64_t item) {
  while (count > 1) {
    const int64_t half = count / 2;
    count -= half;
    combine(data, data, data + count * length * item, nullptr, half * length);
  }
}

struct Argument {
  std::byte* data;
  int64_t item;
  int64_t split_stride = 0;  // in elements, between the partial results of two splits
};

using Arguments = SmallVector<Argument, 32>;

}  // namespace

/// One thread's state.
class Loop::Worker {
 public:
  Worker(const Loop& loop, const Arguments& arguments)
      : loop_(loop),
        arguments_(arguments),
        row_axis_(loop.nest_.sizes.size() - 2),
        position_(loop.nest_.sizes.size(), 0) {
    thread_local std::array<Scratch, 4> scratch;
    buffers_ = scratch[0].take<std::byte>(loop.buffer_count_ * loop.buffer_bytes_);
    registers_ = scratch[1].take<Register>(std::ssize(loop.steps_));
    blocks_ = scratch[2].take<Block>(std::ssize(arguments));
    code_arguments_ = scratch[3].take<MachineCode::Argument>(std::ssize(loop.steps_) + std::ssize(loop.sinks_));
    for (size_t i = 0; i < loop.steps_.size(); ++i) {
      registers_[i].changed = false;
      if (loop.steps_[i].uniform) compute_uniform(loop.steps_[i], registers_[i]);
    }
  }

  void run_task(int64_t task) {
    const int64_t split = loop_.splits_ == 1 ? 0 : task % loop_.splits_;
    move_to(loop_.kept_axes_, loop_.splits_ == 1 ? task : task / loop_.splits_);
    const int64_t first = split * loop_.tiles_per_task_;
    accumulated_ = 0;
    for (int64_t tile = first; tile < std::min(first + loop_.tiles_per_task_, loop_.reduced_tiles_); ++tile) {
      move_to(loop_.reduced_axes_, tile);
      compute_tile();
      emit_tile();
    }
    for (size_t i = 0; i < loop_.sinks_.size(); ++i) {
      if (loop_.sinks_[i].combine != nullptr) finish_reduction(i, split);
    }
  }

 private:
  struct Register {
    std::byte* data;
    const std::byte* source;  // where a load last read
    bool changed;
    alignas(16) std::array<std::byte, 16> element;  // of a uniform step
  };

  std::byte* buffer(int index) const { return buffers_ + index * loop_.buffer_bytes_; }

  /// `axes` run from the innermost outwards.
  void move_to(const Ints& axes, int64_t tile) {
    for (const int64_t axis : axes) {
      const int64_t count = loop_.tile_counts_[axis];
      const int64_t index = tile < count ? tile : tile % count;
      tile = tile < count ? 0 : tile / count;
      const int64_t inner = axis - static_cast<int64_t>(row_axis_);
      position_[axis] = inner < 0 ? index : index * (inner == 0 ? loop_.tile_rows_ : loop_.tile_columns_);
    }
  }

  void compute_uniform(const Step& step, Register& target) {
    const Instruction& instruction = step.instruction;
    target.data = target.element.data();
    if (step.kernel != nullptr) {
      const auto operand = [&](int i) { return registers_[std::max<int>(0, instruction.operands[i])].data; };
      step.kernel(target.data, operand(0), operand(1), operand(2), 1);
    } else if (instruction.opcode == Opcode::load) {
      target.data = arguments_[instruction.input].data;
    } else {
      target.element = step.constant;
    }
    if (!step.spread) return;
    const int64_t count = loop_.tile_rows_ * loop_.tile_columns_;
    copy_block(dense_block(buffer(step.buffer), count), {target.data, 0, 0}, 1, count, item_size(instruction.dtype));
    target.data = buffer(step.buffer);
  }

  void find_blocks() {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const int64_t* strides = loop_.nest_.strides[i].data();
      int64_t offset = 0;
      for (size_t axis = 0; axis < row_axis_ + 2; ++axis) offset += position_[axis] * strides[axis];
      blocks_[i] = {arguments_[i].data + offset * arguments_[i].item, strides[row_axis_], strides[row_axis_ + 1]};
    }
  }

  void compute_tile() {
    const int64_t rows = std::min(loop_.tile_rows_, loop_.nest_.sizes[row_axis_] - position_[row_axis_]);
    const int64_t columns = std::min(loop_.tile_columns_, loop_.nest_.sizes.back() - position_.back());
    const bool reshaped = rows != rows_ || columns != columns_;
    rows_ = rows;
    columns_ = columns;
    find_blocks();
    for (const int i : loop_.varying_steps_) {
      const Step& step = loop_.steps_[i];
      registers_[i].changed = reshaped || !step.invariant;
      step.kernel != nullptr ? apply(step, registers_[i]) : load(step, registers_[i]);
    }
    if (loop_.code_) run_code();
  }

  bool is_written_by_code(size_t sink) const {
    const Block& output = blocks_[loop_.input_count_ + sink];
    return loop_.sinks_[sink].combine == nullptr &&
           (loop_.by_rows_ ? output.column_stride == 1 : output.is_dense(rows_, columns_));
  }

  void run_code() {
    MachineCode::Argument* next = code_arguments_;
    const auto add_array = [&](size_t i) { *next++ = {blocks_[i].data, blocks_[i].row_stride * arguments_[i].item}; };
    for (const int i : loop_.code_inputs_) {
      const Step& step = loop_.steps_[i];
      if (step.compiled) {
        add_array(step.instruction.input);
      } else {
        *next++ = {registers_[i].data, step.uniform ? 0 : columns_ * item_size(step.instruction.dtype)};
      }
    }
    const int64_t count = rows_ * columns_;
    for (size_t i = 0; i < loop_.sinks_.size(); ++i) {
      const Sink& sink = loop_.sinks_[i];
      if (sink.buffer < 0) continue;
      // Adding to a negative zero changes no number.
      if (sink.is_added_by_code && count > accumulated_)
        std::fill_n(reinterpret_cast<float*>(buffer(sink.buffer)) + accumulated_, count - accumulated_, -0.0F);
      if (is_written_by_code(i)) {
        add_array(loop_.input_count_ + i);
      } else {
        *next++ = {buffer(sink.buffer), columns_ * arguments_[loop_.input_count_ + i].item};
      }
    }
    loop_.code_->run(code_arguments_, loop_.by_rows_ ? rows_ : 1, loop_.by_rows_ ? columns_ : count);
  }

  void load(const Step& step, Register& target) {
    const Block& source = blocks_[step.instruction.input];
    if (!target.changed && source.data == target.source) return;
    target.source = target.data = source.data;
    target.changed = true;
    if (source.is_dense(rows_, columns_)) return;
    target.data = destination(step);
    copy_block(dense_block(target.data, columns_), source, rows_, columns_, arguments_[step.instruction.input].item);
  }

  void apply(const Step& step, Register& target) {
    std::array<const void*, 3> operands{};
    for (size_t i = 0; i < operands.size() && step.instruction.operands[i] >= 0; ++i) {
      const Register& operand = registers_[step.instruction.operands[i]];
      operands[i] = operand.data;
      target.changed = target.changed || operand.changed;
    }
    if (!target.changed) return;
    target.data = destination(step);
    step.kernel(target.data, operands[0], operands[1], operands[2], rows_ * columns_);
  }

  std::byte* destination(const Step& step) const {
    if (step.stored_to >= 0) {
      const Block& output = blocks_[step.stored_to];
      if (output.is_dense(rows_, columns_)) return output.data;
    }
    return buffer(step.buffer);
  }

  /// If a tile holds whole rows, and each gives a result, it needs no accumulating.
  bool folds_at_once(size_t sink) const {
    const Block& output = blocks_[loop_.input_count_ + sink];
    return loop_.sinks_[sink].fold_rows != nullptr && loop_.reduced_tiles_ == 1 && output.column_stride == 0 &&
           (output.row_stride != 0 || rows_ == 1);
  }

  void emit_tile() {
    const int64_t count = rows_ * columns_;
    for (size_t i = 0; i < loop_.sinks_.size(); ++i) {
      const Sink& sink = loop_.sinks_[i];
      const int64_t item = arguments_[loop_.input_count_ + i].item;
      if (sink.buffer >= 0 && (sink.is_added_by_code || is_written_by_code(i))) continue;
      std::byte* value = sink.buffer >= 0 ? buffer(sink.buffer) : registers_[sink.result.value].data;
      if (sink.combine == nullptr) {
        const Block& output = blocks_[loop_.input_count_ + i];
        if (output.data != value) copy_block(output, dense_block(value, columns_), rows_, columns_, item);
        continue;
      }
      // A short tile has either fewer rows or a single row, so it always lies on the start of the accumulator.
      std::byte* accumulator = buffer(sink.accumulator);
      if (folds_at_once(i)) {
        sink.fold_rows(reinterpret_cast<float*>(accumulator), reinterpret_cast<float*>(value), rows_, columns_);
        continue;
      }
      const int64_t overlap = std::min(count, accumulated_);
      if (overlap > 0) sink.combine(accumulator, accumulator, value, nullptr, overlap);
      if (count > overlap) std::memcpy(accumulator + overlap * item, value + overlap * item, (count - overlap) * item);
    }
    accumulated_ = std::max(accumulated_, count);
  }

  /// Folds the tile-shaped accumulator along its reduced axes, and stores it.
  void finish_reduction(size_t index, int64_t split) {
    const Sink& sink = loop_.sinks_[index];
    const Argument& argument = arguments_[loop_.input_count_ + index];
    const int64_t item = argument.item;
    Block output = blocks_[loop_.input_count_ + index];
    output.data += split * argument.split_stride * item;
    std::byte* data = buffer(sink.accumulator);
    int64_t columns = std::min(accumulated_, loop_.tile_columns_);
    int64_t rows = accumulated_ / columns;
    if (folds_at_once(index)) columns = 1;
    if (output.row_stride == 0) fold(sink.combine, data, std::exchange(rows, 1), columns, item);
    if (output.column_stride == 0 && columns >= min_folded_columns && sink.fold_rows != nullptr) {
      sink.fold_rows(reinterpret_cast<float*>(data), reinterpret_cast<float*>(data), rows, std::exchange(columns, 1));
    } else if (output.column_stride == 0 && columns > 1) {
      // Long rows are halved where they lie. Short ones are transposed, so that one call serves all rows.
      const int64_t pitch = columns;
      for (; columns > 16; columns -= columns / 2) {
        for (std::byte* row = data; row < data + rows * pitch * item; row += pitch * item) {
          sink.combine(row, row, row + (columns - columns / 2) * item, nullptr, columns / 2);
        }
      }
      std::byte* transposed = buffer(loop_.buffer_count_ - 1);
      copy_block({transposed, 1, rows}, {data, pitch, 1}, rows, columns, item);
      fold(sink.combine, transposed, std::exchange(columns, 1), rows, item);
      data = transposed;
    }
    copy_block(output, dense_block(data, columns), rows, columns, item);
  }

  const Loop& loop_;
  const Arguments& arguments_;
  size_t row_axis_;
  Ints position_;  // of the tile's first element
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t accumulated_ = 0;  // how many elements of the accumulators hold something
  std::byte* buffers_;
  Register* registers_;
  Block* blocks_;  // the present tile of each argument
  MachineCode::Argument* code_arguments_;
};

void Loop::fill_identities(Arrays outputs) const {
  for (int i = 0; i < outputs.size(); ++i) {
    const std::optional<Opcode> reduction = sinks_[i].result.reduction;
    if (!reduction || outputs[i].count() == 0) continue;
    check(reduction == Opcode::add || reduction == Opcode::multiply, "an empty axis has no maximum or minimum");
    fill_array(outputs[i], reduction == Opcode::add ? 0 : 1);
  }
}

void Loop::run(Arrays inputs, Arrays outputs) const {
  if (is_empty_) return fill_identities(outputs);
  Arguments arguments;
  for (const Array* input : inputs) arguments.push_back({input->data, item_size(input->dtype)});

  // A reduction that is split, or whose output has another dtype, first gives partial results: one array per split.
  struct Partial {
    int output;
    Array array;
  };
  SmallVector<Partial, 4> partials;
  int64_t partial_bytes = 0;
  for (int i = 0; i < outputs.size(); ++i) {
    const DType dtype = steps_[sinks_[i].result.value].instruction.dtype;
    if (sinks_[i].combine == nullptr || (splits_ == 1 && dtype == outputs[i].dtype)) {
      check<Error>(dtype == outputs[i].dtype, "a program stores {} as {}", dtype, outputs[i].dtype);
      arguments.push_back({outputs[i].data, item_size(dtype)});
      continue;
    }
    Array array = outputs[i];
    int64_t extent = 1;
    for (int axis = 0; axis < array.rank(); ++axis) extent += (array.sizes[axis] - 1) * array.strides[axis];
    array.dtype = dtype;
    array.sizes.insert_at(0, splits_);
    array.strides.insert_at(0, extent);
    partial_bytes += divide_up(splits_ * extent * item_size(dtype), 64) * 64;
    arguments.push_back({nullptr, item_size(dtype), extent});
    partials.push_back({i, std::move(array)});
  }
  // Small ones are the common case, and must cost no allocation. Large ones come from the cache of buffers.
  alignas(64) std::byte on_stack[4096];
  const Storage storage(partial_bytes > std::ssize(on_stack) ? partial_bytes : 0, Device());
  std::byte* next = partial_bytes > std::ssize(on_stack) ? storage.data() : on_stack;
  for (auto& [output, array] : partials) {
    arguments[input_count_ + output].data = array.data = next;
    next += divide_up(splits_ * array.strides[0] * item_size(array.dtype), 64) * 64;
  }

  parallel_for(kept_tiles_ * splits_, tiles_per_task_ * tile_rows_ * tile_columns_ * cost_,
               [&](int64_t begin, int64_t end) {
                 Worker worker(*this, arguments);
                 for (int64_t task = begin; task < end; ++task) worker.run_task(task);
               });

  for (const auto& [output, array] : partials) combine_splits(sinks_[output], array, outputs[output]);
}

void Loop::combine_splits(const Sink& sink, const Array& partial, Array output) const {
  const int64_t count = output.count();
  // A program takes longer to set up than a few numbers do to add.
  if (partial.dtype == output.dtype && partial.strides[0] == count && splits_ * count <= elements_per_thread) {
    fold(sink.combine, partial.data, splits_, count, item_size(output.dtype));
    std::memcpy(output.data, partial.data, output.bytes());
    return;
  }
  output.sizes.insert_at(0, 1);
  output.strides.insert_at(0, 0);
  if (splits_ == 1) return copy_array(partial, output);
  Program combine;
  combine.reduce(sink.result.reduction.value_or(Opcode::add), combine.load(0, partial.dtype));
  run_program(combine, Arrays::List{&partial}, Arrays::List{&output});
}

namespace {

void require_on_cpu(Arrays inputs) {
  for (const Array* input : inputs) {
    check<Error>(input->device.is_cpu(), "a program on the cpu reads an input on {}", input->device);
  }
}

void run(const Program& program, Arrays inputs, Arrays outputs) {
  require_on_cpu(inputs);
  if (!run_if_small(program, inputs, outputs)) Loop(program, inputs, outputs, false).run(inputs, outputs);
}

Kernel prepare(const Program& program, Arrays inputs, Arrays outputs) {
  require_on_cpu(inputs);
  return [loop = Loop(program, inputs, outputs, true)](Arrays in, Arrays out) { loop.run(in, out); };
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::run_program.set(Device(), run);
  kernels::prepare_program.set(Device(), prepare);
}

}  // namespace brim::detail::cpu
