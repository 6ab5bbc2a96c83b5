#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "brim/framework/error.h"
#include "brim/framework/tracing.h"
#include "brim/graph/trace/hybrid_cache.h"
#include "brim/graph/tree.h"

namespace brim {

/// A function that runs as a graph. Copies share their traces.
template <class Result, class... Args>
class Hybridized {
 public:
  Hybridized(std::function<Result(Args...)> function, bool exact)
      : function_(std::make_shared<const std::function<Result(Args...)>>(std::move(function))),
        cache_(std::make_shared<detail::HybridCache>(exact)) {}

  Result operator()(const std::decay_t<Args>&... args) const {
    Arguments arguments{args...};
    std::string key;
    const Tensors inputs = detail::tensors_in(arguments, key);
    detail::FlatResult flat = cache_->call(
        inputs, key, [&](const Tensors& given) { return call_flat(untraced_copy(arguments), given); },
        detail::Caller());
    if constexpr (!std::is_void_v<Result>) {
      auto result = std::any_cast<Result>(std::move(flat.structure));
      detail::replace_tensors(result, flat.tensors);
      return result;
    }
  }

 private:
  using Arguments = std::tuple<std::decay_t<Args>...>;

  /// A trace would take the handles that it copies for ones that the function has captured.
  template <class T>
  static T untraced_copy(const T& value) {
    const detail::TracerScope untraced(nullptr);
    return value;
  }

  detail::FlatResult call_flat(Arguments arguments, const Tensors& inputs) const {
    std::string key;
    detail::replace_tensors(arguments, inputs);
    detail::tensors_in(arguments, key);
    detail::FlatResult flat;
    if constexpr (std::is_void_v<Result>) {
      std::apply(*function_, arguments);
    } else {
      Result result = std::apply(*function_, arguments);
      std::string unused;
      flat.tensors = detail::tensors_in(result, unused);
      // The structure is cached, and traced tensors would keep their whole tape alive in it.
      detail::replace_tensors(result, Tensors(flat.tensors.size(), detail::placeholder()));
      flat.structure = untraced_copy(result);
    }
    std::string key_after;
    const Tensors after = detail::tensors_in(arguments, key_after);
    if (key_after != key || !std::ranges::equal(after, inputs, &Tensor::is_same)) {
      throw ValueError(
          "hybridize: the function changes an argument that it takes by reference, which its caller would not see; "
          "return the new value, or pass a Buffer");
    }
    return flat;
  }

  std::shared_ptr<const std::function<Result(Args...)>> function_;
  std::shared_ptr<const detail::HybridCache> cache_;
};

/// Runs `function`, which may be a whole training step, as an optimised graph. It is called only to be traced.
/// With `exact`, the results have the same bits as eager ones.
template <class Function>
auto hybridize(Function function, bool exact = false) {
  if constexpr (requires { std::function(std::move(function)); }) {
    return Hybridized(std::function(std::move(function)), exact);
  } else {
    static_assert(sizeof(Function) == 0,
                  "hybridize: name the types of the function's parameters, as in [](const Tensor& x), and not auto; "
                  "for a module, call net.hybridize()");
    return function;  // so that the calls of the result add no errors of their own
  }
}

}  // namespace brim
