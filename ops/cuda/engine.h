#pragma once

#include <vector>

#include "brim/ops/cuda/kernels.h"
#include "brim/ops/cuda/source.h"

namespace brim::detail::cuda {

/// A program set up for one layout of its arguments. Setting it up needs no GPU, and neither does its source.
class Loop {
 public:
  Loop(const Program& program, Arrays inputs, Arrays outputs);

  /// Without the prelude. Empty if there is nothing to launch.
  const std::string& source() const { return source_; }
  Function load_kernel() const { return source_.empty() ? Function() : kernel_for(source_); }
  void run(Function kernel, Arrays inputs, Arrays outputs) const;

 private:
  /// A reduction that is split first gives partial results, which a second program combines into the output.
  struct Partial {
    int output;
    Array parts;
    Array whole;
  };

  void fill_identities(Arrays outputs) const;

  SmallVector<Result, 2> results_;
  std::string source_;
  int64_t blocks_ = 0;
  std::vector<int64_t> words_;  // the kernel's parameter, with the arrays' slots left blank
  size_t first_slot_ = 0;
  std::vector<Partial> partials_;
};

}  // namespace brim::detail::cuda
