#pragma once

#include <optional>
#include <string>

#include "brim/framework/tensor.h"

// An image is (channels, height, width). Its channels are grey, grey and alpha, RGB, or RGB and alpha.
namespace brim::data {

/// The channels to give. Alpha is dropped, and not blended, or else added as opaque.
enum class ImageMode : uint8_t { unchanged, gray, gray_alpha, rgb, rgb_alpha };

/// A file that claims more is refused before it is decoded.
inline constexpr int64_t max_image_pixels = int64_t{1} << 27U;

struct ReadImageOptions {
  ImageMode mode = ImageMode::unchanged;
  /// uint8 or uint16 over their whole range, or floating from 0 to 1. By default uint8, but uint16 for a 16-bit PNG.
  std::optional<DType> dtype = {};
  /// Turns a photo as its camera noted, which is how viewers show it.
  bool apply_exif_orientation = true;
};

/// Reads a PNG or JPEG file, whatever its name. Palettes and CMYK become RGB.
Tensor read_image(const std::string& path, const ReadImageOptions& options = {});

struct WriteImageOptions {
  /// For JPEG, from 1 to 100.
  int64_t quality = 90;
};

/// Writes a PNG or JPEG file, as the path's extension says. The image may also be (height, width).
/// It is uint8, bool, floating from 0 to 1 (beyond which it is clipped), or for PNG uint16. JPEG takes no alpha.
void write_image(const std::string& path, const Tensor& image, const WriteImageOptions& options = {});

}  // namespace brim::data
