// libpng's error handler must not return. Here it throws, and the owner of libpng's state frees it.

#include <png.h>

#include <algorithm>
#include <array>

#include "brim/data/image_codec.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

/// No stream of zlib's grows more than this when it is inflated.
constexpr size_t max_compression = 1032;

class Png {
 public:
  explicit Png(bool writes) : writes_(writes) {
    const png_error_ptr refuse_to_read = [](png_structp, const char* why) { fail("cannot be decoded: {}", why); };
    const png_error_ptr refuse_to_write = [](png_structp, const char* why) { fail("write_image: {}", why); };
    const png_error_ptr ignore = [](png_structp, const char*) {};
    state = writes ? png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, refuse_to_write, ignore)
                   : png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, refuse_to_read, ignore);
    info = png_create_info_struct(state);
    check<MemoryError>(info != nullptr, "libpng cannot start");
    png_set_user_limits(state, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Brim limits the area, and not a side
  }
  ~Png() { writes_ ? png_destroy_write_struct(&state, &info) : png_destroy_read_struct(&state, &info, nullptr); }
  Png(const Png&) = delete;
  Png& operator=(const Png&) = delete;

  png_structp state = nullptr;
  png_infop info = nullptr;

 private:
  bool writes_;
};

void take_bytes(png_structp state, png_bytep destination, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(state));
  check(count <= rest.size(), "is truncated");
  std::copy_n(rest.begin(), count, destination);
  rest.remove_prefix(count);
}

void append_bytes(png_structp state, png_bytep bytes, size_t count) {
  static_cast<std::string*>(png_get_io_ptr(state))->append(bytes, bytes + count);
}

}  // namespace

Decoded decode_png(std::string_view bytes) {
  const Png png(false);
  std::string_view rest = bytes;
  png_set_read_fn(png.state, &rest, take_bytes);
  png_set_crc_action(png.state, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
  // Text and colour profiles are skipped, whatever their size, and are not inflated.
  png_set_keep_unknown_chunks(png.state, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(png.state, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
  png_set_chunk_malloc_max(png.state, std::max(bytes.size(), png_get_chunk_malloc_max(png.state)));
  png_read_info(png.state, png.info);
  const int64_t width = png_get_image_width(png.state, png.info);
  const int64_t height = png_get_image_height(png.state, png.info);
  check_image_size(width, height);
  check(png_get_rowbytes(png.state, png.info) * height <= bytes.size() * max_compression,
        "is truncated: {} bytes cannot hold {} x {} pixels", bytes.size(), width, height);

  png_set_expand(png.state);  // a palette becomes RGB, 1 to 4 bits become 8, and a clear colour becomes alpha
  png_set_swap(png.state);    // to little-endian
  const int passes = png_set_interlace_handling(png.state);
  png_read_update_info(png.state, png.info);
  const DType dtype = png_get_bit_depth(png.state, png.info) == 16 ? uint16 : uint8;
  Decoded image{
      allocate(dense_array("read_image", dtype, Device(), {height, width, png_get_channels(png.state, png.info)}))};
  const Array& array = array_of(image.pixels);
  const int64_t row_bytes = array.bytes() / height;
  for (int64_t i = 0; i < passes * height; ++i) {
    png_read_row(png.state, array.as<png_byte>() + i % height * row_bytes, nullptr);
  }
  png_read_end(png.state, png.info);  // EXIF may follow the pixels

  png_uint_32 length = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png.state, png.info, &length, &exif) != 0) {
    image.exif = std::string(exif_header).append(exif, exif + length);
  }
  return image;
}

std::string encode_png(const Tensor& pixels) {
  constexpr std::array colour_types{PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                    PNG_COLOR_TYPE_RGB_ALPHA};
  const Array& array = array_of(pixels);
  const int64_t height = array.sizes[0];
  const Png png(true);
  std::string bytes;
  png_set_write_fn(png.state, &bytes, append_bytes, [](png_structp) {});
  png_set_IHDR(png.state, png.info, array.sizes[1], height, array.dtype == uint16 ? 16 : 8,
               colour_types[array.sizes[2] - 1], PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
               PNG_FILTER_TYPE_DEFAULT);
  png_write_info(png.state, png.info);
  png_set_swap(png.state);
  const int64_t row_bytes = array.bytes() / height;
  for (int64_t row = 0; row < height; ++row) png_write_row(png.state, array.as<png_byte>() + row * row_bytes);
  png_write_end(png.state, nullptr);
  return bytes;
}

}  // namespace brim::detail
