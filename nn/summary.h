#pragma once

#include "brim/nn/module.h"

namespace brim::detail {

/// One call of a module, for the table that `nn::summary` gives.
struct SummaryRow {
  std::string path;
  std::string type;
  Tensors outputs;
  Tensors parameters;  // with those of its descendants
};

/// Calls `run` eagerly and off the tape. What it assigns to cells is forgotten afterwards.
void run_without_effect(const std::function<void()>& run);

/// The last row is the whole model's.
std::string summary_table(const std::vector<SummaryRow>& rows);

}  // namespace brim::detail
