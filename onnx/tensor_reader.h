#pragma once

#include <filesystem>
#include <set>

#include "brim/framework/tensor.h"
#include "brim/onnx/model_bytes.h"

namespace brim::detail::onnx {

/// Brim's for one of ONNX's element types.
std::optional<DType> find_dtype(int64_t element_type);
/// As in "the type FLOAT8E5M2".
std::string describe_type(int64_t element_type);
/// 0 for a name that ONNX does not have.
int64_t element_type_named(std::string_view name);

/// Reads `TensorProto`s, and sees to it that a small file does not grow into a huge model.
class TensorReader {
 public:
  /// External data is found beside `path`, if there is one.
  TensorReader(std::filesystem::path path, const ModelBytes& model);

  /// Undefined if Brim lacks its type. Integers of 4 bits become 8 bits wide.
  Tensor read(const Message& proto);
  /// Counts other bytes that are read again.
  void spend(int64_t bytes);

  const std::set<std::string>& data_files() const { return data_files_; }

 private:
  Tensor read_external(const Message& proto, const Ints& sizes, DType dtype);

  std::filesystem::path path_;
  const ModelBytes& model_;
  int64_t budget_;
  std::set<std::string> data_files_;
};

}  // namespace brim::detail::onnx
