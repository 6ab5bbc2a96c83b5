#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "brim/framework/array.h"
#include "brim/framework/check.h"
#include "brim/framework/tensor.h"

namespace brim::detail {

/// A regular file open for reading. Every error is a FileError that names it.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  int64_t size() const { return size_; }
  /// `what` names the part for the message about a file that ends too soon, which comes before any allocation.
  std::string read_text(int64_t offset, int64_t bytes, std::string_view what) const;
  Tensor read_tensor(int64_t offset, const Array& layout, std::string_view what) const;
  /// The same without a copy, if the tensor is large and kernels can use it as it lies. It may outlive this object.
  Tensor map_tensor(int64_t offset, const Array& layout, std::string_view what);
  void require_range(int64_t offset, int64_t bytes, std::string_view what) const;

  template <class... Args>
  void require(bool condition, std::string_view pattern, const Args&... args) const {
    if (!condition) fail<FileError>("{}: {}", path_, text(pattern, args...));
  }

 private:
  void read(int64_t offset, int64_t bytes, void* destination) const;

  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
  std::shared_ptr<void> mapping_;
};

/// Writes to a temporary name. Only `commit` replaces the file, so a failure leaves the old one whole.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  /// The elements in row-major order.
  void write(const Tensor& tensor);
  void commit();

 private:
  void require_success(bool success) const;

  std::string path_;
  std::string target_;  // `path_` with links followed
  std::string temporary_;
  int descriptor_ = -1;
};

/// Removes the temporary files that killed writers left in the folder of `path`, as far as it may.
void remove_abandoned_files(const std::string& path);

/// Turns big-endian elements, just read into `array`, into this machine's.
void swap_bytes(const Array& array);

}  // namespace brim::detail
