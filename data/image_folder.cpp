#include <algorithm>
#include <filesystem>
#include <set>

#include "brim/data/dataset.h"
#include "brim/data/image.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"

namespace brim::data {
namespace {

namespace fs = std::filesystem;

/// Sorted, and without the hidden ones that systems and editors leave behind.
std::set<fs::path> entries_of(const fs::path& folder) {
  std::set<fs::path> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") entries.insert(entry.path());
  }
  return entries;
}

/// A folder's own files come before those of its subfolders. `visited` keeps a link from leading in a circle.
void find_images(const fs::path& folder, std::set<fs::path>& visited, std::vector<std::string>& found) {
  if (!visited.insert(fs::canonical(folder)).second) return;
  const std::set<fs::path> entries = entries_of(folder);
  for (const fs::path& path : entries) {
    std::string kind = path.extension().string();
    std::ranges::transform(kind, kind.begin(), [](unsigned char letter) { return std::tolower(letter); });
    const auto is_among = [&](std::initializer_list<std::string_view> kinds) {
      return std::ranges::count(kinds, kind) > 0 && !fs::is_directory(path);
    };
    check<FileError>(!is_among({".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}),
                     "ImageFolder: {} is an image that Brim cannot read; convert it to PNG or JPEG", path.string());
    if (is_among({".jfif", ".jpeg", ".jpg", ".png"})) found.push_back(path.string());
  }
  for (const fs::path& path : entries) {
    if (fs::is_directory(path)) find_images(path, visited, found);
  }
}

}  // namespace

ImageFolder::ImageFolder(const std::string& root, Transform transform) : transform_(std::move(transform)) {
  try {
    for (const fs::path& folder : entries_of(root)) {
      if (!fs::is_directory(folder)) continue;
      std::set<fs::path> visited{fs::canonical(root)};
      std::vector<std::string> found;
      find_images(folder, visited, found);
      check<FileError>(!found.empty(), "ImageFolder: the class folder {} holds no PNG or JPEG file", folder.string());
      for (std::string& path : found) samples_.emplace_back(std::move(path), std::ssize(classes_));
      classes_.push_back(folder.filename().string());
    }
  } catch (const fs::filesystem_error& error) {
    fail<FileError>("ImageFolder: {}: {}", error.path1().string(), error.code().message());
  }
  check<FileError>(!classes_.empty(), "ImageFolder: {} needs a subfolder of images for each class", root);
}

Tensors ImageFolder::get(int64_t index) const {
  check<IndexError>(index >= 0 && index < size(), "ImageFolder: there is no sample {} among {}", index, size());
  const auto& [path, label] = samples_[index];
  const Tensor image = read_image(path, {.mode = ImageMode::rgb, .dtype = uint8});
  return {transform_ ? transform_(image) : image, tensor(label)};
}

}  // namespace brim::data
