#include "brim/backends/cpu/pad/tile.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cpu {
namespace {

constexpr int64_t largest_tile_bytes = 4096;  // so that its table stays in the first-level cache
constexpr int64_t short_row_bytes = 128;      // such rows go into a tile with the loop around them
constexpr int64_t group_bytes = 256;
/// In the forward pass, anything shorter is faster as moves.
constexpr int64_t long_span = 192;
constexpr size_t cached_tiles = 64;
/// Compiling a tile costs about as much as writing this many rows without one, plus one row for each lane.
constexpr int64_t min_rows = 128;

/// The offsets in the source that go to each lane of a tile, in the order in which they add up.
class LaneSources {
 public:
  LaneSources(const PadNest& nest, const PadTile& tile) : starts_(tile.bytes / tile.kernel.lane_bytes + 1) {
    std::vector<Move> moves;
    const int64_t lane_bytes = tile.kernel.lane_bytes;
    for (int64_t byte = 0; byte < nest.block_bytes; byte += lane_bytes) moves.push_back({byte / lane_bytes, byte});
    for (int level = nest.depth() - 1; level >= tile.level; --level) {
      const PadLoop& loop = nest.loops[level];
      moves = repeated(moves, nest.map_at(level), loop.to_stride / lane_bytes, loop.from_stride);
    }
    moves = repeated(moves, identity_map(tile.group), nest.bytes_at(tile.level) / lane_bytes, tile.group_stride);

    for (const Move& move : moves) ++starts_[move.lane];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    offsets_.resize(moves.size());
    for (auto move = moves.rbegin(); move != moves.rend(); ++move) offsets_[--starts_[move->lane]] = move->from;
  }

  int64_t lanes() const { return std::ssize(starts_) - 1; }
  std::span<const int64_t> all() const { return offsets_; }
  std::span<const int64_t> of(int64_t lane) const {
    return all().subspan(starts_[lane], starts_[lane + 1] - starts_[lane]);
  }
  bool has_bare_lane() const { return std::adjacent_find(starts_.begin(), starts_.end()) != starts_.end(); }

  /// How many lanes from `first` on have one source each, `lane_bytes` apart.
  int64_t adjacent_from(int64_t first, int64_t lane_bytes) const {
    int64_t count = 0;
    while (first + count < lanes() && of(first + count).size() == 1 &&
           of(first + count)[0] == of(first)[0] + count * lane_bytes) {
      ++count;
    }
    return count;
  }

 private:
  struct Move {
    int64_t lane;
    int64_t from;
  };

  static std::vector<Move> repeated(const std::vector<Move>& inner, const AxisMap& map, int64_t lanes, int64_t stride) {
    std::vector<Move> moves;
    for (const Run& run : map) {
      for (int64_t i = 0; i < run.length; ++i) {
        const Move start{(run.to + i * run.to_step) * lanes, (run.from + i * run.from_step) * stride};
        for (const Move& move : inner) moves.push_back({start.lane + move.lane, start.from + move.from});
      }
    }
    return moves;
  }

  std::vector<int64_t> starts_;
  std::vector<int64_t> offsets_;
};

/// Adds the vector at lane `first`. Each load starts at the lowest offset that some lane needs next, but never past
/// `last_load`, and serves every lane whose next source it holds.
void add_store(PadTile& tile, const LaneSources& sources, int64_t first, int64_t last_load) {
  const int lanes = tile.kernel.lanes;
  const int lane_bytes = tile.kernel.lane_bytes;
  std::array<std::span<const int64_t>, 16> left;
  for (int lane = 0; lane < lanes; ++lane) left[lane] = sources.of(first + lane);
  PadTile::Store store{first * lane_bytes, 0};
  for (; !std::ranges::all_of(left, std::ranges::empty); ++store.loads) {
    PadTile::Load load{last_load};
    for (const auto& offsets : left) load.from = offsets.empty() ? load.from : std::min(load.from, offsets[0]);
    for (int lane = 0; lane < lanes; ++lane) {
      const bool is_held = !left[lane].empty() && left[lane][0] < load.from + lanes * lane_bytes;
      load.lanes[lane] = static_cast<int8_t>(is_held ? (left[lane][0] - load.from) / lane_bytes : -1);
      if (is_held) left[lane] = left[lane].subspan(1);
    }
    tile.loads.push_back(load);
  }
  tile.stores.push_back(store);
}

/// Writes a tile's moves and spans, for the forward pass.
class MoveWriter {
 public:
  MoveWriter(PadTile& tile, const LaneSources& sources, int64_t last_load)
      : tile_(tile), sources_(sources), last_load_(last_load), width_(tile.kernel.lanes) {}

