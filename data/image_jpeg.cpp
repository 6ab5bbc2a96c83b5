// libjpeg's error handler must not return. Here it throws, and the owner of libjpeg's state frees it.

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "brim/data/image_codec.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"

// This needs <cstdio> before it.
#include <jpeglib.h>

// And this needs <jpeglib.h>.
#include <jerror.h>

namespace brim::detail {
namespace {

constexpr int exif_marker = JPEG_APP0 + 1;
/// Each scan of a progressive file costs a pass over the image, and may take only a few bytes. Encoders write about 10.
constexpr int max_scans = 500;

[[noreturn]] void refuse(j_common_ptr state) {
  check(state->err->msg_code != JWRN_JPEG_EOF, "is truncated");
  std::array<char, JMSG_LENGTH_MAX> why{};
  state->err->format_message(state, why.data());
  fail("{}: {}", state->is_decompressor != 0 ? "cannot be decoded" : "write_image", why.data());
}

/// libjpeg only warns where data is lost, and goes on with pixels that it makes up.
void refuse_if_pixels_are_lost(j_common_ptr state, int level) {
  if (level < 0) ++state->err->num_warnings;
  const int code = state->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_ARITH_BAD_CODE ||
      code == JWRN_MUST_RESYNC) {
    refuse(state);
  }
}

void limit_scans(j_common_ptr state) {
  check(reinterpret_cast<j_decompress_ptr>(state)->input_scan_number <= max_scans, "its scans are past the limit of {}",
        max_scans);
}

/// Stray bytes get a warning and are harmless, unless they were a scan whose marker is damaged.
bool has_lost_a_scan(const jpeg_decompress_struct& jpeg) {
  if (jpeg.err->num_warnings == 0 || jpeg.progressive_mode == 0) return false;
  return std::any_of(jpeg.coef_bits, jpeg.coef_bits + jpeg.num_components, [](const auto& missing_bits) {
    return std::ranges::any_of(missing_bits, [](int bits) { return bits != 0; });
  });
}

template <class State>
class Jpeg : public State {
 public:
  Jpeg() : State() {
    this->err = jpeg_std_error(&errors_);
    errors_.error_exit = refuse;
    errors_.emit_message = refuse_if_pixels_are_lost;
  }
  ~Jpeg() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<State*>(this))); }
  Jpeg(const Jpeg&) = delete;
  Jpeg& operator=(const Jpeg&) = delete;

 private:
  jpeg_error_mgr errors_{};
};

/// The inks are stored inverted, as Adobe's programs write them.
void cmyk_to_rgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
  for (size_t at = 0; at < inks.size(); at += 4) {
    for (size_t i = 0; i < 3; ++i) *rgb++ = (inks[at + i] * inks[at + 3] + 127) / 255;
  }
}

}  // namespace

Decoded decode_jpeg(std::string_view bytes) {
  Jpeg<jpeg_decompress_struct> jpeg;
  jpeg_create_decompress(&jpeg);
  jpeg_progress_mgr progress{.progress_monitor = limit_scans};
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_save_markers(&jpeg, exif_marker, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  check_image_size(jpeg.image_width, jpeg.image_height);
  check(jpeg.out_color_space != JCS_UNKNOWN, "its {} channels are not grey, RGB or CMYK", jpeg.num_components);
  const bool is_cmyk = jpeg.out_color_space == JCS_CMYK;

  Decoded image;
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view segment(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (image.exif.empty() && segment.starts_with(exif_header)) image.exif = segment;
  }

  jpeg_start_decompress(&jpeg);
  check(!has_lost_a_scan(jpeg), "is corrupt: one of its scans is lost");
  const int64_t width = jpeg.output_width;
  const int64_t channels = is_cmyk ? 3 : jpeg.output_components;
  image.pixels = allocate(dense_array("read_image", uint8, Device(), {jpeg.output_height, width, channels}));
  std::vector<uint8_t> inks(is_cmyk ? 4 * width : 0);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* row = array_of(image.pixels).as<uint8_t>() + jpeg.output_scanline * width * channels;
    JSAMPROW destination = is_cmyk ? inks.data() : row;
    jpeg_read_scanlines(&jpeg, &destination, 1);
    if (is_cmyk) cmyk_to_rgb(inks, row);
  }
  jpeg_finish_decompress(&jpeg);
  return image;
}

std::string encode_jpeg(const Tensor& pixels, int quality) {
  const Array& array = array_of(pixels);
  Jpeg<jpeg_compress_struct> jpeg;
  jpeg_create_compress(&jpeg);
  unsigned char* bytes = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&jpeg, &bytes, &length);
  jpeg.image_height = array.sizes[0];
  jpeg.image_width = array.sizes[1];
  jpeg.input_components = static_cast<int>(array.sizes[2]);
  jpeg.in_color_space = jpeg.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, quality, TRUE);
  // At such a quality, colours at half the resolution would be the larger loss.
  if (quality > 90) jpeg.comp_info[0].h_samp_factor = jpeg.comp_info[0].v_samp_factor = 1;

  jpeg_start_compress(&jpeg, TRUE);
  while (jpeg.next_scanline < jpeg.image_height) {
    JSAMPROW row = array.as<uint8_t>() + jpeg.next_scanline * array.sizes[1] * array.sizes[2];
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(bytes, std::free);
  return {bytes, bytes + length};
}

}  // namespace brim::detail
