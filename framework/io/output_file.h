#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "brim/framework/tensor.h"

namespace brim::detail {

/// The writer of every format. It reaches what `open` would, and is refused where `open` is. A pipe or a device gets
/// the bytes as they come. A regular file changes only at `commit`, so a failure before that leaves it whole.
/// Every error is a FileError that names the path.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  /// The elements in row-major order.
  void write(const Tensor& tensor);
  /// Ends the writing. Of files that belong together, finish all before you commit the first.
  void finish();
  void commit();

 private:
  /// Closes a file descriptor, unless that is -1.
  class Descriptor {
   public:
    Descriptor() = default;
    ~Descriptor() { reset(); }
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;

    void reset(int number = -1) {
      if (const int old = std::exchange(number_, number); old >= 0) close(old);
    }
    bool is_open() const { return number_ >= 0; }
    operator int() const { return number_; }

   private:
    int number_ = -1;
  };

  void require_success(bool success) const;
  void copy_over_existing() const;

  std::string path_;
  std::string name_;       // within `folder_`, with links followed
  std::string temporary_;  // the draft's name there, if it has one
  Descriptor folder_;
  Descriptor existing_;
  Descriptor draft_;  // takes the bytes first; closed for a pipe or a device
  bool renames_ = false;
  bool is_finished_ = false;
};

/// Whether writing to `output` would replace the content of `other`, which need not exist yet either.
bool overwrites(const std::string& output, const std::string& other);

/// Removes the temporary files that killed writers left in the folder of `path`, as far as it may.
void remove_abandoned_files(const std::string& path);

}  // namespace brim::detail
