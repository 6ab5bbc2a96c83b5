#include "brim/backends/cpu/passes/banded_convolutions.h"

#include <cstring>
#include <map>

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/thread_limit.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

struct RowRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool is_empty() const { return begin >= end; }
  void include(RowRange other) {
    *this = is_empty() ? other : RowRange{std::min(begin, other.begin), std::max(end, other.end)};
  }
};

/// A convolution for some rows, counted from the first that it reads. Bands that read alike share one.
struct BandKernel {
  TiledConvolution op;
  Kernel kernel;
};

/// What one link does for one band.
struct BandStep {
  /// Of its output: the rows that its buffer then holds, and the last of those, which are new.
  RowRange held, computed;
  /// How many rows leave the buffer first.
  int64_t dropped = 0;
  RowRange read;
  std::shared_ptr<BandKernel> kernel;
};

using Band = std::vector<BandStep>;
/// Of one link, by the rows that they read.
using BandKernels = std::map<std::vector<int64_t>, std::shared_ptr<BandKernel>>;

class Bands {
 public:
  Bands(const BandedConvolutions& op, Arrays inputs, Arrays outputs)
      : op_(op), first_link_(inputs.size()), starts_(op.links.size()) {
    const ThreadLimit alone(1);
    std::vector<BandKernels> kernels(op.links.size());
    for (int64_t index = 0; index < op.parts; ++index) {
      const Part part(outputs[0].sizes[2], op.parts, index);
      const int64_t count = divide_up(part.size, op.band_rows);
      std::vector<Band>& bands = parts_.emplace_back();
      for (int64_t i = 0; i < count; ++i) {
        const Part rows(part.size, count, i);
        const Band before = i > 0 ? bands.back() : Band(op.links.size());
        bands.push_back(band_for({part.first + rows.first, part.first + rows.first + rows.size}, before));
        for (size_t link = 0; link < op.links.size(); ++link) {
          BandStep& step = bands.back()[link];
          if (link + 1 < op.links.size())
            starts_[link + 1] = std::max(starts_[link + 1], (step.held.end - step.held.begin) * row_bytes(link));
          if (!step.computed.is_empty()) set_kernel(bands.back(), link, kernels[link], inputs, outputs[0]);
        }
      }
    }
    for (size_t i = 1; i < starts_.size(); ++i) starts_[i] = starts_[i - 1] + divide_up(starts_[i], 64) * 64;
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    parallel_for(outputs[0].sizes[0] * op_.parts, elements_per_thread, [&](int64_t begin, int64_t end) {
      thread_local Scratch scratch;
      auto* memory = scratch.take<std::byte>(starts_.back());
      for (int64_t task = begin; task < end; ++task) {
        for (const Band& band : parts_[task % op_.parts]) {
          for (size_t link = 0; link < band.size(); ++link) {
            const auto& [held, computed, dropped, read, kernel] = band[link];
            std::byte* buffer = memory + starts_[link];
            if (dropped > 0)
              std::memmove(buffer, buffer + dropped * row_bytes(link), (computed.begin - held.begin) * row_bytes(link));
            if (kernel) with_arguments(band, link, inputs, outputs[0], task / op_.parts, memory, kernel->kernel);
          }
        }
      }
    });
  }

 private:
  int64_t row_bytes(size_t link) const {
    const Array& output = op_.links[link].output;
    return output.strides[2] * item_size(output.dtype);
  }

  static std::span<const int64_t> sources_of(const TiledAxis& axis, RowRange rows) {
    const int64_t stride = axis.window.stride;
    return std::span(axis.sources).subspan(rows.begin * stride, (rows.end - 1 - rows.begin) * stride + axis.span());
  }

  /// Goes back from the rows of the last output, to what each link must compute for them.
  Band band_for(RowRange rows, const Band& before) const {
    Band band(op_.links.size());
    band.back().held = rows;
    for (size_t link = band.size(); link-- > 0;) {
      const auto& [convolution, inputs, output] = op_.links[link];
      auto& [held, computed, dropped, read, kernel] = band[link];
      const RowRange old = link + 1 < band.size() ? before[link].held : RowRange();
      if (held.is_empty()) held = old;
      computed = held;
      if (held.begin >= old.begin && held.begin < old.end) {
        held.end = std::max(held.end, old.end);
        computed = {old.end, held.end};
        dropped = held.begin - old.begin;
      }
      if (computed.is_empty()) continue;
      for (const int64_t source : sources_of(convolution.axes[0], computed)) {
        if (source >= 0) read.include({source, source + 1});
      }
      if (read.is_empty()) read = {0, 1};
      if (inputs[0] >= first_link_) band[inputs[0] - first_link_].held.include(read);
      if (convolution.has_addend && inputs.back() >= first_link_)
        band[inputs.back() - first_link_].held.include(computed);
    }
    return band;
  }

  void set_kernel(Band& band, size_t link, BandKernels& known, Arrays inputs, const Array& output) const {
    BandStep& step = band[link];
    const TiledConvolution& whole = op_.links[link].convolution;
    std::vector<int64_t> sources;
    for (const int64_t source : sources_of(whole.axes[0], step.computed))
      sources.push_back(source < 0 ? source : source - step.read.begin);
    std::shared_ptr<BandKernel>& kernel = known[sources];
    const bool is_new = !kernel;
    if (is_new) kernel = std::make_shared<BandKernel>(BandKernel{whole});
    step.kernel = kernel;
    if (!is_new) return;
    kernel->op.axes[0].sources = std::move(sources);
    with_arguments(band, link, inputs, output, 0, nullptr,
                   [&](Arrays in, Arrays out) { kernel->kernel = kernel->op.prepare(in, out); });
  }

  /// Without `memory`, they have only their layouts.
  template <class Use>
  void with_arguments(const Band& band, size_t link, Arrays inputs, const Array& output, int64_t sample,
                      std::byte* memory, const Use& use) const {
    const auto rows_of = [&](int value, RowRange rows) {
      const int maker = value - first_link_;
      const bool is_buffer = maker >= 0 && maker + 1 < std::ssize(band);
      Array array = is_buffer ? op_.links[maker].output : maker < 0 ? inputs[value] : output;
      const int64_t offset = is_buffer ? (rows.begin - band[maker].held.begin) * array.strides[2]
                                       : rows.begin * array.strides[2] + sample * array.strides[0];
      if (memory != nullptr)
        array.data = (is_buffer ? memory + starts_[maker] : array.data) + offset * item_size(array.dtype);
      array.sizes[0] = 1;
      array.sizes[2] = rows.end - rows.begin;
      return array;
    };
    const BandedConvolutions::Link& own = op_.links[link];
    const Array image = rows_of(own.inputs[0], band[link].read);
    const Array result = rows_of(first_link_ + static_cast<int>(link), band[link].computed);
    const Array addend = own.convolution.has_addend ? rows_of(own.inputs.back(), band[link].computed) : Array();
    Arrays::List arguments{&image};
    for (size_t i = 1; i < own.inputs.size(); ++i)
      arguments.push_back(own.convolution.has_addend && i + 1 == own.inputs.size() ? &addend : &inputs[own.inputs[i]]);
    use(arguments, Arrays::List{&result});
  }

  const BandedConvolutions& op_;
  int first_link_;
  /// Of each link's buffer, in bytes. The last link has none, so its start is the size of all.
  std::vector<int64_t> starts_;
  std::vector<std::vector<Band>> parts_;
};

}  // namespace

Kernel BandedConvolutions::prepare(Arrays inputs, Arrays outputs) const { return Bands(*this, inputs, outputs); }

}  // namespace brim::detail::cpu
