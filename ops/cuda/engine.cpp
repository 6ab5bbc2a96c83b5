#include "brim/ops/cuda/engine.h"

#include <bit>
#include <cstring>
#include <list>

#include "brim/framework/allocator.h"
#include "brim/framework/check.h"
#include "brim/ops/cpu/strided.h"

namespace brim::detail::cuda {
namespace {

using cpu::LoopNest;

constexpr int64_t warp_threads = 32;
// A lane adds its elements one after another, so this bounds the rounding error as well as sharing out the work.
constexpr int64_t longest_run = 64;
constexpr size_t slot_words = 2;

/// A reduction walks the memory of its largest input, and anything else that of its output.
Ints visiting_order(bool reduces, Arrays inputs, const Array& output, const Ints& sizes) {
  if (!reduces) return memory_order(output);
  for (const Array* input : inputs) {
    if (input->sizes == sizes && !is_broadcast(*input)) return memory_order(*input);
  }
  return axis_range(0, static_cast<int>(sizes.size()));
}

int64_t threads_for(int64_t count, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
}

/// Neighbouring threads take neighbouring elements of the innermost axis, be it reduced or kept.
Schedule schedule_for(int64_t kept, int64_t reduced, bool reduces_innermost) {
  const int64_t lanes =
      threads_for(reduces_innermost ? divide_up(reduced, 4) : reduced,
                  reduces_innermost ? block_threads : block_threads / threads_for(kept, warp_threads));
  const int64_t columns = block_threads / lanes;
  const int64_t chunk = lanes * longest_run;
  return {kept,
          reduced,
          lanes,
          reduces_innermost ? 1 : columns,
          chunk,
          divide_up(kept, columns),
          divide_up(reduced, chunk)};
}

void check_arguments(const Program& program, Arrays inputs, Arrays outputs) {
  for (const Instruction& step : program.code()) {
    if (step.opcode != Opcode::load) continue;
    check<Error>(inputs[step.input].dtype == step.dtype, "a program loads {} as {}", inputs[step.input].dtype,
                 step.dtype);
  }
  for (const Array* input : inputs) {
    check<Error>(!input->device.is_cpu() || input->rank() == 0, "a program on cuda reads {} on the cpu", *input);
  }
  for (int i = 0; i < outputs.size(); ++i) {
    const Result& result = program.results()[i];
    const DType dtype = program.code()[result.value].dtype;
    check<Error>(result.reduction || dtype == outputs[i].dtype, "a program stores {} as {}", dtype, outputs[i].dtype);
  }
}

}  // namespace

Loop::Loop(const Program& program, Arrays inputs, Arrays outputs) : results_(program.results()) {
  check_arguments(program, inputs, outputs);
  const bool reduces = program.reduces();
  LoopNest full{.sizes = outputs[0].sizes};
  for (const Array* input : inputs) full.sizes = broadcast_sizes("program", full.sizes, input->sizes);
  if (std::find(full.sizes.begin(), full.sizes.end(), 0) != full.sizes.end()) return;
  for (const Array* input : inputs) full.strides.push_back(broadcast_strides(*input, full.sizes));
  for (const Array* output : outputs) full.strides.push_back(broadcast_strides(*output, full.sizes));

  const auto* reduction = std::find_if(results_.begin(), results_.end(), [](const Result& r) { return r.reduction; });
  Ints kept_axes;
  Ints reduced_axes;
  bool reduces_innermost = false;
  for (const int64_t axis : visiting_order(reduces, inputs, outputs[0], full.sizes)) {
    if (full.sizes[axis] == 1) continue;
    reduces_innermost = reduces && full.strides[inputs.size() + (reduction - results_.begin())][axis] == 0;
    (reduces_innermost ? reduced_axes : kept_axes).push_back(axis);
  }
  LoopNest kept = cpu::coalesce(full, kept_axes, 1);
  const LoopNest reduced = cpu::coalesce(full, reduced_axes, reduces ? 1 : 0);
  const Schedule schedule =
      schedule_for(element_count("program", kept.sizes), element_count("program", reduced.sizes), reduces_innermost);
  blocks_ = schedule.groups * schedule.splits;

  Signature signature{kept.sizes.size(), reduced.sizes.size()};
  for (const Array* input : inputs) signature.by_value.push_back(input->device.is_cpu());
  for (int i = 0; i < outputs.size(); ++i) {
    signature.outputs.push_back(outputs[i].dtype);
    if (schedule.splits == 1 || !results_[i].reduction) continue;
    Ints& strides = kept.strides[inputs.size() + i];
    Array parts = dense_array("program", program.code()[results_[i].value].dtype, outputs[i].device, kept.sizes);
    Array whole{outputs[i].dtype, outputs[i].device, kept.sizes, strides};
    strides = parts.strides;
    signature.outputs.back() = parts.dtype;
    parts.sizes.insert_at(0, schedule.splits);
    parts.strides.insert_at(0, schedule.kept);
    partials_.push_back({i, std::move(parts), std::move(whole)});
  }
  source_ = print_kernel(program, signature);

  const auto append = [&](const auto& words) { words_.insert(words_.end(), words.begin(), words.end()); };
  append(std::bit_cast<std::array<int64_t, sizeof(Schedule) / sizeof(int64_t)>>(schedule));
  append(kept.sizes);
  append(reduced.sizes);
  for (size_t i = 0; i < full.strides.size(); ++i) {
    append(kept.strides[i]);
    append(reduced.strides[i]);
  }
  first_slot_ = words_.size();
  words_.resize(first_slot_ + slot_words * full.strides.size());
  for (const Instruction& step : program.code()) {
    if (step.opcode != Opcode::constant) continue;
    alignas(16) std::array<std::byte, slot_words * sizeof(int64_t)> element{};
    Scalar(step.constant).store(step.dtype, element.data());
    append(std::bit_cast<std::array<int64_t, slot_words>>(element));
  }
}

void Loop::fill_identities(Arrays outputs) const {
  for (int i = 0; i < outputs.size(); ++i) {
    const std::optional<Opcode> reduction = results_[i].reduction;
    if (!reduction || outputs[i].count() == 0) continue;
    check(reduction == Opcode::add || reduction == Opcode::multiply, "an empty axis has no maximum or minimum");
    fill_array(outputs[i], reduction == Opcode::add ? 0 : 1);
  }
}

void Loop::run(Function kernel, Arrays inputs, Arrays outputs) const {
  if (source_.empty()) return fill_identities(outputs);
  std::vector<int64_t> words = words_;
  const auto slot = [&](int array) -> int64_t& { return words[first_slot_ + slot_words * array]; };
  for (int i = 0; i < inputs.size(); ++i) {
    if (inputs[i].device.is_cpu()) {
      std::memcpy(&slot(i), inputs[i].data, item_size(inputs[i].dtype));
    } else {
      slot(i) = std::bit_cast<int64_t>(inputs[i].data);
    }
  }
  for (int i = 0; i < outputs.size(); ++i) slot(inputs.size() + i) = std::bit_cast<int64_t>(outputs[i].data);

  std::vector<Partial> partials = partials_;
  std::list<Storage> storages;
  for (auto& [output, parts, whole] : partials) {
    parts.data = storages.emplace_back(parts.bytes(), parts.device).data();
    whole.data = outputs[output].data;
    slot(inputs.size() + output) = std::bit_cast<int64_t>(parts.data);
  }
  launch_blocks(kernel, blocks_, words.data());
  for (const auto& [output, parts, whole] : partials) {
    Program combine;
    combine.reduce(*results_[output].reduction, combine.load(0, parts.dtype));
    run_program(combine, Arrays::List{&parts}, Arrays::List{&whole});
  }
}

}  // namespace brim::detail::cuda
