#include "brim/backends/cpu/convolution/strip_code.h"

#include <cstddef>
#include <functional>
#include <ranges>

#include "brim/backends/cpu/matmul/panel.h"
#include "brim/backends/cpu/util/code_generator.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cpu {
namespace {

/// The sums come first among the vector registers, and the spare ones for weights and a pixel last.
class StripWriter : public Xbyak::CodeGenerator {
 public:
  explicit StripWriter(StripLayout strip) : CodeGenerator(4096, Xbyak::AutoGrow), strip_(std::move(strip)) {
    setDefaultJmpNEAR(true);
    const std::array saved{count_, strips_, panels_, ahead_, vectors_};
    for (const Xbyak::Reg64& each : saved) push(each);
    mov(strips_, field(offsetof(StripCall, strips)));
    imul(origin_, field(offsetof(StripCall, origin)), item_);
    mov(output_, field(offsetof(StripCall, output)));
    mov(addend_, field(offsetof(StripCall, addend)));
    if (const int64_t rest = strip_.channels % lanes_; rest > 0) {
      mov(eax, (1U << rest) - 1);
      kmovw(k1, eax);
    }
    Xbyak::Label next;
    L(next);
    write_strip();
    imul(rax, field(offsetof(StripCall, origin_step)), item_);
    add(origin_, rax);
    add(output_, items(strip_.pixels * strip_.output_stride));
    add(addend_, items(strip_.pixels * strip_.addend_stride));
    dec(strips_);
    jg(next);
    for (const Xbyak::Reg64& each : saved | std::views::reverse) pop(each);
    vzeroupper();
    ret();
    readyRE();
    strip_.steps = {};  // the code outlives them
  }

 private:
  using Register = Xbyak::Xmm;

  /// The channels that are summed together, of a panel whose rows are `pitch` apart.
  struct Block {
    int64_t channels;
    int64_t pitch;
  };

  // The bytes of so many floats, and of so many elements of the image.
  static int floats(int64_t count) { return static_cast<int>(count * sizeof(float)); }
  int items(int64_t count) const { return static_cast<int>(count * item_); }

  Xbyak::Address field(size_t offset) const { return ptr[rdi + offset]; }
  Register vector(int64_t index) const {
    return {lanes_ == 16 ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, static_cast<int>(index)};
  }
  Register spare(int64_t index) const { return vector(2 * lanes_ - 1 - index); }
  int64_t block_vectors() const { return divide_up(block_.channels, lanes_); }
  Register sum(int64_t pixel, int64_t i) const { return vector(pixel * block_vectors() + i); }
  bool is_partial(int64_t i) const { return (i + 1) * lanes_ > block_.channels; }
  Register masked(const Register& x, int64_t i) const { return is_partial(i) ? x | k1 | T_z : x; }

  void repeat(const Xbyak::Reg64& counter, int64_t times, const std::function<void()>& body) {
    if (times < 2) return times == 1 ? body() : void();
    Xbyak::Label again;
    mov(counter, times);
    L(again);
    body();
    dec(counter);
    jnz(again);
  }

  void for_each_sum(const std::function<void(const Register&, int64_t pixel, int64_t i)>& write) {
    for (int64_t pixel = 0; pixel < strip_.pixels; ++pixel) {
      for (int64_t i = 0; i < block_vectors(); ++i) write(sum(pixel, i), pixel, i);
    }
  }

  void write_strip() {
    const int64_t width = panel_kernels().width;
    mov(ahead_, field(offsetof(StripCall, ahead)));
    add(ahead_, origin_);
    xor_(channel_, channel_);
    mov(panel_, field(offsetof(StripCall, weight)));
    const auto write_panel = [&](int64_t channels) {
      const int64_t pitch = panel_kernels().pitch(channels);
      const int64_t size = strip_.is_depthwise ? lanes_ : channels;
      repeat(vectors_, channels / size, [&] { write_block({size, pitch}); });
      if (channels % size > 0) write_block({channels % size, pitch});
    };
    repeat(panels_, strip_.channels / width, [&] {
      write_panel(width);
      add(panel_, floats(width * (strip_.weight_rows - 1)));
    });
    if (strip_.channels % width > 0) write_panel(strip_.channels % width);
  }

  void write_block(Block block) {
    block_ = block;
    for (int64_t pixel = strip_.pixels; strip_.fetches_output && pixel < 2 * strip_.pixels; ++pixel) {
      for (int64_t i = 0; i < block.channels; i += cache_line_)
        prefetcht1(ptr[output_ + channel_ * item_ + items(pixel * strip_.output_stride + i)]);
    }
    mov(rax, field(offsetof(StripCall, bias)));
    for_each_sum([&](const Register& x, int64_t pixel, int64_t i) {
      if (pixel > 0) return vmovaps(x, sum(0, i));
      strip_.has_bias ? vmovups(masked(x, i), ptr[rax + channel_ * 4 + floats(i * lanes_)]) : vxorps(x, x, x);
    });
    Xbyak::Label next;
    Xbyak::Label test;
    mov(row_, field(offsetof(StripCall, rows)));
    jmp(test);
    L(next);
    mov(pixels_, ptr[row_]);
    add(pixels_, origin_);
    imul(weights_, ptr[row_ + offsetof(StripCall::Row, weight_row)], floats(block.pitch));
    add(weights_, panel_);
    strip_.is_depthwise ? write_depthwise_row() : write_dense_row();
    add(row_, sizeof(StripCall::Row));
    L(test);
    cmp(row_, field(offsetof(StripCall, rows_end)));
    jb(next);
    write_epilogue();
    write_stores();
    add(channel_, static_cast<int>(block.channels));
    add(panel_, floats(block.channels));
  }

