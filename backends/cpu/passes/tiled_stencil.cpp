#include "brim/backends/cpu/passes/tiled_stencil.h"

#include <cstring>
#include <map>

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

/// Loads and stores that straddle two cache lines take twice as long, so rows and runs start at a multiple of this.
constexpr int64_t aligned_elements = 16;

int64_t aligned(int64_t count) { return divide_up(count, aligned_elements) * aligned_elements; }

Array along(Array array, int axis, int64_t first, int64_t length, int64_t step = 1) {
  array.data += first * array.strides[axis] * item_size(array.dtype);
  array.sizes[axis] = length;
  array.strides[axis] *= step;
  return array;
}

/// How the grid is cut, and where the fields of a tile lie.
struct StencilTiles {
  explicit StencilTiles(const TiledStencil& stencil)
      : op(stencil), sizes(op.grid.sizes), order(memory_order(op.grid)), counts(sizes.size(), 1) {
    find_reaches();
    find_edges();
    place_buffers();
    lay_out();
    // More than the second-level cache holds, since narrower tiles lose more to their halos than that gains.
    const int64_t budget = 2 * cache_elements() * int64_t{sizeof(float)} / std::max<int64_t>(1, bytes_per_element);
    const int64_t threads = get_num_threads();
    while (volume > budget || (count() % threads != 0 && count() < 4 * threads)) {
      const int axis = best_cut();
      if (axis < 0) break;
      counts[axis] = std::min(sizes[axis], counts[axis] + 1 + counts[axis] / 8);
      lay_out();
    }
  }

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t count() const { return element_count("tiled_stencil", counts); }
  /// Where a stage's run starts, and how far it ends before the end of the buffer.
  int64_t margin(size_t stage) const {
    int64_t skipped = 0;
    for (int axis = 0; axis < rank(); ++axis)
      skipped += (halo[axis] - (counts[axis] > 1 ? reaches[stage][axis] : 0)) * strides[axis];
    return skipped / aligned_elements * aligned_elements;
  }

  const TiledStencil& op;
  Ints sizes, order, counts;
  /// For each stage, how far beyond the tile its results are read.
  std::vector<Ints> reaches;
  Ints max_reach, max_shift;
  /// For each axis: its pads take the other end; and the size that a tile needs to hold the sources of their strips.
  Ints wraps, min_tile;
  /// For each field, its buffer's start in bytes for each element of a buffer.
  Ints places;
  int64_t bytes_per_element = 0;
  // Of a buffer.
  Ints halo, extents, strides;
  int64_t volume = 0;

 private:
  void find_reaches() {
    const Ints none(sizes.size(), 0);
    max_reach = max_shift = none;
    reaches.assign(op.stages.size(), none);
    std::vector<Ints> of_fields(op.fields.size(), none);
    for (size_t i = op.stages.size(); i-- > 0;) {
      for (int axis = 0; axis < rank(); ++axis) {
        int64_t& own = reaches[i][axis];
        for (const int field : op.stages[i].writes) own = std::max(own, of_fields[field][axis]);
        for (const auto& [field, shift] : op.stages[i].reads) {
          of_fields[field][axis] = std::max(of_fields[field][axis], own + std::abs(shift[axis]));
          max_reach[axis] = std::max(max_reach[axis], of_fields[field][axis]);
          max_shift[axis] = std::max(max_shift[axis], std::abs(shift[axis]));
        }
      }
    }
  }

  void find_edges() {
    wraps = Ints(sizes.size(), 0);
    Ints others = wraps;
    min_tile = max_reach;
    for (const TiledStencil::Field& field : op.fields) {
      for (const auto& [axis, run, fill] : field.strips) {
        const bool is_wrap =
            !fill && std::abs(run.to - run.from) == sizes[axis] && (run.from_step == 1 || run.length == 1);
        (is_wrap ? wraps : others)[axis] = 1;
        if (is_wrap || fill) continue;
        const int64_t last = run.from + (run.length - 1) * run.from_step;
        const int64_t depth = run.to < 0 ? 1 + std::max(run.from, last) : sizes[axis] - std::min(run.from, last);
        min_tile[axis] = std::max(min_tile[axis], depth);
      }
    }
    for (int axis = 0; axis < rank(); ++axis) {
      if (wraps[axis] != 0 && others[axis] != 0) min_tile[axis] = sizes[axis];
    }
  }

