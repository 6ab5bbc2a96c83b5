#include "brim/backends/cuda/runtime/library.h"

#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

namespace brim::detail::cuda {
namespace {

namespace fs = std::filesystem;

void* open_library(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

std::vector<fs::path> matching(const fs::path& pattern) {
  glob_t found{};
  std::vector<fs::path> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

/// As patterns, in the order in which they are tried.
std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders;
  const auto add_under = [&](const char* variable, const char* folder) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') folders.push_back(fs::path(root) / folder);
  };
  add_under("CUDA_HOME", "lib64");
  add_under("CUDA_PATH", "lib64");
  // In a Python package the library is in brim/lib, and brim lies beside NVIDIA's folder.
  if (Dl_info self{}; dladdr(reinterpret_cast<void*>(&library_folders), &self) != 0) {
    const fs::path site = fs::path(self.dli_fname).lexically_normal().parent_path().parent_path().parent_path();
    if (site.filename().string().ends_with("-packages")) folders.push_back(site / "nvidia/*/lib");
  }
  add_under("VIRTUAL_ENV", "lib/python3*/site-packages/nvidia/*/lib");
  add_under("CONDA_PREFIX", "lib/python3*/site-packages/nvidia/*/lib");
  add_under("CONDA_PREFIX", "lib");
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

}  // namespace

Library::Library(std::string name, const char* companions) : name_(std::move(name)) {
  const char* chosen = std::getenv("BRIM_CUDA_LIBRARIES");
  std::error_code ignored;
  const bool is_chosen = chosen != nullptr && *chosen != '\0' && fs::exists(fs::path(chosen) / name_, ignored);
  handle_ = open_library(is_chosen ? (fs::path(chosen) / name_).string() : name_);
  if (handle_ != nullptr) return;
  std::string reason = dlerror();
  check<Error>(!is_chosen, "{}", reason);
  for (const fs::path& folder : library_folders()) {
    for (const fs::path& path : matching(folder / name_)) {
      if (companions != nullptr) {
        for (const fs::path& companion : matching(path.parent_path() / companions)) open_library(companion);
      }
      handle_ = open_library(path);
      if (handle_ != nullptr) return;
      reason = dlerror();
    }
  }
  fail<Error>("{}", reason);
}

}  // namespace brim::detail::cuda