  /// In code that runs so many times for each row of a window. Many fetches at once would hold up the products.
  void write_fetch(int64_t times) {
    const int64_t share = divide_up(strip_.fetched_size, times * strip_.weight_rows / (strip_.taps * strip_.depth));
    for (const int64_t start : strip_.fetched) {
      for (int64_t i = 0; i < share; i += cache_line_) prefetcht1(ptr[ahead_ + items(start + i)]);
    }
    if (!strip_.fetched.empty()) add(ahead_, items(share));
  }

  /// Vector `i` of the block's channels, as floats.
  void write_load(const Register& to, const Xbyak::Address& from, int64_t i) {
    if (!strip_.is_half) return vmovups(masked(to, i), from);
    vpmovzxwd(masked(to, i), from);
    vpslld(to, to, 16);
  }

  /// Loads a pixel once for all the taps whose weights are in the registers.
  void write_depthwise_row() {
    lea(pixels_, ptr[pixels_ + channel_ * item_]);
    write_fetch(divide_up(strip_.channels, lanes_));
    const int64_t room = 2 * lanes_ - 1 - strip_.pixels;
    for (int64_t first = 0; first < strip_.taps; first += room) {
      const int64_t end = std::min(strip_.taps, first + room);
      for (int64_t tap = first; tap < end; ++tap)
        vmovups(spare(1 + tap - first), ptr[weights_ + floats(tap * block_.pitch)]);
      for (int64_t position = 0; position < std::ssize(strip_.offsets); ++position) {
        bool is_loaded = false;
        for (int64_t tap = first; tap < end && strip_.offsets[position] != StripLayout::no_pixel; ++tap) {
          const int64_t start = position - tap * strip_.dilation;
          if (start < 0 || start % strip_.stride != 0 || start / strip_.stride >= strip_.pixels) continue;
          if (!std::exchange(is_loaded, true)) write_load(spare(0), ptr[pixels_ + items(strip_.offsets[position])], 0);
          vfmadd231ps(sum(start / strip_.stride, 0), spare(0), spare(1 + tap - first));
        }
      }
    }
  }

  void write_dense_row() {
    constexpr int64_t unrolled = 4;
    const int64_t turns = strip_.depth > unrolled ? strip_.depth / unrolled : 0;
    const int64_t panels = divide_up(strip_.channels, panel_kernels().width);
    if (turns == 0) write_fetch(panels);
    for (int64_t tap = 0; tap < strip_.taps; ++tap) {
      const auto write_inputs = [&](int64_t count) {
        for (int64_t input = 0; input < count; ++input) write_products(tap, input);
        add(weights_, floats(count * block_.pitch));
      };
      repeat(count_, turns, [&] {
        if (tap == 0) write_fetch(panels * turns);
        write_inputs(unrolled);
        add(pixels_, items(unrolled * strip_.input_stride));
      });
      if (strip_.depth > turns * unrolled) write_inputs(strip_.depth - turns * unrolled);
      if (turns > 0 && tap + 1 < strip_.taps) sub(pixels_, items(turns * unrolled * strip_.input_stride));
    }
  }

  void write_products(int64_t tap, int64_t input) {
    const auto add_product = [&](int64_t pixel, int64_t i, const Xbyak::Operand& factor) {
      strip_.is_paired ? vdpbf16ps(sum(pixel, i), spare(1 + i), factor)
                       : vfmadd231ps(sum(pixel, i), spare(1 + i), factor);
    };
    const bool widens = strip_.is_half && !strip_.is_paired;
    for (int64_t i = 0; i < block_vectors(); ++i)
      vmovups(spare(1 + i), ptr[weights_ + floats(input * block_.pitch + i * lanes_)]);
    for (int64_t pixel = 0; pixel < strip_.pixels; ++pixel) {
      const int64_t offset = strip_.offsets[pixel * strip_.stride + tap * strip_.dilation];
      if (offset == StripLayout::no_pixel) continue;
      const Xbyak::RegExp factor = pixels_ + items(offset + input * strip_.input_stride);
      if (block_vectors() == 1 && lanes_ == 16 && !widens) {
        add_product(pixel, 0, ptr_b[factor]);
        continue;
      }
      widens ? vpbroadcastw(spare(0), ptr[factor]) : vbroadcastss(spare(0), ptr[factor]);
      if (widens) vpslld(spare(0), spare(0), 16);
      for (int64_t i = 0; i < block_vectors(); ++i) add_product(pixel, i, spare(0));
    }
  }

