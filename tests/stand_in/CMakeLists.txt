# The stand-in for a GPU: a folder for BRIM_CUDA_LIBRARIES. It needs the real libraries, all but the driver.
foreach(library nvrtc cublasLt cudnn)
  find_library(BRIM_${library}_LIBRARY ${library} HINTS ${BRIM_CUDA_INCLUDE_DIR}/.. ${BRIM_CUDNN_INCLUDE_DIR}/..
    PATH_SUFFIXES lib64 lib)
  if(NOT BRIM_CUDA OR NOT BRIM_${library}_LIBRARY OR NOT BRIM_CUDA_INCLUDE_DIR OR NOT BRIM_CUDNN_INCLUDE_DIR)
    return()
  endif()
  list(APPEND real_libraries ${BRIM_${library}_LIBRARY})
endforeach()

file(GLOB stand_in_sources CONFIGURE_DEPENDS *.cpp)
add_library(stand_in MODULE ${stand_in_sources})
target_link_libraries(stand_in PRIVATE brim_headers fmt::fmt ${CMAKE_DL_LIBS} ${real_libraries})
# Newer releases of cuDNN link the driver, and find this by its name.
target_link_options(stand_in PRIVATE LINKER:-Bsymbolic,--no-as-needed,-soname,libcuda.so.1)
target_compile_options(stand_in PRIVATE -idirafter${BRIM_CUDA_INCLUDE_DIR} -idirafter${BRIM_CUDNN_INCLUDE_DIR})
set_source_files_properties(convolution.cpp cublas.cpp memory.cpp PROPERTIES COMPILE_OPTIONS -O3)
set(folder ${PROJECT_BINARY_DIR}/stand-in)
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${folder})

file(STRINGS ${BRIM_CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION ")
string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9]$" "\\1" major "${version}")
file(MAKE_DIRECTORY ${folder})
foreach(name libnvrtc.so.${major} libcublasLt.so.${major} libcudnn.so.9)
  file(CREATE_LINK libcuda.so.1 ${folder}/${name} SYMBOLIC)
endforeach()
