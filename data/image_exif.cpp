#include <libexif/exif-data.h>

#include <memory>

#include "brim/data/image_codec.h"
#include "brim/framework/util/check.h"

namespace brim::detail {

int exif_orientation(std::string_view exif) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), exif_data_unref);
  check<MemoryError>(data != nullptr, "read_image: out of memory");
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // it would add and convert entries
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(exif.data()), exif.size());
  // The second directory describes the thumbnail.
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < exif_format_get_size(entry->format)) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  uint32_t orientation = 1;
  if (entry->format == EXIF_FORMAT_SHORT || entry->format == EXIF_FORMAT_SSHORT) {
    orientation = exif_get_short(entry->data, order);
  } else if (entry->format == EXIF_FORMAT_LONG || entry->format == EXIF_FORMAT_SLONG) {
    orientation = exif_get_long(entry->data, order);
  }
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
}

}  // namespace brim::detail
