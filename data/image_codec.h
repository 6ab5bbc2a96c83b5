#pragma once

#include <string>
#include <string_view>

#include "brim/framework/tensor.h"

// Between the bytes of a file and dense (height, width, channels) pixels on the CPU. A fault is a ValueError.
namespace brim::detail {

struct Decoded {
  Tensor pixels;     // uint8, or uint16 for a 16-bit PNG
  std::string exif;  // may be empty
};

/// What EXIF data starts with, in a JPEG file and in `Decoded`.
inline constexpr std::string_view exif_header{"Exif\0\0", 6};

Decoded decode_png(std::string_view bytes);
Decoded decode_jpeg(std::string_view bytes);
/// From 1 to 8. Viewers take a broken one as 1, which is upright, and so does this.
int exif_orientation(std::string_view exif);
/// Refuses more than `max_image_pixels`.
void check_image_size(int64_t width, int64_t height);

/// From uint8 or uint16.
std::string encode_png(const Tensor& pixels);
std::string encode_jpeg(const Tensor& pixels, int quality);

}  // namespace brim::detail
