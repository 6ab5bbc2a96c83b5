# Keeps either the files that need oneDNN and Xbyak, or their stand-ins. Both pay only on x86-64.
string(COMPARE EQUAL "${CMAKE_SYSTEM_PROCESSOR}" x86_64 is_x86)
option(BRIM_ONEDNN "Run eager convolutions, and bfloat16 on AMX, on oneDNN" ${is_x86})

if(BRIM_ONEDNN)
  brim_require(dnnl "libdnnl-dev ocl-icd-opencl-dev" CONFIG)
  list(APPEND private_libraries DNNL::dnnl)
  list(FILTER sources EXCLUDE REGEX "/onednn/absent\\.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX /backends/cpu/onednn/)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/backends/cpu/onednn/absent.cpp)
endif()

if(is_x86)
  brim_require(xbyak libxbyak-dev CONFIG)
  list(APPEND header_libraries xbyak::xbyak)
  list(FILTER sources EXCLUDE REGEX "/cpu/.*_code_absent\\.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/cpu/.*/(assembler|machine_code|strip_code)\\.cpp$")
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Every such processor has NEON. When Highway chooses at run time, it asks for AES too, which a Raspberry Pi 4 lacks.
  add_compile_definitions(HWY_COMPILE_ONLY_STATIC TOOLCHAIN_MISS_SYS_AUXV_H)
  # GCC has a note on each pair of floats that is passed by value.
  add_compile_options(-Wno-psabi)
endif()
