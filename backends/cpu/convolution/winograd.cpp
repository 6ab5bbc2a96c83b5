// 3x3 convolutions as one matrix product for each of Winograd's points, in blocks of tiles that stay in the cache.

#include <bitset>
#include <cmath>

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/convolution/winograd_transforms.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

constexpr int taps = 9;
/// How many input channels of a panel are transformed at a time.
constexpr int64_t weight_piece = 32;

std::vector<int64_t> multiples(int64_t count, int64_t step) {
  std::vector<int64_t> result(count);
  fill_evenly(result.data(), count, 0, step);
  return result;
}

/// True if every element is a whole number of 256ths, or as large as the first, as in a mask, a count or a box filter.
/// Plain sums of such numbers are exact, or the same at every pixel, and programs rely on that. Other data fails at
/// once.
bool has_round_numbers(const Array& array) {
  const float first = std::abs(Elements(array)[0]);
  for (int64_t line = 0; line < samples_of(array) * array.sizes[2]; ++line) {
    for (int64_t column = 0; column < array.sizes[3]; ++column) {
      const Elements pixel =
          Elements(array) + pixel_offset(array, line / array.sizes[2], line % array.sizes[2], column);
      for (int64_t channel = 0; channel < array.sizes[1]; ++channel) {
        const float x = std::abs(pixel[channel * array.strides[1]]);
        if (x != first && x * 256 != std::trunc(x * 256)) return false;
      }
    }
  }
  return true;
}

/// True if a filter leaves out some of its taps, as a causal one does. Their pixels must not touch its rounding.
bool is_masked(const Array& weight, int64_t layers) {
  const int64_t channels = weight.sizes[1] / layers;
  for (int64_t i = 0; i < weight.sizes[0] * layers; ++i) {
    int unused = 0;
    for (int tap = 0; tap < taps; ++tap) {
      const Elements values = Elements(weight) + pixel_offset(weight, i / layers, tap / 3, tap % 3) +
                              i % layers * channels * weight.strides[1];
      int64_t zeros = 0;
      while (zeros < channels && values[zeros * weight.strides[1]] == 0) ++zeros;
      if (zeros == channels) ++unused;
    }
    if (unused > 0 && unused < taps) return true;
  }
  return false;
}

bool wants_direct(const Array& weight, int64_t layers) {
  return has_round_numbers(weight) || is_masked(weight, layers);
}

/// The tiles of an output, counted through the planes first, and last through the batch.
class Tiles {
 public:
  Tiles(const TiledAxes& axes, int side, const Array& image, const Array& output)
      : axes_(axes),
        layers_(axes, image),
        side_(side),
        down_(divide_up(output.sizes[2], side)),
        across_(divide_up(output.sizes[3], side)),
        count_(samples_of(output) * down_ * across_),
        zeros_(std::max(image.sizes[1], output.sizes[1])) {}

  int64_t count() const { return count_; }
  std::byte* zeros() const { return Elements(const_cast<float*>(zeros_.data())).data; }
  /// How many of its first layers are the last ones of the tile before.
  int64_t shared_layers(int64_t tile) const {
    const WindowAxis& window = axes_[2].window;
    if (window.kernel <= window.stride || window.dilation > 1 || tile % layers_.output_planes() == 0) return 0;
    return window.kernel - window.stride;
  }

  Pixels in_image(const Array& image, int64_t tile, int64_t layer, int64_t channel) const {
    Place place = place_of(tile);
    place.sample = layers_.source(place.sample, layer);
    const auto source = [&](int axis, int64_t at) { return axes_[axis].source(at); };
    return side_ == 4 ? find<6>(image, place, channel, zeros(), source)
                      : find<4>(image, place, channel, zeros(), source);
  }
  /// The same, with null for the convolution's own padding.
  Pixels without_padding(const Array& image, int64_t tile, int64_t layer, int64_t channel) const {
    const Place place = place_of(tile);
    if (layers_.source(place.sample, layer) == TiledAxis::padding) return {};
    Pixels pixels = in_image(image, tile, layer, channel);
    const int span = side_ + 2;
    for (int i = 0; i < span; ++i) {
      if (axes_[0].source(place.row + i) == TiledAxis::padding) std::fill_n(&pixels[i * span], span, nullptr);
      if (axes_[1].source(place.column + i) != TiledAxis::padding) continue;
      for (int row = 0; row < span; ++row) pixels[row * span + i] = nullptr;
    }
    return pixels;
  }
  Pixels in_output(const Array& output, int64_t tile, int64_t channel, std::byte* outside) const {
    const auto source = [&](int axis, int64_t at) { return at < output.sizes[2 + axis] ? at : -1; };
    return side_ == 4 ? find<4>(output, place_of(tile), channel, outside, source)
                      : find<2>(output, place_of(tile), channel, outside, source);
  }

