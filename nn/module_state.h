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
  Setting<bool> training = true;
  Setting<uint64_t> revision = 0;
  std::shared_ptr<const detail::HybridCache> traces;  // null unless hybridized

  /// Makes the running trace, if any, last only until the next `changed`.
  void observe() const { revision.get(); }
  void changed() const { revision.set(revision.get() + 1); }
  void require_new_name(std::string_view op, const std::string& name) const;
};

}  // namespace brim::nn
