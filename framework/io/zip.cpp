#include "brim/framework/io/zip.h"

#include <minizip/unzip.h>
#include <zlib.h>

#include "brim/framework/tensor_impl.h"

namespace brim::detail {
namespace {

constexpr size_t max_zip_entries = 1'000'000;
constexpr int64_t max_zip_growth = 100;
constexpr int64_t spare_zip_bytes = int64_t{1} << 30;
/// Deflate can do no better.
constexpr int64_t max_deflate_ratio = 1032;

}  // namespace

bool ZipArchive::is_zip(const InputFile& file) {
  const std::string start = file.read_text(0, std::min<int64_t>(9, file.size()), "the signature");
  // The length of a safetensors header may look like the signature.
  return (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) && start.back() != '{';
}

ZipArchive::ZipArchive(InputFile& file)
    : file_(file),
      archive_(unzOpen64(file.path().c_str()), unzClose),
      budget_(max_zip_growth * file.size() + spare_zip_bytes) {
  // minizip does not open an archive of no files, which is its last record alone.
  if (file.size() == 22 && file.read_text(0, 4, "the signature") == "PK\5\6") return;
  file.require(archive_ != nullptr, "is a zip archive whose directory is damaged or cut off");
  std::string name(1 << 16, '\0');
  int status = unzGoToFirstFile(archive_.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive_.get())) {
    unz_file_info64 info{};
    unz64_file_pos place{};
    status = unzGetCurrentFileInfo64(archive_.get(), &info, name.data(), name.size() - 1, nullptr, 0, nullptr, 0);
    if (status != UNZ_OK || unzGetFilePos64(archive_.get(), &place) != UNZ_OK) break;
    const std::string own = name.substr(0, info.size_filename);
    file.require((info.flag & 1U) == 0 && (info.compression_method == 0 || info.compression_method == Z_DEFLATED),
                 "'{}' is encrypted, or compressed by another method than deflate", own);
    file.require(std::cmp_less_equal(info.compressed_size, file.size()) &&
                     info.uncompressed_size <= max_deflate_ratio * info.compressed_size,
                 "'{}' has impossible sizes", own);
    const Entry entry{place.pos_in_zip_directory, place.num_of_file, static_cast<int64_t>(info.uncompressed_size)};
    file.require(entries_.emplace(own, entry).second, "holds '{}' twice", own);
    file.require(entries_.size() <= max_zip_entries, "holds over {} files", max_zip_entries);
  }
  file.require(status == UNZ_END_OF_LIST_OF_FILE, "is a zip archive whose directory is damaged");
}

void ZipArchive::spend(int64_t bytes) {
  file_.require(bytes <= budget_, "would grow past the limit, which is 1 GiB and {} times its size", max_zip_growth);
  budget_ -= bytes;
}

Tensor ZipArchive::read(const std::string& name, bool maps) {
  const auto found = entries_.find(name);
  file_.require(found != entries_.end(), "lacks '{}'", name);
  const auto [position, number, bytes] = found->second;
  spend(bytes);
  const auto require_whole = [&](bool condition) { file_.require(condition, "'{}' in it is damaged", name); };
  unz64_file_pos place{static_cast<decltype(place.pos_in_zip_directory)>(position), number};
  unz_file_info64 info{};
  require_whole(unzGoToFilePos64(archive_.get(), &place) == UNZ_OK &&
                unzGetCurrentFileInfo64(archive_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK &&
                unzOpenCurrentFile(archive_.get()) == UNZ_OK);
  const std::unique_ptr<void, int (*)(void*)> opened(archive_.get(), unzCloseCurrentFile);
  const Array layout = dense_array("load_tensors", uint8, Device(), {bytes});
  const auto start = static_cast<int64_t>(unzGetCurrentFileZStreamPos64(archive_.get()));
  const bool is_stored = info.compression_method == 0;
  if (is_stored && maps && start % 16 == 0) return file_.map_tensor(start, layout, name);
  // minizip would copy a stored file byte by byte.
  Tensor content = is_stored ? file_.read_tensor(start, layout, name) : allocate(layout);
  auto* data = array_of(content).as<Bytef>();
  for (int64_t done = 0; !is_stored && done < bytes;) {
    const int count = unzReadCurrentFile(archive_.get(), data + done, std::min<int64_t>(bytes - done, 1 << 30));
    require_whole(count > 0);
    done += count;
  }
  // PyTorch can be told to write no checksums.
  require_whole(info.crc == 0 || info.crc == crc32_z(0, data, bytes));
  return content;
}

std::string_view bytes_of(const Tensor& content) {
  return {array_of(content).as<char>(), static_cast<size_t>(array_of(content).bytes())};
}

}  // namespace brim::detail
