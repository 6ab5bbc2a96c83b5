#pragma once

#include <string>

#include "brim/framework/tensor.h"

namespace brim::data {

/// Reads an IDX file, the format of MNIST, whether gzipped or plain. The result has the file's shape and dtype.
Tensor read_idx(const std::string& path);

}  // namespace brim::data
