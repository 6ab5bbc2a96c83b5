# Gives EXIF::EXIF, since libexif has no CMake package.
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h)
find_library(EXIF_LIBRARY exif)
if(EXIF_INCLUDE_DIR AND EXIF_LIBRARY AND NOT TARGET EXIF::EXIF)
  add_library(EXIF::EXIF UNKNOWN IMPORTED)
  set_target_properties(EXIF::EXIF PROPERTIES
    IMPORTED_LOCATION ${EXIF_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${EXIF_INCLUDE_DIR})
endif()
