#include "brim/ops/debug.h"

#include <iostream>

#include "brim/framework/origin.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"

namespace brim {
namespace {

using namespace detail;

/// It hands on a token that lives in a cell. So each print depends on the one before, and no pass drops or moves it.
struct DebugPrint {
  static constexpr std::string_view name = "debug_print";
  static constexpr Traits traits{.min_inputs = 2, .has_gradient = false};
  std::string label;

  Attributes attributes() { return {{"label", &label}}; }
  static Outputs infer(Arrays inputs) {
    check<TypeError>(inputs[0].dtype == bool_ && inputs[0].rank() == 0, "{}: the token must be bool (), not {}", name,
                     inputs[0]);
    return {inputs[0]};
  }
  void run(Arrays inputs, Arrays outputs) const {
    std::cout << text("{}: {}\n", label, share(inputs[1], nullptr)) << std::flush;
    copy_array(inputs[0], outputs[0]);
  }
};

BRIM_AT_STARTUP { register_ops<DebugPrint>(); }

}  // namespace

AnomalyScope::AnomalyScope() : previous_(set_detects_anomalies(true)) {}

AnomalyScope::~AnomalyScope() { set_detects_anomalies(previous_); }

void debug_print(const std::string& label, const Tensor& x) {
  static const Buffer token = [] {
    const TracerScope untraced(nullptr);
    return Buffer(zeros({}, bool_));
  }();
  const TracerScope scope(x);
  const CellLock lock({token.impl().cell.get()});
  token.assign(call(DebugPrint{label}, {token, x}));
}

}  // namespace brim
