# Gives the target NAME::NAME for each library that has no CMake package, if it is found.
function(brim_find_plain_library name library header)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY AND NOT TARGET ${name}::${name})
    add_library(${name}::${name} UNKNOWN IMPORTED)
    set_target_properties(${name}::${name} PROPERTIES
      IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
  endif()
endfunction()

brim_find_plain_library(MiniZip minizip minizip/unzip.h)
brim_find_plain_library(EXIF exif libexif/exif-data.h)
