#include "brim/framework/check.h"
#include "brim/nn/image_codec.h"

namespace brim::detail {
namespace {

[[noreturn]] void refuse(std::string_view op) {
  fail<Error>(
      "{}: this build of Brim has no PNG or JPEG support; install stb (on Debian or Ubuntu: sudo apt-get install "
      "libstb-dev), and build Brim again",
      op);
}

}  // namespace

Tensor decode_image(std::string_view /*bytes*/, int /*channels*/) { refuse("read_image"); }
std::string encode_png(const Tensor& /*pixels*/) { refuse("write_image"); }
std::string encode_jpeg(const Tensor& /*pixels*/, int /*quality*/) { refuse("write_image"); }

}  // namespace brim::detail
