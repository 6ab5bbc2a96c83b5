#include "brim/ops/cuda/kernels.h"

#include <mutex>
#include <unordered_map>

#include "brim/ops/cuda/prelude.h"

namespace brim::detail::cuda {

Function kernel_for(const std::string& source) {
  static std::mutex mutex;
  static std::unordered_map<std::string, Function> loaded;
  const std::lock_guard lock(mutex);
  if (const auto found = loaded.find(source); found != loaded.end()) return found->second;
  return loaded.emplace(source, load(prelude() + source)).first->second;
}

}  // namespace brim::detail::cuda
