#include "brim/framework/runtime/long_work.h"
#include "brim/framework/runtime/thread_limit.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"
#include "brim/graph/control/body.h"
#include "brim/graph/control/samples.h"

namespace brim::detail {
namespace {

std::byte* start_of_row(const Array& array, int64_t index) {
  return array.data == nullptr ? nullptr : array.data + index * array.strides[0] * item_size(array.dtype);
}

Array row_of(Array array, int64_t index) {
  array.data = start_of_row(array, index);
  array.sizes.erase_at(0);
  array.strides.erase_at(0);
  return array;
}

/// Another core may have written a short row, and a step reads too little of it for the processor to foresee the next.
void prefetch_row(const Array& array, int64_t index) {
  const int64_t bytes = array.strides[0] * item_size(array.dtype);
  if (index < 0 || index >= array.sizes[0] || bytes > 4096 || array.data == nullptr || !array.device.is_cpu()) return;
  for (int64_t done = 0; done < bytes; done += 64) __builtin_prefetch(start_of_row(array, index) + done);
}

Layouts body_inputs(const Scan& scan, Layouts layouts) {
  for (int64_t i = scan.carries; i < scan.carries + scan.sequences; ++i) layouts[i] = row_of(layouts[i], 0);
  return layouts;
}

void run_steps(const Scan& scan, const BodyPlan& plan, const Layouts& inputs, const Layouts& outputs) {
  BodyPlan::Loop loop(plan, body_inputs(scan, inputs));
  const int64_t first_row = scan.carries;
  const int64_t length = inputs[first_row].sizes[0];
  if (length > 0) loop.repeat_in_one_frame();
  Layouts rows;
  for (size_t i = first_row; i < outputs.size(); ++i) rows.push_back(row_of(outputs[i], 0));
  for (int64_t done = 0; done < length; ++done) {
    const int64_t index = scan.reverse ? length - 1 - done : done;
    for (size_t i = 0; i < rows.size(); ++i) rows[i].data = start_of_row(outputs[first_row + i], index);
    for (int64_t i = first_row; i < first_row + scan.sequences; ++i) {
      loop.move_input(i, start_of_row(inputs[i], index));
      prefetch_row(inputs[i], scan.reverse ? index - 1 : index + 1);
    }
    loop.step_into(rows);
  }
  for (int64_t i = 0; i < first_row; ++i) store_result(Scan::name, loop.carry(i), outputs[i]);
}

/// One of `parts` shares of the batch, of the carries and of the `sequences` after them that have its axis.
Layouts share_of(const Scan& scan, Layouts arrays, int64_t sequences, int64_t parts, int64_t index) {
  const int64_t batch = arrays[0].sizes[0];
  for (int64_t i = 0; i < scan.carries + sequences; ++i) {
    Array& array = arrays[i];
    const int axis = i < scan.carries ? 0 : 1;
    if (array.rank() <= axis || array.sizes[axis] != batch) continue;
    array.sizes[axis] /= parts;
    if (index > 0) array.data += index * array.sizes[axis] * array.strides[axis] * item_size(array.dtype);
  }
  return arrays;
}

/// A step's kernels are short, so threads that share each of them mostly wait for one another. Where it can, each
/// thread takes some samples through the whole loop instead. Returns how many threads do.
int64_t count_shares(const Scan& scan, const Layouts& inputs) {
  // With fewer samples or larger weights, it pays more that each thread reads only its own part of the weights.
  constexpr int64_t min_samples = 8;
  constexpr int64_t max_captured_bytes = 16 << 20;
  constexpr int64_t min_steps = 8;
  const int64_t threads = get_num_threads();
  if (scan.exact || threads == 1 || scan.carries == 0 || inputs[0].rank() == 0) return 1;
  const int64_t batch = inputs[0].sizes[0];
  int64_t captured = 0;
  for (size_t i = scan.carries + scan.sequences; i < inputs.size(); ++i) captured += inputs[i].bytes();
  if (batch % threads != 0 || batch / threads < min_samples || inputs[scan.carries].sizes[0] < min_steps ||
      captured > max_captured_bytes || !std::ranges::all_of(inputs, &Device::is_cpu, &Array::device)) {
    return 1;
  }
  const Layouts part = share_of(scan, inputs, scan.sequences, threads, 0);
  return keeps_samples_apart(*scan.body, body_inputs(scan, inputs), body_inputs(scan, part), scan.sizes) ? threads : 1;
}

}  // namespace

int64_t length_of(std::span<const Array> sequences) {
  int64_t length = any_size;
  for (const Array& x : sequences) {
    check(x.rank() > 0, "scan: a tensor of xs has no axis to loop over");
    check(sizes_agree(x.sizes[0], length), "scan: the tensors of xs have {} and {} rows", length, x.sizes[0]);
    if (length == any_size) length = x.sizes[0];
  }
  return length;
}

Outputs Scan::infer(Arrays inputs) const {
  check(carries >= 0 && sequences >= 1 && sequences <= inputs.size() - carries,
        "scan: {} inputs cannot hold {} carries and {} sequences, of which it needs one", inputs.size(), carries,
        sequences);
  const Layouts layouts = layouts_from(inputs);
  const int64_t length = length_of(std::span(layouts).subspan(carries, sequences));
  Outputs outputs;
  for (Array& result : infer_body(name, body, body_inputs(*this, layouts), sizes, carries)) {
    if (const auto i = static_cast<int>(outputs.size()); i < carries) {
      outputs.push_back(dense_like(name, inputs[i], result.dtype, inputs[i].sizes));
    } else {
      result.sizes.insert_at(0, length);
      outputs.push_back(dense_array(name, result.dtype, result.device, result.sizes));
    }
  }
  check(!outputs.empty(), "scan: its body has no output");
  require_fixed_sizes(name, inputs, sizes, outputs);
  return outputs;
}

Kernel Scan::prepare(Arrays layouts, Arrays /*outputs*/) const {
  const int64_t parts = count_shares(*this, layouts_from(layouts));
  const auto own = [=, this](Arrays arrays, int64_t rows, int64_t index) {
    return parts == 1 ? layouts_from(arrays) : share_of(*this, layouts_from(arrays), rows, parts, index);
  };
  const ThreadLimit limit(parts > 1 ? 1 : get_num_threads());
  const auto plan = std::make_shared<BodyPlan>(name, *body, body_inputs(*this, own(layouts, sequences, 0)), *this,
                                               carries, carries + sequences);
  Kernel kernel = [=, this](Arrays inputs, Arrays outputs) {
    parallel_for(parts, elements_per_thread, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        run_steps(*this, *plan, own(inputs, sequences, i), own(outputs, outputs.size() - carries, i));
    });
  };
  return plan->needs_no_host() ? Kernel(FixedLoop{std::move(kernel)}) : kernel;
}

}  // namespace brim::detail
