#include "brim/backends/cuda/engine/engine.h"

#include <list>
#include <numeric>

#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/engine/source.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/lru_cache.h"
#include "brim/graph/plan_hooks.h"
#include "brim/ops/kernels.h"

namespace brim::detail::cuda {
namespace {

constexpr size_t max_eager_loops = 4096;
// A lane adds its elements one after another, so this bounds the rounding error as well as sharing out the work.
constexpr int64_t longest_run = 128;
constexpr int64_t shortest_run = 8;
// Splitting a reduction takes a second launch, which lasts about as long as a run of this length.
constexpr int64_t longest_whole_run = 32;
// Below these, the launch takes longer than the kernel, and a kernel of its own would not repay its compilation.
constexpr int64_t min_count_for_vectors = int64_t{1} << 12U;
constexpr int64_t min_count_to_build_in = int64_t{1} << 20U;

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
  // A small reduction waits on latency and not on bandwidth, so it gains more by lanes than by whole cache lines.
  const int64_t min_columns = threads_for(kept, kept * reduced <= plenty_of_threads ? 4 : warp_threads);
  const int64_t lanes = threads_for(divide_up(reduced, 4), block_threads / (reduces_innermost ? 1 : min_columns));
  const int64_t columns = block_threads / lanes;
  const int64_t run = std::clamp(divide_up(kept * reduced, plenty_of_threads), shortest_run, longest_run);
  const int64_t chunk = lanes * (reduced <= lanes * longest_whole_run ? longest_whole_run : run);
  return {kept,
          reduced,
          lanes,
          reduces_innermost ? 1 : columns,
          chunk,
          divide_up(kept, columns),
          divide_up(reduced, chunk)};
}

/// It depends on no address, or the order of a sum would too.
int64_t width_for(const Arrays::List& arrays, int64_t count, int64_t innermost_size) {
  int64_t widest = 2;
  for (const Array* array : arrays) {
    if (array->count() == count) widest = std::max(widest, item_size(array->dtype));
  }
  return std::gcd(innermost_size, vector_bytes / widest);
}

/// Each thread puts `totals` running totals of each reduction into shared memory.
bool fits_shared_memory(const ProgramSize& size, int64_t totals) {
  return size.reduced_bytes * totals * block_threads <= gpu().limits().shared_bytes;
}

int64_t pack_alignment(const Array& array, int64_t width) {
  return std::min(vector_bytes, width * item_size(array.dtype));
}

/// `strides` count elements, and the one of the innermost axis has been multiplied by `width`.
Access access_for(const Array& array, const Ints& strides, int64_t step, int64_t width) {
  if (array.device.is_cpu()) return Access::by_value;
  if (width == 1) return Access::packed;
  if (step == 0) return Access::repeated;
  const bool is_aligned = alignment_of(array.data) >= pack_alignment(array, width) &&
                          std::ranges::all_of(strides, [&](int64_t stride) { return stride % width == 0; });
  return step == 1 && is_aligned ? Access::packed : Access::strided;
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

Arrays::List joined(Arrays inputs, Arrays outputs) {
  Arrays::List arrays(inputs.begin(), inputs.end());
  arrays.append(outputs.begin(), outputs.end());
  return arrays;
}

enum class Use : uint8_t { eager, planned, one_block };

/// A program set up for one layout of its arguments.
class Loop {
 public:
  Loop(const Program& program, Arrays inputs, Arrays outputs, Use use) : program_(program) {
    signature_.is_one_block = use == Use::one_block;
    check_arguments(program, inputs, outputs);
    const Arrays::List arrays = joined(inputs, outputs);
    LoopNest full{.sizes = outputs[0].sizes};
    for (const Array* input : inputs) full.sizes = broadcast_sizes("program", full.sizes, input->sizes);
    const int64_t count = element_count("program", full.sizes);
    if (count == 0) return;
    for (const Array* array : arrays) full.strides.push_back(broadcast_strides(*array, full.sizes));

    auto [kept, reduced] = split_axes(full, inputs, outputs);
    const int64_t innermost_size = (signature_.reduces_innermost ? reduced : kept).sizes.back();
    const bool has_vectors = count >= (signature_.is_one_block ? block_threads : min_count_for_vectors);
    int64_t width = has_vectors ? width_for(arrays, count, innermost_size) : 1;
    while (width > 1 && !signature_.reduces_innermost && !fits_shared_memory(program.size(), width)) width /= 2;
    signature_.width = width;
    const int64_t kept_count = element_count("program", kept.sizes) / (signature_.reduces_innermost ? 1 : width);
    Schedule schedule = schedule_for(kept_count, count / width / kept_count, signature_.reduces_innermost);
    if (signature_.is_one_block) {
      schedule.chunk = schedule.reduced;
      schedule.splits = 1;
    }
    threads_ = schedule.groups * schedule.splits * block_threads;
    for (const Array* output : outputs) signature_.outputs.push_back(output->dtype);
    if (schedule.splits > 1) redirect_to_partials(kept, schedule.splits, inputs.size());

    LoopNest nest = kept;
    nest.sizes.append(reduced.sizes.begin(), reduced.sizes.end());
    const size_t innermost = (signature_.reduces_innermost ? nest : kept).sizes.size() - 1;
    nest.sizes[innermost] /= width;
    Ints steps;
    for (size_t i = 0; i < arrays.size(); ++i) {
      Ints& strides = nest.strides[i];
      strides.append(reduced.strides[i].begin(), reduced.strides[i].end());
      steps.push_back(std::exchange(strides[innermost], strides[innermost] * width));
      signature_.accesses.push_back(access_for(*arrays[i], strides, steps.back(), width));
    }
    layout_.add(schedule, nest, steps);
    signature_.reach = reach_of(full);
    Signature printed = signature_;
    if (use == Use::one_block || (use == Use::planned && count >= min_count_to_build_in)) {
      printed.built_in_layout = layout_.list();
    }
    source_ = print_kernel(program, printed);
  }

  void run(Arrays inputs, Arrays outputs) const {
    if (source_.empty()) return fill_identities(outputs);
    Arrays::List arrays = joined(inputs, outputs);
    // A plan is set up before it sees any address, and its input may be a slice that starts anywhere.
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (signature_.accesses[i] != Access::packed || signature_.width == 1) continue;
      if (alignment_of(arrays[i]->data) >= pack_alignment(*arrays[i], signature_.width)) continue;
      return run_program(program_, inputs, outputs);
    }
    std::vector<Partial> partials = partials_;
    std::list<Storage> storages;
    for (auto& [output, parts, whole] : partials) {
      parts.data = storages.emplace_back(parts.bytes(), parts.device).data();
      whole.data = outputs[output].data;
      arrays[inputs.size() + output] = &parts;
    }

    Words argument;
    add_arguments(argument, arrays);
    launch(source_, threads_, argument);
    if (!partials.empty()) combine(partials);
  }

  const std::string& source() const { return source_; }

  void add_arguments(Words& argument, const Arrays::List& arrays) const {
    argument.add(layout_);
    for (const Array* array : arrays) {
      array->device.is_cpu() ? argument.add_element(array->data, item_size(array->dtype))
                             : argument.add(array->data, 0);
    }
    for (const Instruction& step : program_.code()) {
      if (step.opcode == Opcode::constant) argument.add_element(step.constant, step.dtype);
    }
  }

 private:
  /// A reduction that is split first gives partial results, which a second program combines into the output.
  struct Partial {
    int output;
    Array parts;
    Array whole;
  };

  /// The kept axes and the reduced ones.
  std::pair<LoopNest, LoopNest> split_axes(const LoopNest& full, Arrays inputs, Arrays outputs) {
    const bool reduces = program_.reduces();
    const auto& results = program_.results();
    const auto reduction = std::ranges::find_if(results, [](const Result& r) { return r.reduction.has_value(); });
    Ints kept_axes;
    Ints reduced_axes;
    for (const int64_t axis : visiting_order(reduces, inputs, outputs[0], full.sizes)) {
      if (full.sizes[axis] == 1) continue;
      signature_.reduces_innermost = reduces && full.strides[inputs.size() + (reduction - results.begin())][axis] == 0;
      (signature_.reduces_innermost ? reduced_axes : kept_axes).push_back(axis);
    }
    std::pair nests{coalesce(full, kept_axes, 1), coalesce(full, reduced_axes, reduces ? 1 : 0)};
    signature_.kept_rank = nests.first.sizes.size();
    signature_.reduced_rank = nests.second.sizes.size();
    return nests;
  }

  void redirect_to_partials(LoopNest& kept, int64_t splits, int input_count) {
    for (int i = 0; i < std::ssize(program_.results()); ++i) {
      const Result& result = program_.results()[i];
      if (!result.reduction) continue;
      Array parts = dense_array("program", program_.code()[result.value].dtype, device(), kept.sizes);
      Array whole{std::exchange(signature_.outputs[i], parts.dtype), parts.device, kept.sizes,
                  std::exchange(kept.strides[input_count + i], parts.strides)};
      parts.strides.insert_at(0, parts.count());
      parts.sizes.insert_at(0, splits);
      partials_.push_back({i, std::move(parts), std::move(whole)});
    }
  }

  void combine(const std::vector<Partial>& partials) const {
    Program program;
    Arrays::List inputs;
    Arrays::List outputs;
    for (const auto& [output, parts, whole] : partials) {
      program.reduce(*program_.results()[output].reduction, program.load(static_cast<int>(inputs.size()), parts.dtype));
      inputs.push_back(&parts);
      outputs.push_back(&whole);
    }
    run_program(program, inputs, outputs);
  }

  void fill_identities(Arrays outputs) const {
    for (int i = 0; i < outputs.size(); ++i) {
      const std::optional<Opcode> reduction = program_.results()[i].reduction;
      if (!reduction || outputs[i].count() == 0) continue;
      check(reduction == Opcode::add || reduction == Opcode::multiply, "an empty axis has no maximum or minimum");
      fill_array(outputs[i], reduction == Opcode::add ? 0 : 1);
    }
  }

  Program program_;
  Signature signature_;
  std::string source_;  // empty if there is nothing to launch
  int64_t threads_ = 0;
  Words layout_;
  std::vector<Partial> partials_;
};

/// Whether such a program over this shape stays within the GPU's shared memory and its room for parameters.
bool fits(const ProgramSize& size, const Ints& sizes) {
  // The parameter as `print_kernel` lays it out. Kept and reduced axes each count for one at least.
  const int64_t rank = std::ranges::count_if(sizes, [](int64_t length) { return length > 1; }) + 2;
  const int64_t words = 3 * rank + size.arrays * (rank + 3) + 2 * size.instructions;
  return fits_shared_memory(size, 1) &&
         std::cmp_less_equal(sizeof(Schedule) + 8 * words, gpu().limits().parameter_bytes);
}

/// The kernel takes sizes as arguments, so one compilation serves every shape.
void run(const Program& program, Arrays inputs, Arrays outputs) {
  // Setting up a loop, and printing its source, takes longer than its launch.
  static auto* loops = new LruCache<Loop>(max_eager_loops);  // never destroyed, since static tensors may need it
  CacheKey key;
  for (const Array* array : joined(inputs, outputs)) {
    key.add({static_cast<int64_t>(array->dtype), array->device.index(), alignment_of(array->data)});
    key.add(array->sizes);
    key.add(array->strides);
  }
  const auto make = [&] { return std::make_shared<Loop>(program, inputs, outputs, Use::eager); };
  loops->get(program.fingerprint().append(key.bytes()), make)->run(inputs, outputs);
}

/// The kernel has the sizes built in, if they are large enough for that to matter.
Kernel prepare(const Program& program, Arrays inputs, Arrays outputs) {
  return [loop = Loop(program, inputs, outputs, Use::planned)](Arrays in, Arrays out) { loop.run(in, out); };
}

}  // namespace

BlockProgram block_program(const Program& program, Arrays inputs, Arrays outputs) {
  const auto loop = std::make_shared<const Loop>(program, inputs, outputs, Use::one_block);
  return {loop->source(), [loop](Words& words, Arrays in, Arrays out) { loop->add_arguments(words, joined(in, out)); }};
}

BRIM_AT_STARTUP {
  plan_hooks(device()).can_fuse = fits;
  kernels::run_program.set(device(), run);
  kernels::prepare_program.set(device(), prepare);
}

}  // namespace brim::detail::cuda