  /// No rubbish may land outside the tile. So without masks the moves come from both ends, and meet in one that is
  /// right in all its lanes. False if there is none.
  bool write() {
    if (tile_.kernel.has_masks) {
      int64_t moves = 0;
      for (int64_t lane = 0; lane < sources_.lanes(); ++moves) lane += reach_of(lane, 1).count;
      tile_.has_two_loads = !sources_.has_bare_lane() && 4 * moves > 5 * divide_up(sources_.lanes(), width_);
      write_up_to(sources_.lanes());
      return true;
    }
    int64_t middle = sources_.lanes() - width_;
    while (middle >= 0 && reach_of(middle, 1).count < width_) --middle;
    if (middle < 0) return false;
    write_up_to(middle);
    for (int64_t end = sources_.lanes(); end > middle + width_;) end -= add_move(end - 1, -1);
    add_move(middle, 1);
    return true;
  }

 private:
  /// How many lanes a move serves, and where its loads start.
  struct Reach {
    int64_t count = 0;
    int64_t from;
    int64_t second;
  };

  /// The offsets that one load holds.
  struct Range {
    int64_t lowest = INT32_MAX;
    int64_t highest = INT32_MIN;

    bool take(int64_t offset, int64_t width) {
      if (std::max(highest, offset) - std::min(lowest, offset) >= width) return false;
      *this = {std::min(lowest, offset), std::max(highest, offset)};
      return true;
    }
  };

  /// From lane `first` on, or with a `step` of -1 from it back.
  Reach reach_of(int64_t first, int step) const {
    const int64_t limit = step > 0 ? std::min(width_, sources_.lanes() - first) : width_;
    Range one;
    Range two;
    int64_t count = 0;
    for (; count < limit; ++count) {
      const std::span<const int64_t> offsets = sources_.of(first + count * step);
      if (offsets.empty() || one.take(offsets[0], width_)) continue;
      if (!tile_.has_two_loads || !two.take(offsets[0], width_)) break;
    }
    return {count, std::min(one.lowest, last_load_),
            std::min(two.highest < two.lowest ? one.lowest : two.lowest, last_load_)};
  }

  int64_t add_move(int64_t first, int step) {
    const auto [count, from, second] = reach_of(first, step);
    const int64_t to = step > 0 ? first : first + 1 - width_;
    PadTile::Lanes lanes{};
    for (int64_t i = 0, lane = first; i < count; ++i, lane += step) {
      const int64_t offset = sources_.of(lane).empty() ? second + lane - to : sources_.of(lane)[0];
      const bool is_first = !sources_.of(lane).empty() && offset >= from && offset < from + width_;
      lanes[lane - to] = static_cast<int8_t>(is_first ? offset - from : offset - second - 64);
    }
    const auto [known, is_new] = known_.try_emplace(lanes, tile_.shuffles.size());
    if (is_new) tile_.shuffles.push_back(lanes);
    tile_.moves.push_back({static_cast<int32_t>(to), static_cast<int32_t>(from), static_cast<int32_t>(second),
                           known->second, static_cast<int32_t>(count)});
    return count;
  }

  void write_up_to(int64_t end) {
    for (int64_t lane = 0; lane < end;) {
      const int64_t adjacent = tile_.kernel.has_masks ? 0 : sources_.adjacent_from(lane, 1);
      if (adjacent >= long_span) tile_.spans.push_back({lane, sources_.of(lane)[0], adjacent});
      lane += adjacent >= long_span ? adjacent : add_move(lane, 1);
    }
  }

