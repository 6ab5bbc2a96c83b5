#pragma once

#include <vector>

#include "brim/backends/cpu/engine/machine_code.h"

namespace brim::detail::cpu {

/// A program of one result, which a convolution applies to each block of its output while that is in the cache.
class Activation {
 public:
  /// Each row has adjacent elements.
  struct Block {
    std::byte* data = nullptr;
    const int64_t* offsets = nullptr;
  };

  /// The convolution gives the input `sums`, and there may be one more. Null unless the program can be machine code.
  static std::shared_ptr<const Activation> of(const Program& program, int sums = 0);

  void apply(Block sums, Block second, Block out, int64_t rows, int64_t columns) const;

  /// It gives bytes, so its result cannot take the place of the sums.
  bool quantizes() const { return item_size(result) == 1; }

  bool has_second = false;
  DType result = float32;

 private:
  std::shared_ptr<const MachineCode> code_;
  std::vector<float> constants_;
  /// Of the two inputs and the result.
  std::array<int64_t, 3> items_{};
};

}  // namespace brim::detail::cpu
