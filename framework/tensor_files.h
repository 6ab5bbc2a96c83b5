#pragma once

#include <map>
#include <string>

#include "brim/framework/tensor.h"

namespace brim {

// Saving is atomic: whatever goes wrong, `path` holds either its old content or the whole new one.

using Metadata = std::map<std::string, std::string>;

struct LoadOptions {
  /// Large tensors stay in the file, and are read as they are used. Brim never writes there, and saving over the file
  /// is safe. Switch it off if another program may rewrite the file in place while the tensors live.
  bool mmap = true;
};

/// Writes a safetensors file.
void save_tensors(const std::string& path, const TensorDict& tensors, const Metadata& metadata = {});
/// Reads a safetensors file, the weights of a .brim file, all the shards of a *.index.json, or a model's folder.
TensorDict load_tensors(const std::string& path, const LoadOptions& options = {});
/// The text that such files hold beside their tensors.
Metadata load_metadata(const std::string& path);

/// Writes a NumPy file. bfloat16, which NumPy lacks, is refused.
void save_npy(const std::string& path, const Tensor& tensor);
/// Reads a NumPy file of version 1, 2 or 3, in either axis order and byte order.
Tensor load_npy(const std::string& path);

namespace detail {

struct Safetensors {
  TensorDict tensors;
  Metadata metadata;
};

/// `names_only` leaves the tensors undefined.
enum class Reading : uint8_t { copied, mapped, names_only };

void write_safetensors(const std::string& path, const Safetensors& content);
Safetensors read_safetensors(const std::string& path, Reading reading = Reading::copied);

}  // namespace detail
}  // namespace brim
