# Narrows `sources` to a build with or without CUDA. Only the toolkit's headers are needed: the libraries load at run time.
option(BRIM_CUDA "Build the CUDA back end if the toolkit is found" ON)
find_path(BRIM_CUDA_INCLUDE_DIR nvrtc.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)

if(BRIM_CUDA AND EXISTS ${BRIM_CUDA_INCLUDE_DIR}/cuda.h)
  message(STATUS "CUDA back end: with the headers in ${BRIM_CUDA_INCLUDE_DIR}")
  list(FILTER sources EXCLUDE REGEX "/framework/cuda_absent\\.cpp$")
  set_source_files_properties(framework/cuda_driver.cpp framework/cuda_compiler.cpp
    PROPERTIES COMPILE_OPTIONS "-idirafter${BRIM_CUDA_INCLUDE_DIR}")
else()
  message(STATUS "CUDA back end: left out")
  list(FILTER sources EXCLUDE REGEX "/framework/cuda_(driver|compiler)\\.cpp$")
endif()