 private:
  struct Place {
    int64_t sample, row, column;
  };

  Place place_of(int64_t tile) const {
    const int64_t planes = layers_.output_planes();
    const int64_t flat = planes == 1 ? tile : tile / planes;
    return {flat / across_ / down_ * planes + (tile - flat * planes), flat / across_ % down_ * side_,
            flat % across_ * side_};
  }

  template <int Side, class Source>
  static Pixels find(const Array& array, Place place, int64_t channel, std::byte* outside, const Source& source) {
    const int64_t origin = pixel_offset(array, place.sample, 0, 0) + channel;
    const int64_t item = item_size(array.dtype);
    std::array<int64_t, Side> columns;
    bool is_inside = true;
    for (int i = 0; i < Side; ++i) {
      const int64_t column = source(1, place.column + i);
      is_inside &= column >= 0;
      columns[i] = column * array.strides[3] * item;
    }
    Pixels pixels;
    for (int i = 0; i < Side; ++i) {
      const int64_t row = source(0, place.row + i);
      std::byte** to = &pixels[i * Side];
      if (row < 0 || place.sample < 0) {
        std::fill_n(to, Side, outside);
        continue;
      }
      std::byte* start = array.data + (origin + row * array.strides[2]) * item;
      if (is_inside) {
        for (int j = 0; j < Side; ++j) to[j] = start + columns[j];
      } else {
        for (int j = 0; j < Side; ++j) to[j] = source(1, place.column + j) < 0 ? outside : start + columns[j];
      }
    }
    return pixels;
  }

  const TiledAxes& axes_;
  Layers layers_;
  int side_;
  int64_t down_;
  int64_t across_;
  int64_t count_;
  std::vector<float> zeros_;
};

struct Kernels {
  const WinogradTransforms& transform;
  const PanelKernels& panel = panel_kernels();
  int points = points_for(transform.tile_side);

  /// One line more for each point, so that they do not all fall on the same cache sets.
  Points take_points(Scratch& scratch, int64_t elements) const {
    return {scratch.take<float>(points * (elements + 16)), elements + 16};
  }

  /// Gives each point a panel with a row for each of the channels.
  void transform_weights(const Array& weight, const PanelColumns& columns, int64_t first_channel, int64_t channels,
                         Points to) const {
    thread_local Scratch scratch;
    auto* gathered = scratch.take<float>(channels * taps * columns.size);
    gather_weights(panel, weight, columns, first_channel, channels, gathered, taps * columns.size, columns.size);
    for (int64_t i = 0; i < channels; ++i) {
      transform.weight(to + i * columns.size, gathered + i * taps * columns.size, columns.size);
    }
  }
};