  PadTile& tile_;
  const LaneSources& sources_;
  int64_t last_load_;
  int64_t width_;
  std::map<std::array<int8_t, 64>, int32_t> known_;
};

/// Chooses the loops of a tile. False if none would pay.
bool choose_extent(PadTile& tile, const PadNest& nest) {
  int& level = tile.level = nest.depth() - 1;
  int64_t padded_bytes = nest.loops[level].padded_size * nest.block_bytes;
  const bool is_forward = nest.direction == PadDirection::forward;
  const int64_t limit =
      is_forward ? std::clamp(nest.bytes_at(0) / 64, largest_tile_bytes, 4 * largest_tile_bytes) : largest_tile_bytes;
  while (level > 1 && (is_forward || padded_bytes < short_row_bytes) && nest.loops[level - 1].is_padded &&
         padded_bytes * nest.loops[level - 1].padded_size <= limit) {
    padded_bytes *= nest.loops[--level].padded_size;
  }
  if (level == 0 || padded_bytes > limit) return false;
  // A tile's last vector is partly wasted. Only the outermost loop is long enough for groups that leave much over.
  const bool is_large_group = tile.kernel.lanes * tile.kernel.lane_bytes == 64 && level == 1;
  if (is_large_group || nest.bytes_at(level) < PadTile::shortest_span) {
    tile.group = std::min(divide_up(is_large_group ? 4 * group_bytes : group_bytes, nest.bytes_at(level)),
                          nest.loops[level - 1].source.size);
    tile.group_stride = nest.loops[level - 1].from_stride;
  }
  tile.bytes = tile.group * nest.bytes_at(level);
  const int64_t rows = nest.block_count / nest.loops.back().size;
  return (tile.kernel.has_masks || tile.bytes >= tile.kernel.lanes * tile.kernel.lane_bytes) &&
         rows >= min_rows + tile.group * padded_bytes / (is_forward ? 4 : tile.kernel.lane_bytes);
}

std::shared_ptr<const PadTile> with_tables(PadTile tile, const PadNest& nest) {
  const ShuffleKernel kernel = tile.kernel;
  const LaneSources sources(nest, tile);
  // The gradient of a cropped element must be 0.0, and a tile would leave the -0.0 that its sums start from.
  if (sources.all().empty() || (nest.direction == PadDirection::backward && sources.has_bare_lane())) return {};
  // No load may reach outside the source, so that must span at least one vector.
  const auto [lowest, highest] = std::ranges::minmax(sources.all());
  const int64_t last_load = highest - (kernel.lanes - 1) * kernel.lane_bytes;
  if (last_load < lowest) return {};
  if (nest.direction == PadDirection::forward) {
    const bool fits = std::in_range<int32_t>(lowest) && std::in_range<int32_t>(highest);
    return fits && MoveWriter(tile, sources, last_load).write() ? std::make_shared<PadTile>(std::move(tile)) : nullptr;
  }

  for (int64_t lane = 0; lane < sources.lanes();) {
    const int64_t adjacent = sources.adjacent_from(lane, kernel.lane_bytes);
    if (adjacent * kernel.lane_bytes >= PadTile::shortest_span) {
      tile.spans.push_back({lane * kernel.lane_bytes, sources.of(lane)[0], adjacent * kernel.lane_bytes});
      lane += adjacent;
    } else {
      add_store(tile, sources, std::min(lane, sources.lanes() - kernel.lanes), last_load);
      lane += kernel.lanes;
    }
  }
  return std::make_shared<PadTile>(std::move(tile));
}

}  // namespace

std::shared_ptr<const PadTile> PadTile::compile(const PadNest& nest, const ShuffleKernel& kernel,
                                                const FillPattern& fill) {
  PadTile tile{kernel, fill};
  if (kernel.run == nullptr || !choose_extent(tile, nest)) return {};
  const auto [low, high] = std::bit_cast<std::array<int64_t, 2>>(fill);
  CacheKey key;
  key.add(
      {reinterpret_cast<intptr_t>(kernel.run), low, high, nest.block_bytes, tile.level, tile.group, tile.group_stride});
  for (const PadLoop& loop : std::span(nest.loops).subspan(tile.level)) {
    const auto& [mode, first, size, before] = loop.source;
    key.add({static_cast<int64_t>(mode), first, size, before, loop.padded_size, loop.size, loop.from_stride});
  }
  static auto& cache = *new LruCache<PadTile>(cached_tiles);  // never destroyed, since other threads may outlive main
  return cache.get(key.bytes(), [&] { return with_tables(std::move(tile), nest); });
}

int64_t PadTile::write(std::byte* to, PadSources sources, int64_t count) const {
  if (group == 1) {
    kernel.run(*this, to, sources, count);
    return count;
  }
  if (std::ranges::any_of(sources, [&](const PadSource& source) { return source.stride != group_stride; })) return 0;
  kernel.run(*this, to, sources, count / group);
  return count - count % group;
}

}  // namespace brim::detail::cpu
