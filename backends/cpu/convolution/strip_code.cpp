#include "brim/backends/cpu/convolution/strip_code.h"

#include <cstddef>
#include <ranges>

#include "brim/backends/cpu/matmul/panel.h"
#include "brim/backends/cpu/util/code_generator.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cpu {
namespace {

/// The sums come first among the vector registers, and the weights and a pixel last. Pointers and offsets in the
/// other registers count bytes.
class StripWriter : public Xbyak::CodeGenerator {
 public:
  explicit StripWriter(const StripLayout& strip) : CodeGenerator(4096, Xbyak::AutoGrow) {
    setDefaultJmpNEAR(true);
    const std::array saved{count_, strips_, panels_, ahead_, vectors_};
    for (const Xbyak::Reg64& each : saved) push(each);
    mov(strips_, field(offsetof(StripCall, strips)));
    imul(origin_, field(offsetof(StripCall, origin)), item);
    mov(output_, field(offsetof(StripCall, output)));
    mov(addend_, field(offsetof(StripCall, addend)));
    if (const int64_t rest = strip.channels % lanes_; rest > 0) {
      mov(eax, (1U << rest) - 1);
      kmovw(k1, eax);
    }
    Xbyak::Label next;
    L(next);
    write_strip(strip);
    imul(rax, field(offsetof(StripCall, origin_step)), item);
    add(origin_, rax);
    add(output_, bytes(strip.pixels * strip.output_stride));
    add(addend_, bytes(strip.pixels * strip.addend_stride));
    dec(strips_);
    jg(next);
    for (const Xbyak::Reg64& each : saved | std::views::reverse) pop(each);
    vzeroupper();
    ret();
    readyRE();
  }

 private:
  static constexpr int item = sizeof(float);
  static constexpr int cache_line = 64 / item;

  /// The channels that are summed together, of a panel whose rows are `pitch` apart.
  struct Block {
    int64_t channels;
    int64_t pitch;
  };

  static int bytes(int64_t elements) { return static_cast<int>(elements * item); }
  Xbyak::Address field(size_t offset) const { return ptr[rdi + offset]; }
  Xbyak::Xmm vector(int64_t index) const {
    return {lanes_ == 16 ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, static_cast<int>(index)};
  }
  Xbyak::Xmm spare(int64_t index) const { return vector(2 * lanes_ - 1 - index); }
  int64_t vectors_of(Block block) const { return divide_up(block.channels, lanes_); }
  Xbyak::Xmm sum(Block block, int64_t pixel, int64_t i) const { return vector(pixel * vectors_of(block) + i); }
  bool is_partial(Block block, int64_t i) const { return (i + 1) * lanes_ > block.channels; }
  Xbyak::Xmm masked(const Xbyak::Xmm& x, Block block, int64_t i) const {
    return is_partial(block, i) ? x | k1 | T_z : x;
  }

  void repeat(const Xbyak::Reg64& counter, int64_t times, const std::function<void()>& body) {
    if (times < 2) return times == 1 ? body() : void();
    Xbyak::Label again;
    mov(counter, times);
    L(again);
    body();
    dec(counter);
    jnz(again);
  }

  void write_strip(const StripLayout& strip) {
    const int64_t width = panel_kernels().width;
    mov(ahead_, field(offsetof(StripCall, ahead)));
    add(ahead_, origin_);
    xor_(column_, column_);
    mov(panel_, field(offsetof(StripCall, weight)));
    const auto write_panel = [&](int64_t channels) {
      const int64_t pitch = panel_kernels().pitch(channels);
      const int64_t size = strip.is_depthwise ? lanes_ : channels;
      const auto write_next = [&](int64_t count) {
        write_block(strip, {count, pitch});
        add(column_, bytes(count));
        add(panel_, bytes(count));
      };
      repeat(vectors_, channels / size, [&] { write_next(size); });
      if (channels % size > 0) write_next(channels % size);
    };
    repeat(panels_, strip.channels / width, [&] {
      write_panel(width);
      add(panel_, bytes(width * (strip.weight_rows - 1)));
    });
    if (strip.channels % width > 0) write_panel(strip.channels % width);
  }