class Convolution {
 public:
  Convolution(const TiledConvolution& op, const Array& image, const Array& output)
      : kernels_{winograd_transforms(op.tile_side, image.dtype)},
        op_(op),
        tiles_(op.axes, op.tile_side, image, output),
        layers_(layers_of(op.axes)),
        depth_(layers_ * image.sizes[1]),
        panels_(divide_up(op.channels, kernels_.panel.width)) {
    // Each block reads all the weights, so it must be large enough for their products to hide that.
    const int64_t fitting = cache_elements() / (kernels_.points * (image.sizes[1] + kernels_.panel.width)) / 6 * 6;
    const int64_t threads = get_num_threads();
    const int64_t least = op.is_packed && op.tile_side == 4 ? 24 : 64;
    blocks_ = divide_up(tiles_.count(), std::max(least, fitting));
    if (blocks_ * panels_ % threads != 0) blocks_ = std::min(tiles_.count(), divide_up(blocks_, threads) * threads);
    sum_offsets_ = multiples(divide_up(tiles_.count(), blocks_), kernels_.panel.width);
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    const bool is_direct =
        op_.is_packed ? inputs[2].as<float>()[inputs[2].count() - 1] != 0 : wants_direct(inputs[1], layers_);
    if (is_direct) return run_direct(inputs, outputs);
    const ChannelsLast input(inputs[0]);
    const int64_t max_tiles = std::ssize(sum_offsets_);
    parallel_for(blocks_ * panels_, max_tiles * depth_ * kernels_.points, [&](int64_t begin, int64_t end) {
      thread_local Scratch image_scratch;
      thread_local Scratch sum_scratch;
      thread_local Scratch offset_scratch;
      const Transformed image{kernels_.take_points(image_scratch, max_tiles * depth_),
                              offset_scratch.take<int64_t>(max_tiles)};
      const Points sums = kernels_.take_points(sum_scratch, max_tiles * kernels_.panel.width);
      for (int64_t task = begin; task < end; ++task) {
        const Part block(tiles_.count(), blocks_, task / panels_);
        const PanelColumns columns(kernels_.panel, op_.channels, task % panels_);
        if (task == begin || columns.first == 0) transform(*input, block, image);
        if (op_.is_packed) {
          const Points panels{inputs[2].as<float>() + columns.first * depth_ * kernels_.points, depth_ * columns.size};
          multiply(image, block.size, 0, depth_, panels, columns.size, sums);
        } else {
          multiply_by_pieces(image, block.size, inputs[1], columns, sums);
        }
        finish(inputs, *input, outputs[0], block, columns, sums);
      }
    });
  }

 private:
  /// A block of tiles. Those of neighbouring planes overlap.
  struct Transformed {
    Points points;
    int64_t* offsets;
  };

  void transform(const Array& image, Part block, Transformed to) const {
    const int64_t channels = image.sizes[1];
    for (int64_t i = 0, end = 0; i < block.size; ++i) {
      const int64_t shared = i == 0 ? 0 : tiles_.shared_layers(block.first + i);
      to.offsets[i] = end - shared * channels;
      for (int64_t layer = shared; layer < layers_; ++layer, end += channels) {
        kernels_.transform.image(to.points + end, tiles_.in_image(image, block.first + i, layer, 0), channels);
      }
    }
  }

  void run_direct(Arrays inputs, Arrays outputs) const {
    Array packed = PackWeight().infer(Arrays::List{&inputs[1]})[0];
    const Storage storage(packed.bytes(), Device());
    packed.data = storage.data();
    direct_packing({})(Arrays::List{&inputs[1]}, Arrays::List{&packed});
    Arrays::List arguments{&inputs[0], &packed};
    arguments.append(inputs.begin() + op_.weights_end(), inputs.end());
    TiledConvolution op = op_;
    op.algorithm = Algorithm::direct;
    tiled_convolution(op, arguments, outputs[0])(arguments, outputs);
  }

  void multiply(Transformed image, int64_t tiles, int64_t first_channel, int64_t channels, Points panels,
                int64_t columns, Points sums) const {
    for (int point = 0; point < kernels_.points; ++point) {
      const Rows out{sums[point], sum_offsets_.data()};
      kernels_.panel.multiply({.left = {image.points[point] + first_channel, image.offsets},
                               .rows = tiles,
                               .segments = one_segment,
                               .depth = channels,
                               .panel = panels[point],
                               .columns = columns,
                               .out = out,
                               .epilogue = {.addend = first_channel == 0 ? Rows() : out},
                               .next = op_.is_packed ? panels[point + 1] : nullptr,
                               .next_size = panels.stride,
                               .is_out_cached = true});
    }
  }

  void multiply_by_pieces(Transformed image, int64_t tiles, const Array& weight, PanelColumns columns,
                          Points sums) const {
    thread_local Scratch scratch;
    const Points panels = kernels_.take_points(scratch, weight_piece * columns.size);
    for (int64_t first = 0; first < depth_; first += weight_piece) {
      const int64_t channels = std::min(weight_piece, depth_ - first);
      kernels_.transform_weights(weight, columns, first, channels, panels);
      multiply(image, tiles, first, channels, panels, columns.size, sums);
    }
  }

