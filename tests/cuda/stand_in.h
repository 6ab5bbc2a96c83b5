#pragma once

#include <brim/backends/cuda/runtime/library.h>

#include "stand_in/control.h"

namespace brim::testing {

/// The controls of the stand-in for a GPU, in tests/stand_in.
struct StandIn {
  /// Null on a real GPU.
  static const StandIn* get();

  /// Gives the real NVRTC the kernels that have been loaded since the last call, for sm_80 and sm_90, and returns how
  /// many there were. Throws if one does not compile.
  size_t compile_new_kernels() const;

  detail::cuda::Library library{"libcuda.so.1"};
  BRIM_IMPORT(stand_in_count);
  BRIM_IMPORT(stand_in_fail);
  BRIM_IMPORT(stand_in_set);
  BRIM_IMPORT(stand_in_kernel);
};

/// Turns on an option of the stand-in while it lives.
class StandInOption {
 public:
  explicit StandInOption(const char* name) : name_(name) { StandIn::get()->stand_in_set(name_, true); }
  ~StandInOption() { StandIn::get()->stand_in_set(name_, false); }
  StandInOption(const StandInOption&) = delete;
  StandInOption& operator=(const StandInOption&) = delete;

 private:
  const char* name_;
};

}  // namespace brim::testing
