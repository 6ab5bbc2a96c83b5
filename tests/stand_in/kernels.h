#pragma once

#include <compare>
#include <set>
#include <string>
#include <vector>

#include <fmt/format.h>

// Runs the kernels' own source on the host.
namespace brim::stand_in {

struct Kernel {
  size_t index;  // as for `stand_in_kernel`
  bool is_optimised;

  auto operator<=>(const Kernel&) const = default;
};

/// Takes a kernel with its prelude, and returns its index.
size_t add_kernel(const std::string& source);
/// All at once, which is much faster than one by one. Passes over those that it has compiled before.
void compile_for_host(const std::set<Kernel>& kernels);
void run_on_host(Kernel kernel, const std::string& argument, unsigned blocks, unsigned threads);

/// What kernels use of CUDA, so that the host's compiler takes them. It comes before the prelude.
extern const char* const host_shim;

/// One translation unit, to follow the prelude. Kernel i is `run_i`, in the namespace `kernel_i`.
inline std::string joined_kernels(const std::vector<std::string>& sources) {
  std::string unit;
  for (size_t i = 0; i < sources.size(); ++i) {
    unit += fmt::format("#define run run_{0}\nnamespace kernel_{0} {{\n{1}}}\n#undef run\n", i, sources[i]);
  }
  return unit;
}

}  // namespace brim::stand_in