  void place_buffers() {
    std::vector<size_t> last_reader(op.fields.size());
    for (size_t i = 0; i < op.stages.size(); ++i) {
      for (const int field : op.stages[i].writes) last_reader[field] = i;
      for (const TiledStencil::Read& read : op.stages[i].reads) last_reader[read.field] = i;
    }
    places = Ints(op.fields.size(), -1);
    // By dtype, so that the gaps hold no stray bits, which could be slow subnormal numbers.
    std::multimap<DType, int64_t> free;
    for (size_t i = 0; i < op.stages.size(); ++i) {
      std::vector<int> used = op.stages[i].writes;
      for (const TiledStencil::Read& read : op.stages[i].reads) {
        if (!op.fields[read.field].is_number && std::ranges::count(used, read.field) == 0) used.push_back(read.field);
      }
      for (const int field : used) {
        if (places[field] >= 0) continue;
        const DType dtype = op.fields[field].dtype;
        const auto reused = free.extract(dtype);
        places[field] =
            reused ? reused.mapped() : std::exchange(bytes_per_element, bytes_per_element + item_size(dtype));
      }
      for (const int field : used) {
        if (last_reader[field] == i) free.emplace(op.fields[field].dtype, places[field]);
      }
    }
  }

  void lay_out() {
    halo = extents = strides = sizes;
    volume = 1;
    for (int i = rank(); i-- > 0;) {
      const int64_t axis = order[i];
      halo[axis] = counts[axis] > 1 ? max_reach[axis] : max_shift[axis];
      extents[axis] = divide_up(sizes[axis], counts[axis]) + 2 * halo[axis];
      strides[axis] = volume;
      volume *= extents[axis];
      if (volume >= 4 * aligned_elements) volume = aligned(volume);
    }
    volume = aligned(volume);
  }

  /// The axis whose tiles are longest for their halo. Rows stay long, since they are copied one by one.
  int best_cut() const {
    int best = -1;
    int64_t best_score = 0;
    for (const int64_t axis : order) {
      const int64_t tile = sizes[axis] / counts[axis];
      if (tile / 2 < std::max<int64_t>(1, min_tile[axis])) continue;
      if (max_reach[axis] == 0 && strides[axis] > 1) return static_cast<int>(axis);
      const int64_t score = 1 + 64 * tile / std::max<int64_t>(1, max_reach[axis]) / (strides[axis] == 1 ? 16 : 1);
      if (score <= best_score) continue;
      best = static_cast<int>(axis);
      best_score = score;
    }
    return best;
  }
};

/// One thread's buffers, and the tile that they hold.
class StencilWorker {
 public:
  explicit StencilWorker(const StencilTiles& tiles) : tiles_(tiles), origin_(tiles.sizes), own_(tiles.sizes) {
    thread_local Scratch scratch;
    memory_ = scratch.take<std::byte>(tiles.bytes_per_element * pitch());
    std::memset(memory_, 0, tiles.bytes_per_element * pitch());
  }

  void run(int64_t tile, const std::vector<Kernel>& kernels, Arrays inputs, Arrays outputs) {
    for (int i = tiles_.rank(); i-- > 0; tile /= tiles_.counts[tiles_.order[i]]) {
      const int64_t axis = tiles_.order[i];
      const cpu::Part part(tiles_.sizes[axis], tiles_.counts[axis], tile % tiles_.counts[axis]);
      origin_[axis] = part.first - tiles_.halo[axis];
      own_[axis] = part.size;
    }
    const TiledStencil& op = tiles_.op;
    std::vector<bool> is_loaded(op.fields.size());
    for (size_t i = 0; i < op.stages.size(); ++i) {
      for (const auto& [field, shift] : op.stages[i].reads) {
        const TiledStencil::Field& given = op.fields[field];
        if (given.input < 0 || given.is_number || is_loaded[field]) continue;
        is_loaded[field] = true;
        Array source = inputs[given.input];
        source.strides = broadcast_strides(source, tiles_.sizes);
        source.sizes = tiles_.sizes;
        load(source, buffer(field), 0);
        fill_strips(field);
      }
      with_arguments(i, inputs, kernels[i]);
      for (const int field : op.stages[i].writes) {
        fill_strips(field);
        if (op.fields[field].output >= 0) store(buffer(field), outputs[op.fields[field].output]);
      }
    }
  }

