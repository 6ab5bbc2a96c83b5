# Gives MiniZip::MiniZip, since zlib's minizip has no CMake package.
find_path(MiniZip_INCLUDE_DIR minizip/unzip.h)
find_library(MiniZip_LIBRARY minizip)
if(MiniZip_INCLUDE_DIR AND MiniZip_LIBRARY AND NOT TARGET MiniZip::MiniZip)
  add_library(MiniZip::MiniZip UNKNOWN IMPORTED)
  set_target_properties(MiniZip::MiniZip PROPERTIES
    IMPORTED_LOCATION ${MiniZip_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${MiniZip_INCLUDE_DIR})
endif()
if(TARGET MiniZip::MiniZip)
  set(MiniZip_FOUND TRUE)
endif()
