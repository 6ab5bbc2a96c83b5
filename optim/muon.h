#pragma once

#include <array>
#include <optional>

#include "brim/optim/optimizer.h"

namespace brim::optim {

struct MuonOptions {
  double lr = 1e-3;
  /// Decoupled, as AdamW's.
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// Of x, x^3 and x^5 in the polynomial that each of the `ns_steps` applies to the singular values.
  std::array<double, 3> ns_coefficients = {3.4445, -4.775, 2.0315};
  double eps = 1e-7;
  int64_t ns_steps = 5;
  /// How the rate follows a matrix's shape: "original" by default, "match_rms_adamw" or "spectral_unclamped".
  std::optional<std::string> adjust_lr_fn = {};

  bool operator==(const MuonOptions&) const = default;
};

/// For matrices: steps by the momentum with all its singular values brought near 1.
class Muon : public OptimizerWith<MuonOptions> {
 public:
  explicit Muon(const Tensors& parameters, const MuonOptions& options = {});

 private:
  void validate(const MuonOptions& options) const final;
  void add_cells(size_t group, const MuonOptions& options) const final;
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const override;
};

}  // namespace brim::optim
