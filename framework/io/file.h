#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "brim/framework/array.h"
#include "brim/framework/tensor.h"
#include "brim/framework/util/check.h"

namespace brim::detail {

/// A regular file open for reading, or its content in memory. Every error is a FileError that names it.
class InputFile {
 public:
  explicit InputFile(std::string path);
  /// `content` must outlive it.
  InputFile(std::string name, std::string_view content)
      : path_(std::move(name)), size_(std::ssize(content)), content_(content.data()) {}
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }
  /// `what` names the part for the message about a file that ends too soon, which comes before any allocation.
  std::string read_text(int64_t offset, int64_t bytes, std::string_view what) const;
  Tensor read_tensor(int64_t offset, const Array& layout, std::string_view what) const;
  /// The same without a copy, if the tensor is large and kernels can use it as it lies. It may outlive this object.
  Tensor map_tensor(int64_t offset, const Array& layout, std::string_view what);
  void require_range(int64_t offset, int64_t bytes, std::string_view what) const;
  /// Of a range that is known to be in the file.
  void read(int64_t offset, int64_t bytes, void* destination) const;

  template <class... Args>
  void require(bool condition, std::string_view pattern, const Args&... args) const {
    if (!condition) fail<FileError>("{}: {}", path_, text(pattern, args...));
  }

 private:
  std::string path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  const char* content_ = nullptr;
  std::shared_ptr<void> mapping_;
};

/// Turns big-endian elements, just read into `array`, into this machine's.
void swap_bytes(const Array& array);

}  // namespace brim::detail
