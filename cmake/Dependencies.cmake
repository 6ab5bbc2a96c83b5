# Finds a package, or stops with the line that installs it.
macro(brim_require package debian_packages)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "Brim needs ${package}. On Debian or Ubuntu: sudo apt-get install ${debian_packages}")
  endif()
endmacro()

brim_require(dnnl "libdnnl-dev ocl-icd-opencl-dev" CONFIG)
brim_require(hwy libhwy-dev 1.0.3 CONFIG)
brim_require(fmt libfmt-dev CONFIG)
brim_require(nlohmann_json nlohmann-json3-dev CONFIG)
brim_require(CLI11 libcli11-dev CONFIG)
brim_require(ZLIB zlib1g-dev)
brim_require(OpenMP libomp-dev COMPONENTS CXX)

# stb is only headers, and has no CMake package.
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
if(NOT STB_INCLUDE_DIR)
  message(FATAL_ERROR "Brim needs stb. On Debian or Ubuntu: sudo apt-get install libstb-dev")
endif()
