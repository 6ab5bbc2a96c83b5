#include <numeric>

#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

void last_writers(const Array& positions, const Array& output) {
  const StagedOutput staged(output, int64, {0});
  const int64_t size = output.sizes[0];
  auto* writers = staged->as<int64_t>();
  std::iota(writers, writers + size, int64_t{0});
  for (int64_t i = 0; i < positions.sizes[0]; ++i) {
    const int64_t position = positions.as<int64_t>()[i * positions.strides[0]];
    check<IndexError>(position >= 0 && position < size, "last_writers: position {} is out of range for size {}",
                      position, size);
    writers[position] = size + i;
  }
  staged.commit();
}

}  // namespace

BRIM_AT_STARTUP { kernels::last_writers.set(Device(), last_writers); }

}  // namespace brim::detail::cpu
