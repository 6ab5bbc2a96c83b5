#pragma once

#include <cstdint>
#include <string_view>

// What stb skips in a file: checksums, limits and EXIF.
namespace brim::detail {

inline constexpr std::string_view png_signature = "\x89PNG\r\n\x1a\n";
uint32_t png_checksum(std::string_view bytes);

/// The EXIF orientation of a PNG or JPEG file, from 1 to 8. A ValueError says why a file is not to be decoded.
int inspect_image(std::string_view bytes);

}  // namespace brim::detail