  /// Leaves the nearest bfloat16 of each sum in the lower half of its lanes, as `rounded_words` does in the upper.
  void write_narrowing() {
    mov(weights_.cvt32(), 0x7FFF);
    vmovd(Register(spare(1).getIdx()), weights_.cvt32());
    vpbroadcastd(spare(1), Register(spare(1).getIdx()));
    for_each_sum([&](const Register& x, int64_t, int64_t) {
      vpslld(spare(0), x, 15);
      vpsrld(spare(0), spare(0), 31);
      vpaddd(x, x, spare(1));
      vpaddd(x, x, spare(0));
      vpsrld(x, x, 16);
    });
  }

  /// A layer that multiplies pairs rounds as `NativeRounding` does.
  void write_rounding() {
    if (!strip_.is_paired) write_narrowing();
    for_each_sum([&](const Register& x, int64_t, int64_t) {
      if (strip_.is_paired) {
        vcvtneps2bf16(Xbyak::Ymm(x.getIdx()), x);
        vpmovzxwd(x, Xbyak::Ymm(x.getIdx()));
      }
      vpslld(x, x, 16);
    });
  }

  void write_step(int64_t step) {
    const Opcode opcode = strip_.steps[step];
    if (opcode == Opcode::cast) return write_rounding();
    mov(rax, field(offsetof(StripCall, operands)));
    for_each_sum([&](const Register& x, int64_t pixel, int64_t i) {
      if (pixel == 0)
        vmovups(masked(spare(i), i), ptr[rax + channel_ * 4 + floats(step * strip_.operand_pitch + i * lanes_)]);
      opcode == Opcode::add        ? vaddps(x, x, spare(i))
      : opcode == Opcode::multiply ? vmulps(x, x, spare(i))
                                   : vdivps(x, x, spare(i));
    });
  }

  void write_epilogue() {
    for (int64_t step = 0; step < std::ssize(strip_.steps); ++step) write_step(step);
    if (strip_.has_addend) {
      if (strip_.is_half) write_rounding();
      lea(rax, ptr[addend_ + channel_ * item_]);
      for_each_sum([&](const Register& x, int64_t pixel, int64_t i) {
        write_load(spare(0), ptr[rax + items(pixel * strip_.addend_stride + i * lanes_)], i);
        vaddps(x, x, spare(0));
      });
    }
    if (!strip_.has_relu) return;
    vxorps(spare(0), spare(0), spare(0));
    // The maximum keeps a NaN, and also -0.0, which the sum then turns into 0.0.
    for_each_sum([&](const Register& x, int64_t, int64_t) {
      vmaxps(x, spare(0), x);
      vaddps(x, x, spare(0));
    });
  }

  void write_stores() {
    if (strip_.is_half && !strip_.is_paired) write_narrowing();
    lea(rax, ptr[output_ + channel_ * item_]);
    for_each_sum([&](const Register& x, int64_t pixel, int64_t i) {
      const Xbyak::Address whole = ptr[rax + items(pixel * strip_.output_stride + i * lanes_)];
      const Xbyak::Address to = is_partial(i) ? whole | k1 : whole;
      const Xbyak::Ymm lower(x.getIdx());
      if (!strip_.is_half) {
        vmovups(to, x);
      } else if (strip_.is_paired) {
        vcvtneps2bf16(lower, x);
        vmovdqu16(to, lower);
      } else if (lanes_ == 16) {
        vpmovdw(to, x);
      } else {
        // AVX2 packs within each half of a vector.
        vpackusdw(x, x, x);
        vpermq(lower, lower, 0b1000);
        vmovdqu(to, Register(x.getIdx()));
      }
    });
  }

  StripLayout strip_;
  int64_t lanes_ = panel_kernels().lanes;
  int item_ = strip_.is_half ? 2 : 4;
  int cache_line_ = 64 / item_;
  /// That is being written.
  Block block_{};
  // The call is in rdi, and the first two are free outside a row. `origin_` counts bytes.
  Xbyak::Reg64 pixels_ = rax, weights_ = rdx, row_ = rsi, channel_ = rcx, origin_ = r8, output_ = r9, addend_ = r10,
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
  return reach + strip.depth * std::abs(strip.input_stride) + strip.weight_rows * panel_kernels().width < 1 << 28;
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
  key.add({panel_kernels().lanes, layout.is_depthwise, layout.is_half,       layout.is_paired,
           layout.depth,          layout.input_stride, layout.channels,      layout.weight_rows,
           layout.pixels,         layout.taps,         layout.stride,        layout.dilation,
           layout.output_stride,  layout.has_bias,     layout.operand_pitch, layout.has_addend,
           layout.addend_stride,  layout.has_relu,     layout.fetched_size,  layout.fetches_output});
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