  void write_block(const StripLayout& strip, Block block) {
    for (int64_t pixel = strip.pixels; strip.fetches_output && pixel < 2 * strip.pixels; ++pixel) {
      for (int64_t i = 0; i < block.channels; i += cache_line)
        prefetcht1(ptr[output_ + column_ + bytes(pixel * strip.output_stride + i)]);
    }
    mov(rax, field(offsetof(StripCall, bias)));
    for (int64_t i = 0; i < vectors_of(block); ++i) {
      const Xbyak::Xmm first = sum(block, 0, i);
      strip.has_bias ? vmovups(masked(first, block, i), ptr[rax + column_ + bytes(i * lanes_)])
                     : vxorps(first, first, first);
      for (int64_t pixel = 1; pixel < strip.pixels; ++pixel) vmovaps(sum(block, pixel, i), first);
    }
    Xbyak::Label next;
    Xbyak::Label test;
    mov(row_, field(offsetof(StripCall, rows)));
    jmp(test);
    L(next);
    mov(pixels_, ptr[row_]);
    add(pixels_, origin_);
    imul(weights_, ptr[row_ + offsetof(StripCall::Row, weight_row)], bytes(block.pitch));
    add(weights_, panel_);
    strip.is_depthwise ? write_depthwise_row(strip, block) : write_dense_row(strip, block);
    add(row_, sizeof(StripCall::Row));
    L(test);
    cmp(row_, field(offsetof(StripCall, rows_end)));
    jb(next);
    write_epilogue(strip, block);
  }

  /// In code that runs so many times for each row of a window. Many fetches at once would hold up the products.
  void write_fetch(const StripLayout& strip, int64_t times) {
    const int64_t share = divide_up(strip.fetched_size, times * strip.weight_rows / (strip.taps * strip.depth));
    for (const int64_t start : strip.fetched) {
      for (int64_t i = 0; i < share; i += cache_line) prefetcht1(ptr[ahead_ + bytes(start + i)]);
    }
    if (!strip.fetched.empty()) add(ahead_, bytes(share));
  }

  /// Loads a pixel once for all the taps whose weights are in the registers.
  void write_depthwise_row(const StripLayout& strip, Block block) {
    add(pixels_, column_);
    write_fetch(strip, divide_up(strip.channels, lanes_));
    const int64_t room = 2 * lanes_ - 1 - strip.pixels;
    for (int64_t first = 0; first < strip.taps; first += room) {
      const int64_t end = std::min(strip.taps, first + room);
      for (int64_t tap = first; tap < end; ++tap)
        vmovups(spare(1 + tap - first), ptr[weights_ + bytes(tap * block.pitch)]);
      for (int64_t position = 0; position < std::ssize(strip.offsets); ++position) {
        bool is_loaded = false;
        for (int64_t tap = first; tap < end && strip.offsets[position] != StripLayout::no_pixel; ++tap) {
          const int64_t start = position - tap * strip.dilation;
          if (start < 0 || start % strip.stride != 0 || start / strip.stride >= strip.pixels) continue;
          if (!std::exchange(is_loaded, true))
            vmovups(masked(spare(0), block, 0), ptr[pixels_ + bytes(strip.offsets[position])]);
          vfmadd231ps(sum(block, start / strip.stride, 0), spare(0), spare(1 + tap - first));
        }
      }
    }
  }

  void write_dense_row(const StripLayout& strip, Block block) {
    constexpr int64_t unrolled = 4;
    const int64_t turns = strip.depth > unrolled ? strip.depth / unrolled : 0;
    const int64_t panels = divide_up(strip.channels, panel_kernels().width);
    if (turns == 0) write_fetch(strip, panels);
    for (int64_t tap = 0; tap < strip.taps; ++tap) {
      const auto write_channels = [&](int64_t count) {
        for (int64_t channel = 0; channel < count; ++channel) write_products(strip, block, tap, channel);
        add(weights_, bytes(count * block.pitch));
      };
      repeat(count_, turns, [&] {
        if (tap == 0) write_fetch(strip, panels * turns);
        write_channels(unrolled);
        add(pixels_, bytes(unrolled * strip.channel_stride));
      });
      if (strip.depth > turns * unrolled) write_channels(strip.depth - turns * unrolled);
      if (turns > 0 && tap + 1 < strip.taps) sub(pixels_, bytes(turns * unrolled * strip.channel_stride));
    }
  }

  void write_products(const StripLayout& strip, Block block, int64_t tap, int64_t channel) {
    const int64_t vectors = vectors_of(block);
    for (int64_t i = 0; i < vectors; ++i)
      vmovups(spare(1 + i), ptr[weights_ + bytes(channel * block.pitch + i * lanes_)]);
    for (int64_t pixel = 0; pixel < strip.pixels; ++pixel) {
      const int64_t offset = strip.offsets[pixel * strip.stride + tap * strip.dilation];
      if (offset == StripLayout::no_pixel) continue;
      const Xbyak::RegExp factor = pixels_ + bytes(offset + channel * strip.channel_stride);
      if (vectors == 1 && lanes_ == 16) {
        vfmadd231ps(sum(block, pixel, 0), spare(1), ptr_b[factor]);
        continue;
      }
      vbroadcastss(spare(0), ptr[factor]);
      for (int64_t i = 0; i < vectors; ++i) vfmadd231ps(sum(block, pixel, i), spare(0), spare(1 + i));
    }
  }

