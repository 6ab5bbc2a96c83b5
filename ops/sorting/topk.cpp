#include "brim/ops/topk.h"

#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/indexing.h"
#include "brim/ops/kernels.h"

namespace brim {
namespace detail {
namespace {

struct TopKIndices {
  static constexpr std::string_view name = "topk_indices";
  static constexpr Traits traits{.has_gradient = false};

  Dim k = 1;
  int64_t axis = -1;
  bool largest = true;

  Attributes attributes() { return {{"k", &k}, {"axis", &axis}, {"largest", &largest}}; }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check<TypeError>(!is_complex(x.dtype), "topk: the input is {}, and must be real", x.dtype);
    Ints sizes = x.sizes;
    int64_t& size = sizes[normalize_axis("topk", axis, x.rank())];
    check(k.hint() == any_size || (k.hint() >= 0 && (size == any_size || k.hint() <= size)),
          "topk: k is {}, and must lie between 0 and the size of axis {} of shape {}", k.hint(), axis, x.sizes);
    size = k.hint();
    return {dense_like(name, x, int64, sizes)};
  }

  void run(Arrays inputs, Arrays outputs) const {
    if (outputs[0].count() == 0) return;
    kernels::topk_indices[outputs[0].device](inputs[0], outputs[0], normalize_axis(name, axis, inputs[0].rank()),
                                             largest);
  }
};

BRIM_AT_STARTUP { register_ops<TopKIndices>(); }

}  // namespace

Tensor topk_indices(const Tensor& x, const Dim& k, int64_t axis, bool largest) {
  return call(TopKIndices{k, axis, largest}, {x});
}

}  // namespace detail

TopK topk(const Tensor& x, const Dim& k, int64_t axis, bool largest) {
  const Tensor indices = detail::topk_indices(x, k, axis, largest);
  return {take_along_axis(x, indices, axis), indices};
}

}  // namespace brim
