#include "brim/data/image_codec.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

[[noreturn]] void refuse(std::string_view op) {
  fail<Error>(
      "{}: this build of Brim has no PNG or JPEG support; install libpng, libjpeg-turbo and libexif (on Debian or "
      "Ubuntu: sudo apt-get install libpng-dev libjpeg-dev libexif-dev), and build Brim again",
      op);
}

}  // namespace

Decoded decode_png(std::string_view /*bytes*/) { refuse("read_image"); }
Decoded decode_jpeg(std::string_view /*bytes*/) { refuse("read_image"); }
int exif_orientation(std::string_view /*exif*/) { refuse("read_image"); }
std::string encode_png(const Tensor& /*pixels*/) { refuse("write_image"); }
std::string encode_jpeg(const Tensor& /*pixels*/, int /*quality*/) { refuse("write_image"); }

}  // namespace brim::detail
