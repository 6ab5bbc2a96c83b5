#pragma once

#include <string>
#include <string_view>

#include "brim/framework/tensor.h"

// Between the bytes of a file and dense (height, width, channels) pixels on the CPU. A fault is a ValueError.
namespace brim::detail {

/// uint8, or uint16 for a 16-bit PNG. With 0 `channels` it gives the file's own.
Tensor decode_image(std::string_view bytes, int channels);
/// From uint8 or uint16.
std::string encode_png(const Tensor& pixels);
std::string encode_jpeg(const Tensor& pixels, int quality);

}  // namespace brim::detail
