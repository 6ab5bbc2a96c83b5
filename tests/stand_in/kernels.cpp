#include "kernels.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <future>
#include <map>
#include <unordered_map>

#include "calls.h"
#include "control.h"
#include "memory.h"

namespace brim::stand_in {
namespace {

/// Fewer than most kernels ask for, so that they have to stride over their work.
constexpr unsigned max_blocks = 3;

using AccessCheck = void (*)(const void* data, size_t bytes);
/// Returns the size of its parameter, and runs only if `size` is that.
using Entry = size_t (*)(const char* argument, size_t size, unsigned blocks, unsigned threads, AccessCheck);

struct Kernels {
  std::string prelude;
  std::deque<std::string> sources;
  std::unordered_map<std::string, size_t> indices;
  std::map<Kernel, Entry> entries;
};

std::string command_for(bool is_optimised) {
  // A GPU faults on a misaligned access, and the host would let it pass.
  std::string command =
      "g++ -x c++ - -std=c++20 -w -shared -fPIC -pipe -fno-exceptions -fno-asynchronous-unwind-tables "
      "-ffp-contract=off -fno-strict-aliasing -fcf-protection=none -fno-gnu-unique -Wl,-Bsymbolic "
      "-fsanitize=alignment -fsanitize-undefined-trap-on-error";
  if (is_on("memcheck")) {
    command += " -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0";
  }
  return command + (is_optimised ? " -O1" : "");
}

std::map<Kernel, Entry> compile_unit(const std::vector<Kernel>& kernels, const std::string& command) {
  if (kernels.empty()) return {};
  std::vector<std::string> sources;
  std::string entries;
  for (const Kernel& kernel : kernels) {
    const std::string& source = the<Kernels>().sources[kernel.index];
    entries +=
        fmt::format("ENTRY(entry_{0}, kernel_{0}::run_{0}, kernel_{0}::Arguments, {1})\n", sources.size(),
                    source.find("__syncthreads") != std::string::npos || source.find("_sync(") != std::string::npos);
    sources.push_back(source);
  }
  // The loader tells libraries apart by their names, so each needs a new one.
  std::string folder = std::filesystem::temp_directory_path() / "brim-stand-in-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "cannot make {}", folder);
  // NOLINTNEXTLINE(bugprone-command-processor)
  FILE* compiler = popen(fmt::format("{} -o '{}/kernels.so'", command, folder).c_str(), "we");
  require(compiler != nullptr, "cannot start g++");
  fmt::print(compiler, "{}{}{}{}", host_shim, the<Kernels>().prelude, joined_kernels(sources), entries);
  const bool is_compiled = pclose(compiler) == 0;
  void* library = dlopen((folder + "/kernels.so").c_str(), RTLD_NOW);
  std::filesystem::remove_all(folder);
  require(is_compiled, "g++ does not compile the kernels for the host");
  if (library == nullptr) abort_with(dlerror());

  std::map<Kernel, Entry> found;
  for (size_t i = 0; i < kernels.size(); ++i) {
    found[kernels[i]] = reinterpret_cast<Entry>(dlsym(library, fmt::format("entry_{}", i).c_str()));
  }
  return found;
}

}  // namespace

size_t add_kernel(const std::string& source) {
  Kernels& all = the<Kernels>();
  const size_t directive = source.find("#line 1");
  require(directive != std::string::npos, "a module has no prelude");
  const size_t start = source.find('\n', directive) + 1;
  if (all.prelude.empty()) all.prelude = source.substr(0, start);
  const auto [entry, is_new] = all.indices.try_emplace(source.substr(start), all.sources.size());
  if (is_new) all.sources.push_back(entry->first);
  return entry->second;
}

void compile_for_host(const std::set<Kernel>& kernels) {
  auto& entries = the<Kernels>().entries;
  for (const bool is_optimised : {false, true}) {
    std::array<std::vector<Kernel>, 2> halves;
    for (size_t i = 0; const Kernel& kernel : kernels) {
      if (kernel.is_optimised == is_optimised && !entries.contains(kernel)) halves[i++ % 2].push_back(kernel);
    }
    if (halves[0].empty()) continue;
    const std::string command = command_for(is_optimised);
    auto second = std::async(std::launch::async, compile_unit, halves[1], command);
    entries.merge(compile_unit(halves[0], command));
    entries.merge(second.get());
  }
}

void run_on_host(Kernel kernel, const std::string& argument, unsigned blocks, unsigned threads) {
  const AccessCheck check = [](const void* data, size_t bytes) {
    if (!is_pinned(data, bytes)) require_allocated("a kernel", data, bytes);
  };
  const Entry entry = the<Kernels>().entries.at(kernel);
  const size_t size = entry(argument.data(), argument.size(), std::min(blocks, max_blocks), threads, check);
  require(size == argument.size(), "{} bytes are given for a parameter of {}:\n{}", argument.size(), size,
          the<Kernels>().sources[kernel.index]);
}

extern "C" const char* stand_in_kernel(size_t index) {
  const Call call(__func__);
  return index < the<Kernels>().sources.size() ? the<Kernels>().sources[index].c_str() : nullptr;
}

}  // namespace brim::stand_in
