#pragma once

#include "brim/ops/capabilities.h"
#include "brim/ops/define.h"

namespace brim::detail {

/// A pad, or its gradient, whose unpadded array already lies inside the padded one. It touches only the border.
struct Border {
  static constexpr std::string_view name = "border";
  static constexpr Traits traits{};

  Gather gather;
  /// For each axis, the run that holds the whole of the unpadded side.
  std::vector<Run> interior;
  Array output;

  Attributes attributes() { return {{"adds", &gather.is_adjoint}}; }
  Outputs infer(Arrays /*inputs*/) const { return {output}; }
  Kernel prepare(Arrays inputs, Arrays outputs) const;
};

}  // namespace brim::detail
