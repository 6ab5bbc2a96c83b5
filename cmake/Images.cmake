# Keeps either the file that needs stb's headers or its stand-in. stb has no CMake package.
option(BRIM_IMAGES "Read and write PNG and JPEG files if stb is found" ON)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)

if(BRIM_IMAGES AND STB_INCLUDE_DIR)
  message(STATUS "PNG and JPEG: with ${STB_INCLUDE_DIR}/stb_image.h")
  set_source_files_properties(nn/image_codec.cpp
    PROPERTIES COMPILE_OPTIONS "-isystem;${STB_INCLUDE_DIR};-Wno-unused-function")
  list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/nn/image_codec_absent.cpp)
else()
  message(STATUS "PNG and JPEG: left out")
  list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/nn/image_codec.cpp)
endif()
