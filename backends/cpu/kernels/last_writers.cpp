#include "brim/backends/cpu/kernels/last_writers.h"

#include <numeric>

#include "brim/framework/util/check.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {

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

}  // namespace brim::detail::cpu