  void finish(Arrays inputs, const Array& image, const Array& output, Part block, PanelColumns columns,
              Points sums) const {
    int64_t tile = block.first;
    // What the plain sums read is found when the first of them needs it.
    int64_t found_tile = -1;
    SmallVector<Pixels, 3> pixels;
    std::bitset<64> is_gathered;
    const auto sum_plainly = [&](int64_t column) {
      thread_local Scratch scratch;
      const Array& weight = inputs[1];
      float* filter = scratch.take<float>(columns.size * taps * depth_) + column * taps * depth_;
      const int64_t channels = image.sizes[1];
      for (int64_t row = 0; !is_gathered[column] && row < layers_ * taps; ++row) {
        const Elements from = Elements(weight) + row / taps * channels * weight.strides[1] +
                              pixel_offset(weight, columns.first + column, row % taps / 3, row % 3);
        for (int64_t i = 0; i < channels; ++i) filter[row * channels + i] = from[i * weight.strides[1]];
      }
      is_gathered[column] = true;
      if (std::exchange(found_tile, tile) != tile) pixels.clear();
      TileValues total{};
      for (int64_t layer = 0; layer < layers_; ++layer, filter += taps * channels) {
        if (std::ssize(pixels) == layer) pixels.push_back(tiles_.without_padding(image, tile, layer, 0));
        std::ranges::transform(total, kernels_.transform.plain_output(pixels[layer], filter, channels), total.begin(),
                               std::plus());
      }
      return total;
    };
    const std::function<TileValues(int64_t)> plain = std::cref(sum_plainly);
    const Epilogue epilogue = epilogue_of(op_, inputs) + columns.first;
    Pixels addend;
    for (int64_t i = 0; i < block.size; ++i, ++tile) {
      if (op_.has_addend) addend = tiles_.in_output(inputs[inputs.size() - 1], tile, columns.first, tiles_.zeros());
      kernels_.transform.output(tiles_.in_output(output, tile, columns.first, nullptr), sums + sum_offsets_[i],
                                columns.size, epilogue, op_.has_addend ? &addend : nullptr, plain);
    }
  }

  Kernels kernels_;
  const TiledConvolution& op_;
  Tiles tiles_;
  int64_t layers_;
  int64_t depth_;
  int64_t panels_;
  int64_t blocks_;
  std::vector<int64_t> sum_offsets_;
};

/// A task sums, over its tiles, the products of a group of input channels with a panel of output channels.
class WeightGradient {
 public:
  WeightGradient(const TiledAxes& axes, const Array& image, const Array& output)
      : kernels_{winograd_transforms(4, image.dtype)},
        axes_(axes),
        tiles_(axes, kernels_.transform.tile_side, image, output),
        panels_(divide_up(output.sizes[1], kernels_.panel.width)),
        groups_(layers_of(axes) * divide_up(image.sizes[1], group_channels)),
        splits_(count_splits(panels_ * groups_, tiles_.count(), 4 * block_tiles)) {}

  void operator()(Arrays inputs, Arrays outputs) const {
    if (has_round_numbers(inputs[0]) && has_round_numbers(inputs[1])) {
      return tiled_weight_gradient({Algorithm::direct, axes_}, inputs[0], inputs[1])(inputs, outputs);
    }
    const ChannelsLast image(inputs[0]);
    const ChannelsLast output(inputs[1]);
    const auto add_part = [&](int64_t task, int64_t split, float* result) {
      run_part(*image, *output, task % groups_, {kernels_.panel, inputs[1].sizes[1], task / groups_},
               {tiles_.count(), splits_, split}, result);
    };
    sum_over_splits(outputs[0], panels_ * groups_, splits_, elements_per_thread, std::cref(add_part));
  }

 private:
  static constexpr int64_t group_channels = 64;
  static constexpr int64_t block_tiles = 32;

