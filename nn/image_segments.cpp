#include "brim/nn/image_segments.h"

#include <zlib.h>

#include <algorithm>

#include "brim/framework/check.h"
#include "brim/nn/image.h"

namespace brim::detail {
namespace {

using namespace std::string_view_literals;

std::string_view part(std::string_view bytes, size_t start, size_t count) {
  check(start <= bytes.size() && count <= bytes.size() - start, "is truncated or corrupt");
  return bytes.substr(start, count);
}

size_t number_at(std::string_view bytes, size_t start, size_t count, bool is_big_endian = true) {
  const std::string_view digits = part(bytes, start, count);
  size_t number = 0;
  for (size_t i = 0; i < count; ++i)
    number = number << 8U | static_cast<uint8_t>(digits[is_big_endian ? i : count - 1 - i]);
  return number;
}

void check_extent(size_t width, size_t height) {
  check(width * height <= data::max_image_pixels, "its {} x {} pixels are past the limit of {}", width, height,
        data::max_image_pixels);
}

/// EXIF is a TIFF file, whose first directory may have the orientation. Viewers ignore a broken one, and so does this.
int orientation_in(std::string_view tiff) try {
  constexpr size_t orientation_tag = 0x112;
  constexpr size_t entry_bytes = 12;
  const auto number = [&](size_t start, size_t count) { return number_at(tiff, start, count, tiff.starts_with("MM")); };
  const size_t directory = number(4, 4);
  for (size_t i = 0, entry = directory + 2; i < number(directory, 2); ++i, entry += entry_bytes) {
    if (number(entry, 2) != orientation_tag) continue;
    const size_t orientation = number(entry + 8, number(entry + 2, 2) == 4 ? 4 : 2);  // type 4 is 32 bits wide
    return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
  }
  return 1;
} catch (const ValueError&) {
  return 1;
}

int inspect_png(std::string_view bytes) {
  int orientation = 1;
  for (size_t at = png_signature.size();;) {
    const size_t length = number_at(bytes, at, 4);
    const std::string_view chunk = part(bytes, at + 4, 4 + length);
    check(number_at(bytes, at + 8 + length, 4) == png_checksum(chunk),
          "is corrupt: the checksum of the chunk at byte {} is wrong", at);
    if (chunk.starts_with("IHDR")) check_extent(number_at(chunk, 4, 4), number_at(chunk, 8, 4));
    if (chunk.starts_with("eXIf")) orientation = orientation_in(chunk.substr(4));
    if (chunk.starts_with("IEND")) return orientation;
    at += 12 + length;
  }
}

/// Older versions of stb write past their tables if a segment lists too many codes.
void check_huffman_tables(std::string_view segment) {
  for (size_t at = 0; at < segment.size();) {
    size_t codes = 0;
    for (const char count : part(segment, at + 1, 16)) codes += static_cast<uint8_t>(count);
    check(codes <= 256, "is corrupt: a Huffman table has {} codes", codes);
    at += 17 + codes;
  }
}

int inspect_jpeg(std::string_view bytes) {
  constexpr size_t first_frame = 0xC0, progressive_frame = 0xC2, huffman_tables = 0xC4, last_frame = 0xCF;
  constexpr size_t first_restart = 0xD0, end_of_image = 0xD9, application_1 = 0xE1;
  int orientation = 0;
  for (size_t at = 2;;) {
    at = bytes.find_first_not_of('\xFF', bytes.find('\xFF', at));
    const size_t marker = number_at(bytes, at++, 1);
    if (marker == end_of_image) return std::max(orientation, 1);
    if (marker == 0 || (marker >= first_restart && marker < end_of_image)) continue;  // within a scan
    const std::string_view segment = part(bytes, at + 2, number_at(bytes, at, 2) - 2);
    at += 2 + segment.size();
    if (marker == huffman_tables) {
      check_huffman_tables(segment);
    } else if (marker >= first_frame && marker <= last_frame) {
      check(marker <= progressive_frame,
            "is a lossless, hierarchical or arithmetic-coded JPEG, which is not supported");
      check_extent(number_at(segment, 3, 2), number_at(segment, 1, 2));
    } else if (marker == application_1 && orientation == 0 && segment.starts_with("Exif\0\0"sv)) {
      orientation = orientation_in(segment.substr(6));
    }
  }
}

}  // namespace

uint32_t png_checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

int inspect_image(std::string_view bytes) {
  if (bytes.starts_with(png_signature)) return inspect_png(bytes);
  check(bytes.starts_with("\xFF\xD8"), "is not a PNG or JPEG file, whatever its name says; convert it to one");
  return inspect_jpeg(bytes);
}

}  // namespace brim::detail
