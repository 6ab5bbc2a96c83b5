#include "brim/framework/plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <mutex>
#include <set>

#include "brim/framework/invoke.h"
#include "brim/framework/op.h"
#include "brim/framework/util/check.h"

namespace brim {
namespace {

using namespace detail;

std::mutex plugin_mutex;

void add_operators(void* library) {
  const auto identity = reinterpret_cast<const void* (*)()>(dlsym(library, "brim_plugin_library"));
  const auto list =
      reinterpret_cast<void (*)(std::vector<std::shared_ptr<const Op>>&)>(dlsym(library, "brim_plugin_ops"));
  check(identity != nullptr && list != nullptr, "it is not a plug-in; list its operators with BRIM_PLUGIN");
  check(identity() == library_identity(),
        "it uses another copy of Brim; build it for this release, and link both it and the program to brim::brim");
  std::vector<std::shared_ptr<const Op>> ops;
  list(ops);
  std::set<std::string_view> names;
  for (const auto& op : ops) {
    check(!is_registered(op->name()) && names.insert(op->name()).second, "there is an operator '{}' already",
          op->name());
  }
  for (const auto& op : ops) register_op(op);
}

}  // namespace

const void* detail::library_identity() { return &plugin_mutex; }

void load_plugin(const std::string& path) {
  static std::set<void*> loaded;
  const std::lock_guard lock(plugin_mutex);
  // With no slash in it, the loader would search its own folders.
  void* library = dlopen((std::filesystem::current_path() / path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail<FileError>("load_plugin: {}", dlerror());
  if (loaded.contains(library)) return;
  try {
    add_operators(library);
  } catch (const Error& error) {
    fail<FileError>("load_plugin: {}: {}", path, error.what());
  }
  loaded.insert(library);
}

}  // namespace brim
