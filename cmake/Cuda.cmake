# Narrows `sources` to what the installed CUDA headers allow. No library is linked: they all load at run time.
option(BRIM_CUDA "Build the CUDA back end if the toolkit is found" ON)
find_path(BRIM_CUDA_INCLUDE_DIR nvrtc.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
find_path(BRIM_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${BRIM_CUDA_INCLUDE_DIR} ENV CUDNN_PATH PATH_SUFFIXES include)

# Keeps either the files that follow, which need `header`, or the one that stands in for them.
function(brim_cuda_part title header stand_in)
  set(unused ${ARGN})
  if(BRIM_CUDA AND EXISTS ${BRIM_CUDA_INCLUDE_DIR}/cuda.h AND EXISTS ${header})
    message(STATUS "${title}: with ${header}")
    cmake_path(GET header PARENT_PATH folder)
    set_source_files_properties(${ARGN}
      PROPERTIES COMPILE_OPTIONS "-idirafter${folder};-idirafter${BRIM_CUDA_INCLUDE_DIR}")
    set(unused ${stand_in})
  else()
    message(STATUS "${title}: left out")
  endif()
  list(TRANSFORM unused PREPEND ${PROJECT_SOURCE_DIR}/)
  list(REMOVE_ITEM sources ${unused})
  set(sources ${sources} PARENT_SCOPE)
endfunction()

# Without the driver no kernel can run, so the library need not carry them.
if(NOT (BRIM_CUDA AND EXISTS ${BRIM_CUDA_INCLUDE_DIR}/cuda.h))
  list(FILTER sources EXCLUDE REGEX "/backends/cuda/(attention|graph|kernels|libraries|passes)/")
endif()
brim_cuda_part("CUDA back end" ${BRIM_CUDA_INCLUDE_DIR}/nvrtc.h backends/cuda/runtime/driver_absent.cpp
  backends/cuda/runtime/driver.cpp backends/cuda/runtime/uploads.cpp backends/cuda/runtime/compiler.cpp)
brim_cuda_part(cuBLASLt ${BRIM_CUDA_INCLUDE_DIR}/cublasLt.h backends/cuda/libraries/cublas_absent.cpp backends/cuda/libraries/cublas.cpp)
brim_cuda_part(cuDNN ${BRIM_CUDNN_INCLUDE_DIR}/cudnn_graph.h backends/cuda/libraries/cudnn_absent.cpp backends/cuda/libraries/cudnn.cpp)
