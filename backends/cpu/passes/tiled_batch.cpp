#include "brim/backends/cpu/passes/tiled_batch.h"

#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

/// An argument for the first chunk.
struct Piece {
  int value;
  Array layout;
  int64_t step = 0;  // in bytes, to the next chunk
};

struct Stage {
  std::vector<Piece> pieces;
  size_t input_count;
  Kernel kernel;

  template <class ArrayOf>
  void with_arguments(const ArrayOf& array_of, const auto& use) const {
    SmallVector<const Array*, 16> arrays;
    for (size_t i = 0; i < pieces.size(); ++i) arrays.push_back(&array_of(i));
    const std::span<const Array* const> all(arrays.data(), arrays.size());
    use(all.first(input_count), all.subspan(input_count));
  }

  void run(std::span<std::byte* const> starts, int64_t chunk) const {
    SmallVector<Array, 16> arrays;
    for (const auto& [value, layout, step] : pieces) {
      arrays.push_back(layout);
      arrays.back().data = starts[value] + chunk * step;
    }
    with_arguments([&](size_t i) -> const Array& { return arrays[i]; }, kernel);
  }
};

}  // namespace

Kernel TiledBatch::prepare(Arrays inputs, Arrays outputs) const {
  Arrays::List values(inputs.begin(), inputs.end());
  values.append(outputs.begin(), outputs.end());
  const size_t first_local = values.size();
  Ints local_offsets{0};
  for (const Array& local : locals) {
    values.push_back(&local);
    local_offsets.push_back(local_offsets.back() + divide_up(local.bytes() / chunks, 64) * 64);
  }

  std::vector<Stage> stages;
  for (const Call& call : calls) {
    Stage& stage = stages.emplace_back(Stage{.input_count = call.input_count});
    for (const auto& [value, part] : call.arguments) {
      Piece& piece = stage.pieces.emplace_back(Piece{value, *values[value]});
      Array& layout = piece.layout;
      if (part == Argument::whole) continue;
      layout.sizes[0] = part == Argument::samples ? chunk_samples : 1;
      if (std::cmp_less(value, first_local)) piece.step = layout.sizes[0] * layout.strides[0] * item_size(layout.dtype);
      if (part == Argument::samples) continue;
      layout.sizes.erase_at(0);
      layout.strides.erase_at(0);
    }
    stage.with_arguments([&](size_t i) -> const Array& { return stage.pieces[i].layout; },
                         [&](Arrays in, Arrays out) { stage.kernel = call.op->prepare(in, out); });
  }

  return [stages = std::move(stages), local_offsets, count = chunks](Arrays in, Arrays out) {
    parallel_for(count, elements_per_thread, [&](int64_t begin, int64_t end) {
      thread_local Scratch scratch;
      auto* memory = scratch.take<std::byte>(local_offsets.back());
      SmallVector<std::byte*, 32> starts;
      for (const Array* array : in) starts.push_back(array->data);
      for (const Array* array : out) starts.push_back(array->data);
      for (const int64_t offset : local_offsets) starts.push_back(memory + offset);
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        for (const Stage& stage : stages) stage.run({starts.data(), starts.size()}, chunk);
      }
    });
  };
}

}  // namespace brim::detail::cpu
