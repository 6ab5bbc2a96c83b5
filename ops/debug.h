#pragma once

#include <string>

#include "brim/framework/tensor.h"

namespace brim {

/// Prints the label and the tensor's value to standard output. In a graph it does so at each call, and in a loop at
/// each step, in the order of the program.
void debug_print(const std::string& label, const Tensor& x);

/// Until it is destroyed, the first NaN or new infinity on this thread throws, and names its operator and module.
/// Graphs then run operator by operator.
class [[nodiscard]] AnomalyScope {
 public:
  AnomalyScope();
  ~AnomalyScope();
  AnomalyScope(const AnomalyScope&) = delete;
  AnomalyScope& operator=(const AnomalyScope&) = delete;

 private:
  bool previous_;
};

/// `const auto scope = detect_anomaly();`
inline AnomalyScope detect_anomaly() { return {}; }

}  // namespace brim
