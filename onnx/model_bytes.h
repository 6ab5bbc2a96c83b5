#pragma once

#include <memory>
#include <span>

#include "brim/framework/io/file.h"
#include "brim/onnx/wire.h"

namespace brim::detail::onnx {

/// A model's file in memory, but for the raw data of its initializers. That goes straight into tensors, so that
/// loading takes the model's size in memory once and not twice.
class ModelBytes {
 public:
  explicit ModelBytes(const InputFile& file);

  Message proto() const { return Message({buffer_.get(), static_cast<size_t>(file_.size())}); }
  /// `raw_data` is a field in `proto()`, of as many bytes as `layout`.
  Tensor read_tensor(std::string_view raw_data, const Array& layout) const;

 private:
  /// Reads all of a message but the fields that these numbers lead to.
  void read_except(Message message, std::span<const uint64_t> path);
  /// Reads as far as that offset, and the key and the length of a field that starts there.
  void read_past(int64_t offset);
  int64_t offset_of(std::string_view part) const { return part.data() - buffer_.get(); }

  const InputFile& file_;
  /// The pages that are skipped take no memory.
  std::unique_ptr<char[]> buffer_;
  int64_t done_ = 0;
};

}  // namespace brim::detail::onnx
