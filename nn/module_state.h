#pragma once

#include <memory>
#include <set>

#include "brim/framework/setting.h"
#include "brim/graph/hybrid_cache.h"
#include "brim/nn/module.h"

namespace brim::nn {

/// What the copies of a module share.
struct Module::State {
  Named<Parameter> parameters;
  Named<Buffer> buffers;
  std::set<std::string> transient_buffers;
  Named<std::shared_ptr<Module>> children;
  std::set<std::string> names;  // of the members of all three kinds
  Setting<bool> training = true;
  Setting<uint64_t> revision = 0;
  std::shared_ptr<const detail::HybridCache> traces;  // null unless hybridized

  /// Makes the running trace, if any, last only until the next `changed`.
  void observe() const { revision.get(); }
  void changed() const { revision.set(revision.get() + 1); }
  /// Refuses a name that is malformed or taken.
  template <class T>
  const T& add(std::string_view op, Named<T>& members, const std::string& name, T member);
};

}  // namespace brim::nn
