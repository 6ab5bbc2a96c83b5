#include "brim/backends/cuda/graph/hazards.h"

#include <algorithm>

namespace brim::detail::cuda {

void Hazards::touch(const std::byte* begin, const std::byte* end, bool writes) {
  if (begin == end) return;
  const auto split = [&](const std::byte* at) {
    return users_.try_emplace(at, std::prev(users_.upper_bound(at))->second).first;
  };
  const auto task = static_cast<int>(ancestors_.size());
  const auto first = split(begin);
  const auto last = split(end);
  for (auto part = first; part != last; ++part) {
    auto& [writer, readers] = part->second;
    met_.push_back(writer);
    writes ? void(met_.insert(met_.end(), readers.begin(), readers.end())) : readers.push_back(task);
  }
  if (!writes) return;
  users_.erase(std::next(first), last);
  first->second = {task, {}};
}

std::vector<int> Hazards::finish_task() {
  const auto task = static_cast<int>(ancestors_.size());
  std::ranges::sort(met_, std::greater());
  met_.erase(std::ranges::unique(met_).begin(), met_.end());
  Ancestors known;
  std::vector<int> after;
  for (const int other : met_) {
    const auto distance = static_cast<size_t>(task - other);
    if (other < 0 || other == task || (distance < known.size() && known[distance])) continue;
    after.push_back(other);
    known |= ancestors_[other] << distance;
  }
  ancestors_.push_back(known.set(0));
  met_.clear();
  return after;
}

}  // namespace brim::detail::cuda
