#include "brim/nn/image_codec.h"

#include <zlib.h>

#include <memory>

#include "brim/framework/check.h"
#include "brim/nn/image_segments.h"
#include "brim/ops/creation.h"

// stb's functions and settings stay private to this file, and its assertions do not end the process.
#define STBI_ASSERT(condition) brim::check(static_cast<bool>(condition), "cannot be decoded: its data is corrupt")
#define STBIW_ASSERT(condition) brim::check(static_cast<bool>(condition), "write_image: the encoder failed")
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#include <stb_image.h>
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

namespace brim::detail {
namespace {

struct Extent {
  explicit Extent(const Tensor& pixels)
      : height(static_cast<int>(pixels.size(0))),
        width(static_cast<int>(pixels.size(1))),
        channels(static_cast<int>(pixels.size(2))) {}

  int height, width, channels;
};

/// stb tries PNG first, and leaves that verdict standing where its JPEG decoder gives none.
std::string_view failure_reason() {
  const char* reason = stbi_failure_reason();
  return reason == nullptr || reason == std::string_view("Not a PNG") ? "it is corrupt" : reason;
}

void append_to_string(void* text, void* bytes, int count) {
  static_cast<std::string*>(text)->append(static_cast<const char*>(bytes), count);
}

std::string big_endian(uint32_t number) {
  return {static_cast<char>(number >> 24U), static_cast<char>(number >> 16U), static_cast<char>(number >> 8U),
          static_cast<char>(number)};
}

std::string png_chunk(const std::string& type, const std::string& content) {
  const std::string checked = type + content;
  return big_endian(content.size()) + checked + big_endian(png_checksum(checked));
}

/// stb writes 8 bits only.
std::string encode_deep_png(const Tensor& pixels) {
  const Extent size(pixels);
  const auto* sample = static_cast<const uint16_t*>(pixels.data());
  std::string rows;
  for (int row = 0; row < size.height; ++row) {
    rows += '\0';  // no filter
    for (int i = 0; i < size.width * size.channels; ++i, ++sample)
      rows += {static_cast<char>(*sample >> 8U), static_cast<char>(*sample)};
  }
  uLongf length = compressBound(rows.size());
  std::string packed(length, '\0');
  const int status = compress(reinterpret_cast<Bytef*>(packed.data()), &length,
                              reinterpret_cast<const Bytef*>(rows.data()), rows.size());
  check<MemoryError>(status == Z_OK, "write_image: out of memory");
  packed.resize(length);
  const char colour_type = std::array<char, 4>{0, 4, 2, 6}[size.channels - 1];
  const std::string header = big_endian(size.width) + big_endian(size.height) + std::string{16, colour_type, 0, 0, 0};
  return std::string(png_signature) + png_chunk("IHDR", header) + png_chunk("IDAT", packed) + png_chunk("IEND", "");
}

}  // namespace

Tensor decode_image(std::string_view bytes, int channels) {
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const auto length = static_cast<int>(bytes.size());
  const bool is_deep = stbi_is_16_bit_from_memory(data, length) != 0;
  int width = 0;
  int height = 0;
  int stored = 0;
  const std::unique_ptr<void, decltype(&stbi_image_free)> pixels(
      is_deep ? static_cast<void*>(stbi_load_16_from_memory(data, length, &width, &height, &stored, channels))
              : stbi_load_from_memory(data, length, &width, &height, &stored, channels),
      stbi_image_free);
  if (!pixels) fail("cannot be decoded: {}", failure_reason());
  return from_bytes(pixels.get(), {height, width, channels == 0 ? stored : channels}, is_deep ? uint16 : uint8);
}

std::string encode_png(const Tensor& pixels) {
  if (pixels.dtype() == uint16) return encode_deep_png(pixels);
  const Extent size(pixels);
  std::string bytes;
  const int success =
      stbi_write_png_to_func(append_to_string, &bytes, size.width, size.height, size.channels, pixels.data(), 0);
  check<MemoryError>(success != 0, "write_image: out of memory");
  return bytes;
}

std::string encode_jpeg(const Tensor& pixels, int quality) {
  const Extent size(pixels);
  std::string bytes;
  const int success =
      stbi_write_jpg_to_func(append_to_string, &bytes, size.width, size.height, size.channels, pixels.data(), quality);
  check(success != 0, "write_image: the encoder failed");
  return bytes;
}

}  // namespace brim::detail
