#pragma once

#include <map>

#include "brim/framework/io/file.h"

namespace brim::detail {

/// The files of a zip archive, stored or deflated. Every error is a FileError.
class ZipArchive {
 public:
  struct Entry {
    uint64_t position, number;  // in the directory
    int64_t bytes;
  };

  static bool is_zip(const InputFile& file);
  explicit ZipArchive(InputFile& file);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// A file's bytes, as uint8. One that is stored as it is can be mapped, and its checksum is then not read.
  Tensor read(const std::string& name, bool maps = false);
  /// Counts bytes that come of the archive, so that a small one cannot stand for a huge one.
  void spend(int64_t bytes);

 private:
  InputFile& file_;
  std::unique_ptr<void, int (*)(void*)> archive_;
  std::map<std::string, Entry> entries_;
  int64_t budget_;
};

/// Of a result of `read`.
std::string_view bytes_of(const Tensor& content);

}  // namespace brim::detail
