#include "brim/backends/cuda/engine/axis_table.h"

#include <numeric>
#include <span>

#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cuda {
namespace {

constexpr size_t max_tables = 256;

/// The longest plain copy, less whatever another run adds to.
AxisTable::Plain plain_part(const AxisMap& map) {
  const Run* longest = nullptr;
  for (const Run& run : map) {
    const bool copies = run.weight == 1 && run.to_step == 1 && run.from_step == 1;
    if (copies && (longest == nullptr || run.length > longest->length)) longest = &run;
  }
  if (longest == nullptr) return {};
  int64_t begin = longest->to;
  int64_t end = begin + longest->length;
  for (const Run& run : map) {
    const int64_t last = run.to + (run.length - 1) * run.to_step;
    const int64_t low = std::min(run.to, last);
    const int64_t high = std::max(run.to, last) + 1;
    if (&run == longest || high <= begin || low >= end) continue;
    if (low - begin > end - high) {
      end = low;
    } else {
      begin = high;
    }
    if (begin >= end) return {};
  }
  return {begin, end - begin, longest->from - longest->to};
}

/// Calls `visit(entry, term)` for each term outside the plain part, in the order of the map.
template <class Visit>
void for_each_term(const AxisMap& map, const AxisTable::Plain& plain, const Visit& visit) {
  const auto entry_of = [&](int64_t to) { return to < plain.begin ? to : to - plain.length; };
  for (const Run& run : map) {
    if (run.to_step == 0) {
      visit(entry_of(run.to), {run.from, run.from_step, run.length, run.weight});
      continue;
    }
    for (int64_t i = 0; i < run.length; ++i) {
      const int64_t to = run.to + i * run.to_step;
      if (to == plain.begin && plain.length > 0) {
        i += plain.length - 1;
      } else {
        visit(entry_of(to), {run.from + i * run.from_step, 0, 1, run.weight});
      }
    }
  }
}

std::shared_ptr<const AxisTable> make_table(AxisMap map, int64_t size) {
  std::erase_if(map, [](const Run& run) { return run.length <= 0; });
  using Term = AxisTable::Term;
  const AxisTable::Plain plain = plain_part(map);
  std::vector<int64_t> starts(size - plain.length + 1);
  for_each_term(map, plain, [&](int64_t entry, const Term& /*term*/) { ++starts[entry + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Term> terms(starts.back());
  std::vector<int64_t> next = starts;
  for_each_term(map, plain, [&](int64_t entry, const Term& term) { terms[next[entry]++] = term; });

  const auto start_bytes = std::as_bytes(std::span(starts));
  const auto term_bytes = std::as_bytes(std::span(terms));
  std::vector<std::byte> bytes(start_bytes.begin(), start_bytes.end());
  bytes.insert(bytes.end(), term_bytes.begin(), term_bytes.end());
  const std::shared_ptr<Storage> storage = upload(bytes);
  const std::byte* data = storage->data();
  return std::make_shared<AxisTable>(AxisTable{plain, reinterpret_cast<const int64_t*>(data),
                                               reinterpret_cast<const Term*>(data + start_bytes.size()), storage});
}

}  // namespace

std::shared_ptr<const AxisTable> table_of(const AxisMap& map, int64_t size) {
  static auto* cache = new LruCache<AxisTable>(max_tables);  // never destroyed: the driver may be gone by then
  std::string key = std::to_string(size) + ":";
  key.append(reinterpret_cast<const char*>(map.data()), map.size() * sizeof(Run));
  std::shared_ptr<const AxisTable> table = cache->get(key, [&] { return make_table(map, size); });
  keep_in_recording(table);
  return table;
}

}  // namespace brim::detail::cuda
