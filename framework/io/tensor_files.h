#pragma once

#include <map>
#include <string>

#include "brim/framework/tensor.h"

namespace brim {

// Saving respects permissions, links and pipes as `open` does. If it fails, a file keeps its old content.

using Metadata = std::map<std::string, std::string>;

struct LoadOptions {
  /// Leaves large tensors in the file, to be read as they are used. No other program may then rewrite it in place.
  bool mmap = false;
};

/// Writes a safetensors file.
void save_tensors(const std::string& path, const TensorDict& tensors, const Metadata& metadata = {});
/// Reads a safetensors file, the weights of a .brim file, an .npz file, what `torch.save` wrote, all the shards of a
/// *.index.json, or a model's folder. It runs no code from the file.
TensorDict load_tensors(const std::string& path, const LoadOptions& options = {});
/// The text that such files hold beside their tensors.
Metadata load_metadata(const std::string& path);

/// Writes a NumPy file. bfloat16, which NumPy lacks, is refused.
void save_npy(const std::string& path, const Tensor& tensor);
/// Reads a NumPy file of version 1, 2 or 3, in either axis order and byte order.
Tensor load_npy(const std::string& path);

namespace detail {

class InputFile;
class OutputFile;

void write_npy(OutputFile& file, const Tensor& tensor);
Tensor read_npy(const InputFile& file);

struct Safetensors {
  TensorDict tensors;
  Metadata metadata;
};

/// `names_only` leaves the tensors undefined.
enum class Reading : uint8_t { copied, mapped, names_only };

void write_safetensors(const std::string& path, const Safetensors& content);
Safetensors read_safetensors(const std::string& path, Reading reading = Reading::copied);
Safetensors read_safetensors(InputFile& file, Reading reading = Reading::copied);
Safetensors read_zipped_tensors(InputFile& file, Reading reading);

}  // namespace detail
}  // namespace brim
