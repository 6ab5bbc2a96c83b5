#pragma once

#include <memory>
#include <span>
#include <string>

#include "brim/framework/tensor.h"

// Where in the user's program an operator was called, and the search for the first NaN, which reports that.
namespace brim::detail {

class Op;

/// As in "encoder.0, model.py:12". Null if nothing is known.
using Origin = std::shared_ptr<const std::string>;

/// Of the call that this thread is making.
Origin current_origin();

// Each gives its part of that, or nothing.
void set_module_path_hook(std::string (*hook)());
void set_source_line_hook(std::string (*hook)());

/// Calls made meanwhile stand for one that was made earlier, as in a replay or a pass.
class OriginScope {
 public:
  explicit OriginScope(const Origin& origin);
  ~OriginScope();
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

 private:
  const Origin* previous_;
};

/// Throws the present exception again. If it is about a type, a value or an index, it ends with the origin.
[[noreturn]] void rethrow_at(const Origin& origin);

bool detects_anomalies();
/// For this thread. Returns the previous setting.
bool set_detects_anomalies(bool detects);
/// Throws if an output has a NaN, or an infinity that no input brought.
void require_no_anomaly(const Op& op, std::span<const Tensor> inputs, const Tensors& outputs);

}  // namespace brim::detail
