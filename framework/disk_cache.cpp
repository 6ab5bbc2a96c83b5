#include "brim/framework/disk_cache.h"

#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "brim/framework/file.h"

namespace brim::detail {
namespace {

namespace fs = std::filesystem;

fs::path cache_root() {
  for (const auto& [variable, folder] :
       {std::pair{"BRIM_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "brim"}, {"HOME", ".cache/brim"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') return fs::path(root) / folder;
  }
  return {};
}

/// The whole key, since file names may collide, and then a checksum and the value.
std::string entry_of(const std::string& key, const std::string& value) {
  return text("{}{:08x}{}", key, crc32_z(0, reinterpret_cast<const Bytef*>(value.data()), value.size()), value);
}

std::optional<std::string> read_entry(const fs::path& path, const std::string& key) try {
  const InputFile file(path);
  const std::string entry = file.read_text(0, file.size(), "the entry");
  std::string value = entry.substr(std::min(entry.size(), entry_of(key, "").size()));
  if (entry != entry_of(key, value)) return {};
  return value;
} catch (const FileError&) {
  return {};
}

bool write_entry(const fs::path& path, const std::string& entry) try {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  AtomicFile file(path);
  file.write(entry);
  file.commit();
  return true;
} catch (const FileError&) {
  return false;
}

}  // namespace

std::string cached_on_disk(const std::string& folder, const std::string& key,
                           const std::function<std::string()>& make) {
  const fs::path root = cache_root();
  if (root.empty()) return make();
  const fs::path path = root / folder / text("{:016x}", std::hash<std::string>()(key));
  if (std::optional<std::string> value = read_entry(path, key)) return std::move(*value);
  std::string value = make();
  write_entry(path, entry_of(key, value));
  return value;
}

}  // namespace brim::detail