  void with_arguments(size_t stage, Arrays inputs, const auto& use) const {
    const int64_t margin = tiles_.margin(stage);
    const auto run_of = [&](int field, int64_t offset) {
      const DType dtype = tiles_.op.fields[field].dtype;
      return Array{.dtype = dtype,
                   .sizes = {tiles_.volume - 2 * margin},
                   .strides = {1},
                   .data = start(field) + (margin + offset) * item_size(dtype)};
    };
    SmallVector<Array, 12> arrays;
    for (const auto& [field, shift] : tiles_.op.stages[stage].reads) {
      const TiledStencil::Field& given = tiles_.op.fields[field];
      int64_t offset = 0;
      for (int axis = 0; axis < tiles_.rank(); ++axis) offset += shift[axis] * tiles_.strides[axis];
      arrays.push_back(given.is_number ? Array{.dtype = given.dtype, .data = inputs[given.input].data}
                                       : run_of(field, offset));
    }
    const size_t count = arrays.size();
    for (const int field : tiles_.op.stages[stage].writes) arrays.push_back(run_of(field, 0));
    std::array<Arrays::List, 2> lists;
    for (size_t i = 0; i < arrays.size(); ++i) lists[i < count ? 0 : 1].push_back(&arrays[i]);
    use(lists[0], lists[1]);
  }

 private:
  /// An aligned run may read a little before and after its buffer.
  int64_t pitch() const { return divide_up(tiles_.volume + 2 * aligned_elements, 64) * 64; }
  std::byte* start(int field) const {
    return memory_ + tiles_.places[field] * pitch() + aligned_elements * item_size(tiles_.op.fields[field].dtype);
  }
  Array buffer(int field) const {
    return {.dtype = tiles_.op.fields[field].dtype,
            .sizes = tiles_.extents,
            .strides = tiles_.strides,
            .data = start(field)};
  }
  /// The halo of such an axis is the grid's other end, and the stages compute it as they do the rest.
  bool is_periodic(int axis) const { return tiles_.wraps[axis] != 0 && tiles_.counts[axis] > 1; }

  void load(const Array& from, const Array& to, int axis) const {
    if (axis == tiles_.rank()) return copy_array(from, to);
    const int64_t size = tiles_.sizes[axis];
    for (const int64_t period : {-size, int64_t{0}, size}) {
      const int64_t first = std::max(origin_[axis], period);
      const int64_t length = std::min(origin_[axis] + tiles_.extents[axis], period + size) - first;
      if (length <= 0 || (period != 0 && !is_periodic(axis))) continue;
      load(along(from, axis, first - period, length), along(to, axis, first - origin_[axis], length), axis + 1);
    }
  }

  void store(Array from, Array to) const {
    for (int axis = 0; axis < tiles_.rank(); ++axis) {
      from = along(std::move(from), axis, tiles_.halo[axis], own_[axis]);
      to = along(std::move(to), axis, origin_[axis] + tiles_.halo[axis], own_[axis]);
    }
    copy_array(from, to);
  }

  void fill_strips(int field) const {
    for (const auto& [axis, run, fill] : tiles_.op.fields[field].strips) {
      const int64_t skipped = std::max<int64_t>(0, origin_[axis] - run.to);
      const int64_t length = std::min(run.length, origin_[axis] + tiles_.extents[axis] - run.to) - skipped;
      if (length <= 0 || is_periodic(axis)) continue;
      const Array whole = buffer(field);
      const Array to = along(whole, axis, run.to + skipped - origin_[axis], length);
      const int64_t source = run.from + skipped * run.from_step - origin_[axis];
      fill ? fill_array(to, *fill) : copy_array(along(whole, axis, source, length, run.from_step), to);
    }
  }

  const StencilTiles& tiles_;
  std::byte* memory_;
  /// The grid's position of a buffer's start, and the sizes of the tile.
  Ints origin_, own_;
};

}  // namespace

double TiledStencil::cost() const {
  constexpr double copies = 3;  // measured, for a grid that comes from memory and goes back
  const StencilTiles tiles(*this);
  double runs = 0;
  for (size_t i = 0; i < stages.size(); ++i) runs += static_cast<double>(tiles.volume - 2 * tiles.margin(i));
  return (runs * static_cast<double>(tiles.count()) / static_cast<double>(grid.count()) + copies) /
         static_cast<double>(stages.size());
}

Kernel TiledStencil::prepare(Arrays inputs, Arrays /*outputs*/) const {
  const auto tiles = std::make_shared<const StencilTiles>(*this);
  const StencilWorker sample(*tiles);
  std::vector<Kernel> kernels;
  for (size_t i = 0; i < stages.size(); ++i) {
    sample.with_arguments(
        i, inputs, [&](Arrays in, Arrays out) { kernels.push_back(prepare_program(stages[i].program, in, out)); });
  }
  return [tiles, kernels = std::move(kernels)](Arrays in, Arrays out) {
    parallel_for(tiles->count(), elements_per_thread, [&](int64_t begin, int64_t end) {
      StencilWorker worker(*tiles);
      for (int64_t tile = begin; tile < end; ++tile) worker.run(tile, kernels, in, out);
    });
  };
}

}  // namespace brim::detail::cpu
