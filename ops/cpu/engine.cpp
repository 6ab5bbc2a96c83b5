#include "brim/ops/cpu/engine.h"

#include <cstring>
#include <vector>

#include "brim/framework/check.h"
#include "brim/framework/dispatch.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/threads.h"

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

std::byte* workspace(int64_t bytes) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  thread_local std::vector<Line> lines;
  const auto count = static_cast<size_t>(divide_up(bytes, sizeof(Line)));
  if (lines.size() < count) lines.resize(count);
  return reinterpret_cast<std::byte*>(lines.data());
}

struct Argument {
  std::byte* data;
  int64_t item;
  int64_t split_stride = 0;  // in elements, between the partial results of two splits
};

using Arguments = SmallVector<Argument, 8>;

}  // namespace

/// One thread's state.
class Loop::Worker {
 public:
  Worker(const Loop& loop, const Arguments& arguments)
      : loop_(loop),
        arguments_(arguments),
        buffers_(workspace(loop.buffer_count_ * loop.buffer_bytes_)),
        row_axis_(loop.nest_.sizes.size() - 2),
        position_(loop.nest_.sizes.size(), 0),
        registers_(loop.steps_.size()) {}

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
    std::byte* data = nullptr;
    const std::byte* source = nullptr;  // where a load last read
    bool changed = true;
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

  Block block_of(size_t argument) const {
    const Ints& strides = loop_.nest_.strides[argument];
    int64_t offset = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis) offset += position_[axis] * strides[axis];
    return {arguments_[argument].data + offset * arguments_[argument].item, strides[row_axis_], strides[row_axis_ + 1]};
  }

  void compute_tile() {
    const int64_t rows = std::min(loop_.tile_rows_, loop_.nest_.sizes[row_axis_] - position_[row_axis_]);
    const int64_t columns = std::min(loop_.tile_columns_, loop_.nest_.sizes.back() - position_.back());
    const bool reshaped = rows != rows_ || columns != columns_;
    rows_ = rows;
    columns_ = columns;
    for (size_t i = 0; i < registers_.size(); ++i) {
      const Step& step = loop_.steps_[i];
      Register& target = registers_[i];
      target.changed = reshaped || !step.steady;
      if (step.kernel != nullptr) {
        apply(step, target);
      } else if (step.instruction.opcode == Opcode::load) {
        load(step, target);
      } else if (target.changed) {
        target.data = buffer(step.buffer);
        alignas(16) std::array<std::byte, 16> element{};
        Scalar(step.instruction.constant).store(step.instruction.dtype, element.data());
        copy_block(dense_block(target.data, columns), {element.data(), 0, 0}, rows, columns,
                   item_size(step.instruction.dtype));
      }
    }
  }

  void load(const Step& step, Register& target) {
    const Block source = block_of(step.instruction.input);
    if (!target.changed && source.data == target.source) return;
    target = {.data = source.data, .source = source.data, .changed = true};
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
      const Block output = block_of(step.stored_to);
      if (output.is_dense(rows_, columns_)) return output.data;
    }
    return buffer(step.buffer);
  }

  void emit_tile() {
    const int64_t count = rows_ * columns_;
    for (size_t i = 0; i < loop_.sinks_.size(); ++i) {
      const Sink& sink = loop_.sinks_[i];
      const int64_t item = arguments_[loop_.input_count_ + i].item;
      std::byte* value = registers_[sink.result.value].data;
      if (sink.combine == nullptr) {
        const Block output = block_of(loop_.input_count_ + i);
        if (output.data != value) copy_block(output, dense_block(value, columns_), rows_, columns_, item);
        continue;
      }
      // A short tile has either fewer rows or a single row, so it always lies on the start of the accumulator.
      std::byte* accumulator = buffer(sink.accumulator);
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
    Block output = block_of(loop_.input_count_ + index);
    output.data += split * argument.split_stride * item;
    std::byte* data = buffer(sink.accumulator);
    int64_t columns = std::min(accumulated_, loop_.tile_columns_);
    int64_t rows = accumulated_ / columns;
    if (output.row_stride == 0) fold(sink.combine, data, std::exchange(rows, 1), columns, item);
    if (output.column_stride == 0 && columns > 1) {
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
  std::byte* buffers_;
  size_t row_axis_;
  Ints position_;  // of the tile's first element
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t accumulated_ = 0;  // how many elements of the accumulators hold something
  SmallVector<Register, 12> registers_;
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
    std::unique_ptr<Storage> storage;
  };
  SmallVector<Partial, 2> partials;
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
    auto storage = std::make_unique<Storage>(splits_ * extent * item_size(dtype), Device());
    array.dtype = dtype;
    array.sizes.insert_at(0, splits_);
    array.strides.insert_at(0, extent);
    array.data = storage->data();
    arguments.push_back({array.data, item_size(dtype), extent});
    partials.push_back({i, std::move(array), std::move(storage)});
  }

  parallel_for(kept_tiles_ * splits_, tiles_per_task_ * tile_rows_ * tile_columns_, [&](int64_t begin, int64_t end) {
    Worker worker(*this, arguments);
    for (int64_t task = begin; task < end; ++task) worker.run_task(task);
  });

  for (const Partial& partial : partials) {
    Array output = outputs[partial.output];
    output.sizes.insert_at(0, 1);
    output.strides.insert_at(0, 0);
    if (splits_ == 1) {
      copy_array(partial.array, output);
    } else {
      Program combine;
      combine.reduce(sinks_[partial.output].result.reduction.value_or(Opcode::add),
                     combine.load(0, partial.array.dtype));
      run_program(combine, Arrays::List{&partial.array}, Arrays::List{&output});
    }
  }
}

}  // namespace brim::detail::cpu
