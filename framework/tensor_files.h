#pragma once

#include <map>
#include <string>

#include "brim/framework/tensor.h"

namespace brim {

// Saving is atomic: whatever goes wrong, `path` holds either its old content or the whole new one.

/// Writes a safetensors file.
void save_tensors(const std::string& path, const TensorDict& tensors);
/// Reads a safetensors file, or the weights of a .brim file.
TensorDict load_tensors(const std::string& path);

/// Writes a NumPy file. bfloat16, which NumPy lacks, is refused.
void save_npy(const std::string& path, const Tensor& tensor);
/// Reads a NumPy file of version 1, 2 or 3, in either axis order and byte order.
Tensor load_npy(const std::string& path);

namespace detail {

struct Safetensors {
  TensorDict tensors;
  std::map<std::string, std::string> metadata;
};

void write_safetensors(const std::string& path, const Safetensors& content);
Safetensors read_safetensors(const std::string& path);

}  // namespace detail
}  // namespace brim
