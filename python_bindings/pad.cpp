#include "bindings.h"
#include "brim/nn/padding.h"
#include "module.h"

namespace brim::python {

void bind_pad(Scopes& scopes) {
  scopes.functional.def(
      "pad",
      [](const Tensor& x, const Shape& pad, const std::string& mode) {
        return nn::pad(x, pad, {parse_pad_mode(mode)});
      },
      "x"_a, "pad"_a, "mode"_a = "constant", "Pads the last axes.");
  nb::module_ layers = scopes.detail.def_submodule("layers");
  layers.def(
      "ReflectionPad",
      [](int rank, int64_t padding) {
        return with_rank(rank,
                         [&]<int Rank>() -> Native { return nn::FixedModePadNd<Rank, PadMode::reflect>(padding); });
      },
      "rank"_a, "padding"_a);
}

}  // namespace brim::python
