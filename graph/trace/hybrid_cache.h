#pragma once

#include <any>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "brim/framework/state/assumptions.h"

namespace brim::detail {

/// The tensors of a result, and whatever is needed to put them back into its structure.
struct FlatResult {
  Tensors tensors;
  std::any structure;
};

using FlatFunction = std::function<FlatResult(const Tensors&)>;

/// The traces of one hybridized function or module. Any number of threads may call it at once.
class HybridCache {
 public:
  /// `name` is for messages.
  explicit HybridCache(bool exact, std::string name = "a function");
  ~HybridCache();

  /// Runs `function` as a graph, and calls it only if no trace fits. `key` stands for its non-tensor arguments.
  /// Under another trace it calls `function` directly.
  /// A function in C++ has a `caller`, and its traces watch the Tensor handles that it captures.
  FlatResult call(const Tensors& arguments, const std::string& key, const FlatFunction& function,
                  std::optional<Caller> caller = {}) const;
  int64_t trace_count() const;

  /// Reports a function that is traced again and again. By default it writes to the standard error.
  static void (*warn)(const std::string& message);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Makes this thread's hybridized calls run eagerly, until it is destroyed.
class EagerScope {
 public:
  EagerScope();
  ~EagerScope();
  EagerScope(const EagerScope&) = delete;
  EagerScope& operator=(const EagerScope&) = delete;
};

}  // namespace brim::detail
