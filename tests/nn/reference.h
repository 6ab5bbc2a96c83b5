#pragma once

#include "testing.h"

namespace brim::testing {

/// PyTorch's tensors under `prefix`, from tests/data/make_nn_reference.py.
inline TensorDict reference(const std::string& prefix) {
  static const TensorDict everything = load_tensors(BRIM_TEST_DATA "/nn_reference.safetensors");
  TensorDict found;
  for (const auto& [key, value] : everything) {
    if (key.starts_with(prefix + "/")) found[key.substr(prefix.size() + 1)] = value;
  }
  return found;
}

/// Runs a test once eagerly and once hybridized.
class BothModes : public ::testing::TestWithParam<bool> {
 protected:
  static bool hybridized() { return GetParam(); }

  template <class Function>
  static auto in_this_mode(const Function& function) {
    using Callable = decltype(std::function(function));
    return hybridized() ? Callable(hybridize(function)) : Callable(function);
  }
};

inline std::string mode_name(const ::testing::TestParamInfo<bool>& mode) { return mode.param ? "hybridized" : "eager"; }

}  // namespace brim::testing