  void run_part(const Array& image, const Array& output, int64_t group, PanelColumns columns, Part tiles,
                float* result) const {
    thread_local std::array<Scratch, 4> scratch;
    const int64_t layers = layers_of(axes_);
    const int64_t layer = group % layers;
    const int64_t first_channel = group / layers * group_channels;
    const int64_t channels = std::min(group_channels, image.sizes[1] - first_channel);
    const Points left = kernels_.take_points(scratch[0], block_tiles * channels);
    const Points panels = kernels_.take_points(scratch[1], block_tiles * columns.size);
    const Points sums = kernels_.take_points(scratch[2], channels * kernels_.panel.width);
    const int64_t blocks = divide_up(tiles.size, block_tiles);
    for (int64_t index = 0; index < blocks; ++index) {
      const Part block(tiles.size, blocks, index);
      for (int64_t i = 0, tile = tiles.first + block.first; i < block.size; ++i, ++tile) {
        kernels_.transform.image(left + i * channels, tiles_.in_image(image, tile, layer, first_channel), channels);
        kernels_.transform.output_adjoint(panels + i * columns.size,
                                          tiles_.in_output(output, tile, columns.first, tiles_.zeros()), columns.size);
      }
      for (int point = 0; point < kernels_.points; ++point) {
        const Rows out{sums[point], sum_offsets_.data()};
        kernels_.panel.multiply({.left = {left[point], channel_offsets_.data()},
                                 .rows = channels,
                                 .segments = one_segment,
                                 .depth = block.size,
                                 .step = channels,
                                 .panel = panels[point],
                                 .columns = columns.size,
                                 .out = out,
                                 .epilogue = {.addend = index == 0 ? Rows() : out},
                                 .is_out_cached = true});
      }
    }

    auto* gathered = scratch[3].take<float>(channels * taps * columns.size);
    const int64_t lanes = kernels_.panel.lanes;
    const auto taps_of = [&](int64_t i, int64_t column) {
      return Points{gathered + i * taps * columns.size + column, columns.size};
    };
    SmallVector<std::array<int64_t, 2>, 8> doubtful;  // an input channel, and the first of a vector of columns
    for (int64_t i = 0; i < channels; ++i) {
      unsigned vectors = kernels_.transform.weight_adjoint(taps_of(i, 0)[0], sums + sum_offsets_[i], columns.size);
      for (int64_t column = 0; vectors != 0; column += lanes, vectors /= 2) {
        if (vectors % 2 == 0) continue;
        doubtful.push_back({i, column});
        for (int tap = 0; tap < taps; ++tap) std::fill_n(taps_of(i, column)[tap], lanes, 0.0F);
      }
    }
    for (int64_t tile = tiles.first; !doubtful.empty() && tile < tiles.first + tiles.size; ++tile) {
      const Pixels inputs = tiles_.without_padding(image, tile, layer, first_channel);
      const Pixels outputs = tiles_.in_output(output, tile, columns.first, nullptr);
      for (const auto& [i, column] : doubtful) {
        kernels_.transform.add_plain_weight(taps_of(i, column), inputs, i, outputs, column);
      }
    }
    const int64_t filter = layers * image.sizes[1] * taps;
    kernels_.panel.copy({result + columns.first * filter + (layer * image.sizes[1] + first_channel) * taps, filter},
                        {gathered, 1, columns.size}, columns.size, channels * taps);
  }

  Kernels kernels_;
  const TiledAxes& axes_;
  Tiles tiles_;
  int64_t panels_;
  int64_t groups_;
  int64_t splits_;
  std::vector<int64_t> channel_offsets_ = multiples(group_channels, 1);
  std::vector<int64_t> sum_offsets_ = multiples(group_channels, kernels_.panel.width);
};

}  // namespace

Kernel winograd_packing(int tile_side, int64_t layers) {
  return [layers, kernels = Kernels{winograd_transforms(tile_side)}](Arrays inputs, Arrays outputs) {
    const Array& weight = inputs[0];
    const bool is_direct = wants_direct(weight, layers);
    outputs[0].as<float>()[outputs[0].count() - 1] = is_direct ? 1 : 0;
    if (is_direct) return;
    const int64_t depth = weight.sizes[1];
    const int64_t pieces = divide_up(depth, weight_piece);
    const int64_t tasks = divide_up(weight.sizes[0], kernels.panel.width) * pieces;
    parallel_for(tasks, outputs[0].count() / tasks, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const PanelColumns columns(kernels.panel, weight.sizes[0], task / pieces);
        const int64_t first = task % pieces * weight_piece;
        const Points panels{outputs[0].as<float>() + columns.first * depth * kernels.points, depth * columns.size};
        kernels.transform_weights(weight, columns, first, std::min(weight_piece, depth - first),
                                  panels + first * columns.size);
      }
    });
  };
}

Kernel winograd_convolution(const TiledConvolution& op, const Array& image, const Array& output) {
  return Convolution(op, image, output);
}

Kernel winograd_weight_gradient(const TiledAxes& axes, const Array& image, const Array& output) {
  return WeightGradient(axes, image, output);
}

}  // namespace brim::detail::cpu
