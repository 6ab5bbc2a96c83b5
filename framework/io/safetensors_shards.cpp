// Finds the files behind a path: one file, an index of shards, or a model's folder.

#include <filesystem>

#include "brim/framework/io/file.h"
#include "brim/framework/io/json.h"
#include "brim/framework/io/tensor_files.h"

namespace brim {
namespace {

namespace fs = std::filesystem;
using namespace detail;

constexpr int64_t largest_index = 100'000'000;

std::string weights_in(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::error_code ignored; fs::exists(fs::symlink_status(folder / name, ignored))) return folder / name;
  }
  fail<FileError>("{}: is not a regular file, nor a folder with model.safetensors or model.safetensors.index.json",
                  folder.string());
}

/// The names of the tensors, by the file that holds them.
std::map<std::string, std::vector<std::string>> read_index(const std::string& path) {
  const InputFile file(path);
  file.require(file.size() <= largest_index, "an index of {} bytes is past the limit of {}", file.size(),
               largest_index);
  std::map<std::string, std::vector<std::string>> shards;
  try {
    const Json index = parse_json(file.read_text(0, file.size(), "the index"));
    const Json& places = field(index, "weight_map");
    check(places.is_object(), "weight_map must map the names of tensors to files");
    for (const auto& item : places.items()) {
      const std::string& shard = string_field(places, item.key().c_str());
      check(fs::path(shard).filename() == shard, "shard '{}' must be a file beside the index", shard);
      shards[shard].push_back(item.key());
    }
  } catch (const ValueError& error) {
    file.require(false, "{}", error.what());
  }
  return shards;
}

Safetensors read_shards(const std::string& index, Reading reading) {
  Safetensors whole;
  for (const auto& [name, listed] : read_index(index)) {
    Safetensors shard = read_safetensors(fs::path(index).replace_filename(name), reading);
    for (const std::string& tensor : listed) {
      check<FileError>(shard.tensors.contains(tensor), "{}: lists tensor '{}' in {}, which lacks it", index, tensor,
                       name);
    }
    whole.metadata.merge(shard.metadata);
    whole.tensors.merge(shard.tensors);
    if (!shard.tensors.empty())
      fail<FileError>("{}: tensor '{}' is in {} and in another shard", index, shard.tensors.begin()->first, name);
  }
  return whole;
}

Safetensors read_any(const std::string& given, Reading reading) {
  std::error_code ignored;
  const std::string path = fs::is_directory(given, ignored) ? weights_in(given) : given;
  return path.ends_with(".index.json") ? read_shards(path, reading) : read_safetensors(path, reading);
}

}  // namespace

TensorDict load_tensors(const std::string& path, const LoadOptions& options) {
  return read_any(path, options.mmap ? Reading::mapped : Reading::copied).tensors;
}

Metadata load_metadata(const std::string& path) { return read_any(path, Reading::names_only).metadata; }

}  // namespace brim