  void write_epilogue(const StripLayout& strip, Block block) {
    const auto for_each_sum = [&](const std::function<void(const Xbyak::Xmm&, int64_t, int64_t)>& write) {
      for (int64_t pixel = 0; pixel < strip.pixels; ++pixel) {
        for (int64_t i = 0; i < vectors_of(block); ++i) write(sum(block, pixel, i), pixel, i);
      }
    };
    if (!strip.steps.empty()) mov(rax, field(offsetof(StripCall, operands)));
    for (int64_t step = 0; step < std::ssize(strip.steps); ++step) {
      for_each_sum([&](const Xbyak::Xmm& x, int64_t pixel, int64_t i) {
        if (pixel == 0)
          vmovups(masked(spare(i), block, i), ptr[rax + column_ + bytes(step * strip.operand_pitch + i * lanes_)]);
        const Opcode opcode = strip.steps[step];
        opcode == Opcode::add        ? vaddps(x, x, spare(i))
        : opcode == Opcode::multiply ? vmulps(x, x, spare(i))
                                     : vdivps(x, x, spare(i));
      });
    }
    if (strip.has_addend) {
      lea(rax, ptr[addend_ + column_]);
      for_each_sum([&](const Xbyak::Xmm& x, int64_t pixel, int64_t i) {
        vaddps(masked(x, block, i), x, ptr[rax + bytes(pixel * strip.addend_stride + i * lanes_)]);
      });
    }
    if (strip.has_relu) vxorps(spare(0), spare(0), spare(0));
    lea(rax, ptr[output_ + column_]);
    for_each_sum([&](const Xbyak::Xmm& x, int64_t pixel, int64_t i) {
      if (strip.has_relu) {
        // The maximum keeps a NaN and -0.0, which the sum turns into 0.0.
        vmaxps(x, spare(0), x);
        vaddps(x, x, spare(0));
      }
      const Xbyak::Address to = ptr[rax + bytes(pixel * strip.output_stride + i * lanes_)];
      vmovups(is_partial(block, i) ? to | k1 : to, x);
    });
  }

  int64_t lanes_ = panel_kernels().lanes;
  // The call is in rdi, and rax is free outside a row.
  Xbyak::Reg64 pixels_ = rax, weights_ = rdx, row_ = rsi, column_ = rcx, origin_ = r8, output_ = r9, addend_ = r10,
               panel_ = r11;
  Xbyak::Reg64 count_ = rbx, strips_ = r12, panels_ = r13, ahead_ = r14, vectors_ = r15;
};

/// True if the code can address all that it reads and writes with 32 bits.
bool is_within_reach(const StripLayout& strip) {
  int64_t reach = std::max({std::abs(strip.output_stride), std::abs(strip.addend_stride), strip.operand_pitch}) *
                  (2 * strip.pixels + std::ssize(strip.steps));
  for (const int64_t start : strip.fetched) reach = std::max(reach, std::abs(start));
  for (const int64_t offset : strip.offsets) {
    if (offset != StripLayout::no_pixel) reach = std::max(reach, std::abs(offset));
  }
  return reach + strip.depth * std::abs(strip.channel_stride) + strip.weight_rows * panel_kernels().width < 1 << 28;
}

}  // namespace

int64_t StripCode::max_pixels(bool is_depthwise, int64_t channels) {
  const PanelKernels& kernels = panel_kernels();
  // AVX2's masked stores are slow.
  if (!kernels.is_fast || (kernels.lanes < 16 && channels % kernels.lanes != 0)) return 0;
  const int64_t vectors = is_depthwise ? 1 : divide_up(std::min(channels, kernels.width), kernels.lanes);
  return std::min(kernels.lanes, (2 * kernels.lanes - 1 - vectors) / vectors);
}

std::shared_ptr<const StripCode> StripCode::compile(const StripLayout& layout) {
  if (!is_within_reach(layout)) return nullptr;
  CacheKey key;
  key.add({panel_kernels().lanes, layout.is_depthwise, layout.depth, layout.channel_stride, layout.channels,
           layout.weight_rows, layout.pixels, layout.taps, layout.stride, layout.dilation, layout.output_stride,
           layout.has_bias, layout.operand_pitch, layout.has_addend, layout.addend_stride, layout.has_relu,
           layout.fetched_size, layout.fetches_output});
  key.add(layout.fetched);
  key.add(layout.offsets);
  for (const Opcode step : layout.steps) key.add(static_cast<int64_t>(step));
  // Never destroyed, since other threads may be running its code at exit.
  static auto& cache = *new LruCache<StripCode>(256);
  return cache.get(key.bytes(), [&] {
    return if_code_is_allowed([&] {
      const auto code = std::make_shared<StripWriter>(layout);
      return std::make_shared<const StripCode>(code, code->getCode<Entry>());
    });
  });
}

}  // namespace brim::detail::cpu
