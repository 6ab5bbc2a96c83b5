#include "brim/backends/cpu/engine/tile_kernels.h"
#include "brim/framework/util/dispatch.h"

namespace brim::detail::cpu {
namespace {

template <class From, class To>
void cast_tile(void* out, const void* in, const void* /*b*/, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = convert<To>(static_cast<const From*>(in)[i]);
}

}  // namespace

TileKernel cast_kernel(DType from, DType to) {
  return with_element_type(from, [&]<class From>() {
    return with_element_type(to, []<class To>() -> TileKernel { return cast_tile<From, To>; });
  });
}

}  // namespace brim::detail::cpu
