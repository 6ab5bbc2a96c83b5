// Finds the files behind a path: one file, an index of shards, or a model's folder.

#include <filesystem>

#include "brim/framework/io/file.h"
#include "brim/framework/io/json.h"
#include "brim/framework/io/tensor_files.h"
#include "brim/framework/io/zip.h"

namespace brim {
namespace {

namespace fs = std::filesystem;
using namespace detail;

constexpr int64_t largest_index = 100'000'000;

std::string weights_in(const fs::path& folder) {
  for (const char* name :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (std::error_code ignored; fs::exists(fs::symlink_status(folder / name, ignored))) return folder / name;
  }
  fail<FileError>(
      "{}: is not a regular file, nor a folder with model.safetensors, pytorch_model.bin or an index of either",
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

Safetensors read_one(const std::string& path, Reading reading) {
  InputFile file(path);
  if (ZipArchive::is_zip(file)) return read_zipped_tensors(file, reading);
  // A pickle starts with its protocol, and the oldest of PyTorch's files are tar archives.
  const std::string start = file.read_text(0, std::min<int64_t>(file.size(), 262), "its start");
  const bool is_older = start.size() > 8 && start[8] != '{' && (start[0] == '\x80' || start.ends_with("ustar"));
  file.require(!is_older,
               "is a bare pickle or a tar archive, as PyTorch wrote before 1.6; if you trust it, convert it by "
               "torch.save(torch.load(path, weights_only=False), new_path)");
  return read_safetensors(file, reading);
}

Safetensors read_shards(const std::string& index, Reading reading) {
  Safetensors whole;
  for (const auto& [name, listed] : read_index(index)) {
    Safetensors shard = read_one(fs::path(index).replace_filename(name), reading);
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
  return path.ends_with(".index.json") ? read_shards(path, reading) : read_one(path, reading);
}

}  // namespace

TensorDict load_tensors(const std::string& path, const LoadOptions& options) {
  return read_any(path, options.mmap ? Reading::mapped : Reading::copied).tensors;
}

Metadata load_metadata(const std::string& path) { return read_any(path, Reading::names_only).metadata; }

}  // namespace brim
