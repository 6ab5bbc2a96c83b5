#include "brim/ops/external.h"

#include <deque>

#include "brim/ops/staging.h"

namespace brim::detail {

void run_row_major(std::string_view op, Arrays inputs, Arrays outputs, const Kernel& kernel) {
  if (!outputs[0].device.is_cpu()) fail_for_kernel(op, outputs[0].device);
  std::deque<StagedInput> sources;
  std::deque<StagedOutput> results;
  Arrays::List in;
  Arrays::List out;
  for (const Array* x : inputs) in.push_back(&*sources.emplace_back(*x, x->dtype, axis_range(0, x->rank())));
  for (const Array* y : outputs) out.push_back(&*results.emplace_back(*y, y->dtype, axis_range(0, y->rank())));
  kernel(in, out);
  for (const StagedOutput& result : results) result.commit();
}

}  // namespace brim::detail
