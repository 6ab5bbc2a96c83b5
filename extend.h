#pragma once

#include "brim/brim.h"
#include "brim/ops/external.h"

// Operators of your own: see docs/custom-operators.md.
namespace brim::extend {

using detail::Array;
using detail::Arrays;
using detail::Attributes;
using detail::Backward;
using detail::Choice;
using detail::Keeps;
using detail::Opcode;
using detail::Outputs;
using detail::Program;
using detail::Term;
using detail::Traits;

using detail::normalize_axis;
using detail::parallel_for;
using detail::sizes_agree;

/// The operator with its default attributes. A mistake in its definition does not compile, or throws.
template <class Definition>
const std::shared_ptr<const detail::Op>& prototype_of() {
  static const auto prototype = detail::checked_prototype<Definition, detail::ExternalOp<Definition>>();
  return prototype;
}

/// All outputs of one call.
template <class Definition>
Tensors call_all(Definition definition, const Tensors& inputs) {
  prototype_of<Definition>();
  return detail::invoke(detail::ExternalOp<Definition>(std::move(definition)), inputs);
}

/// The first output of one call: `call(Shift{.by = 2}, {x})`.
template <class Definition>
Tensor call(Definition definition, const Tensors& inputs) {
  return extend::call_all(std::move(definition), inputs)[0];
}

/// Makes operators known to `invoke` and to files, in a program that has their source. Call it once.
template <class... Definitions>
void register_ops() {
  (detail::register_op(prototype_of<Definitions>()), ...);
}

}  // namespace brim::extend

/// Makes a shared library a plug-in with these operators, for `load_plugin`. Write it once, outside any namespace.
#define BRIM_PLUGIN(...)                                                        \
  extern "C" [[gnu::visibility("default")]] const void* brim_plugin_library() { \
    return brim::detail::library_identity();                                    \
  }                                                                             \
  extern "C" [[gnu::visibility("default")]] void brim_plugin_ops(               \
      std::vector<std::shared_ptr<const brim::detail::Op>>& ops) {              \
    [&]<class... Definitions>(std::tuple<Definitions...>*) {                    \
      ops = {brim::extend::prototype_of<Definitions>()...};                     \
    }(static_cast<std::tuple<__VA_ARGS__>*>(nullptr));                          \
  }
