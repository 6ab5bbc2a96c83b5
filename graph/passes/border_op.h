#pragma once

#include "brim/ops/engine/axis_map.h"
#include "brim/ops/define.h"

namespace brim::detail {

/// A pad, or its gradient, whose unpadded side lies within the padded one already. It touches the border alone.
struct Border {
  static constexpr std::string_view name = "border";
  static constexpr Traits traits{};
  static constexpr bool runs_on_any_device = true;

  Gather gather;
  /// For each axis, the run that holds the whole of the unpadded side.
  std::vector<Run> interior;
  Array output;

  Attributes attributes() { return {{"adds", &gather.is_adjoint}}; }
  Outputs infer(Arrays /*inputs*/) const { return {output}; }
  Kernel prepare(Arrays inputs, Arrays outputs) const;
};

}  // namespace brim::detail
