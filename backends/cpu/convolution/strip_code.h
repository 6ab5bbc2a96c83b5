#pragma once

#include <memory>
#include <span>

#include "brim/ops/program.h"

// Machine code for a strip of a convolution: a few adjacent pixels of the output, whose sums fill the
// registers. In a depthwise or shallow layer, general loops spend more instructions on addresses than on products.
// Here each address is a constant, and taps that meet padding are left out. Offsets and strides count elements.
namespace brim::detail::cpu {

/// All that the code depends on.
struct StripLayout {
  static constexpr int64_t no_pixel = INT64_MIN;

  bool is_depthwise;
  /// The image, the output and the addend are bfloat16, and not float32.
  bool is_half;
  /// Two adjacent channels are multiplied at a time, and count as one input.
  bool is_paired;
  /// The inputs of a pixel that each output channel sees, and the distance between them.
  int64_t depth;
  int64_t input_stride;
  int64_t channels;
  /// Of each panel.
  int64_t weight_rows;
  int64_t pixels = 0;
  int64_t taps, stride, dilation;
  /// For each position that the windows span: where its pixel lies in a row of the image, from the strip's origin.
  Ints offsets = {};
  int64_t output_stride;
  /// The epilogue, as `Epilogue` has it.
  bool has_bias;
  std::span<const Opcode> steps;
  int64_t operand_pitch;
  bool has_addend;
  int64_t addend_stride;
  bool has_relu;
  /// What is read later, and is fetched into the cache meanwhile: so many elements from each of these offsets on, which
  /// count from the origin in `StripCall::ahead`. They need not exist.
  Ints fetched = {};
  int64_t fetched_size = 0;
  /// So is the next strip's output.
  bool fetches_output = false;
};

/// Some strips of one layout, side by side.
struct StripCall {
  struct Row {
    const std::byte* pixels;
    /// The row of the weight's panels that its first tap starts at.
    int64_t weight_row;
  };

  /// Those of the image that the windows see.
  const Row* rows;
  const Row* rows_end;
  int64_t strips;
  /// Of the first strip within each row, and from one strip to the next.
  int64_t origin, origin_step;
  const float* weight;
  const float* bias;
  const float* operands;
  const std::byte* addend;
  std::byte* output;
  const std::byte* ahead;
};

class StripCode {
 public:
  using Entry = void (*)(const StripCall*);

  /// That a strip can have. It is 0 if the processor has no code for such a layer.
  static int64_t max_pixels(bool is_depthwise, int64_t channels);
  /// Null if an address is too far, or if the system lets no program make code.
  static std::shared_ptr<const StripCode> compile(const StripLayout& layout);

  StripCode(std::shared_ptr<const void> owner, Entry entry) : owner_(std::move(owner)), entry_(entry) {}

  /// Clang's sanitizer would look for a signature before the code.
  __attribute__((no_sanitize("undefined"))) void run(const StripCall& call) const { entry_(&call); }

 private:
  std::shared_ptr<const void> owner_;
  Entry entry_;
};

}  // namespace brim::detail::cpu
