#pragma once

#include <functional>
#include <memory>

#include "brim/graph/hybrid_cache.h"
#include "brim/graph/tree.h"

namespace brim {

/// A function that runs as a graph. Copies share their traces.
template <class Result, class... Args>
class Hybridized {
 public:
  Hybridized(std::function<Result(Args...)> function, bool exact)
      : function_(std::move(function)), cache_(std::make_shared<detail::HybridCache>(exact)) {}

  Result operator()(const std::decay_t<Args>&... args) const {
    Arguments arguments{args...};
    std::string key;
    const Tensors inputs = detail::tensors_in(arguments, key);
    detail::FlatResult flat =
        cache_->call(inputs, key, [&](const Tensors& given) { return call_flat(arguments, given); });
    if constexpr (!std::is_void_v<Result>) {
      auto result = std::any_cast<Result>(std::move(flat.structure));
      detail::replace_tensors(result, flat.tensors);
      return result;
    }
  }

 private:
  using Arguments = std::tuple<std::decay_t<Args>...>;

  detail::FlatResult call_flat(Arguments arguments, const Tensors& inputs) const {
    detail::replace_tensors(arguments, inputs);
    if constexpr (std::is_void_v<Result>) {
      std::apply(function_, arguments);
      return {};
    } else {
      Result result = std::apply(function_, arguments);
      std::string key;
      Tensors outputs = detail::tensors_in(result, key);
      // The structure is cached, and traced tensors would keep their whole tape alive in it.
      detail::replace_tensors(result, Tensors(outputs.size(), detail::placeholder()));
      return {std::move(outputs), std::move(result)};
    }
  }

  std::function<Result(Args...)> function_;
  std::shared_ptr<const detail::HybridCache> cache_;
};

/// Runs `function`, which may be a whole training step, as an optimised graph. It is called only to be traced.
/// With `exact`, the results have the same bits as eager ones.
template <class Function>
auto hybridize(Function function, bool exact = false) {
  return Hybridized(std::function(std::move(function)), exact);
}

}  // namespace brim
