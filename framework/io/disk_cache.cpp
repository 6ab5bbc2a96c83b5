#include "brim/framework/io/disk_cache.h"

#include <zlib.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>

#include "brim/framework/io/file.h"
#include "brim/framework/io/output_file.h"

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
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return value;
} catch (const FileError&) {
  return {};
}

bool write_entry(const fs::path& path, const std::string& entry) try {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  OutputFile file(path);
  file.write(entry);
  file.commit();
  return true;
} catch (const FileError&) {
  return false;
}

/// Other processes may be removing files too.
void trim(const fs::path& folder, uintmax_t max_bytes) {
  std::error_code error;
  std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    newest_first.emplace(file->last_write_time(error), file->path());
  }
  uintmax_t bytes = 0;
  for (const auto& [time, path] : newest_first) {
    const uintmax_t size = fs::file_size(path, error);
    if (error) continue;
    bytes += size;
    if (bytes > max_bytes) fs::remove(path, error);
  }
}

}  // namespace

std::string cached_on_disk(const std::string& folder, const std::string& key, const std::function<std::string()>& make,
                           uintmax_t max_bytes) {
  const fs::path root = cache_root();
  if (root.empty()) return make();
  const fs::path path = root / folder / text("{:016x}", std::hash<std::string>()(key));
  if (std::optional<std::string> value = read_entry(path, key)) return std::move(*value);
  std::string value = make();
  const std::string entry = entry_of(key, value);
  // Trimming reads the whole folder, so a process does it at its first write, and then for each 16th of the limit.
  static std::atomic<int64_t> room = 0;
  if (write_entry(path, entry) && room.fetch_sub(std::ssize(entry)) < std::ssize(entry)) {
    room = static_cast<int64_t>(max_bytes / 16);
    trim(root / folder, max_bytes);
  }
  return value;
}

}  // namespace brim::detail
