cmake_minimum_required(VERSION 3.25)
project(brim VERSION 0.1.0 DESCRIPTION "A small, very fast deep-learning framework" LANGUAGES C CXX)

option(BRIM_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BRIM_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(BRIM_BUILD_PYTHON "Build the Python package, for an interpreter that has nanobind" OFF)
option(BRIM_UNITY "Compile the sources of each folder together, which takes half as long" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, the wheel's build folder reuses what the others compiled.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE_PROGRAM})
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

# Designated initialisers leave options at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

# Sources say `brim/ops/pad.h`, as users do, so the build tree links each folder under that prefix.
set(layers framework ops autograd graph backends nn onnx optim data checkpoint distributed c_api)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/brim)
foreach(entry IN LISTS layers ITEMS brim.h brim_c.h extend.h matchers.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${PROJECT_BINARY_DIR}/include/brim/${entry} SYMBOLIC)
endforeach()

add_library(brim_headers INTERFACE)
target_compile_features(brim_headers INTERFACE cxx_std_20)
target_include_directories(brim_headers INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set(header_libraries dlpack::dlpack Eigen3::Eigen nlohmann_json::nlohmann_json)
set(private_libraries hwy::hwy hwy::hwy_contrib fmt::fmt ZLIB::ZLIB MiniZip::MiniZip ${CMAKE_DL_LIBS})
list(TRANSFORM layers APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
include(cmake/Cuda.cmake)
include(cmake/Images.cmake)
include(cmake/Mpi.cmake)
include(cmake/Processors.cmake)
add_library(brim_objects OBJECT ${sources})
set_target_properties(brim_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(brim_objects PRIVATE brim_headers ${header_libraries} ${private_libraries})
# Only the threads' own sources are compiled with OpenMP: Eigen would start more, and Clang 22 crashes on optim/.
list(APPEND private_libraries OpenMP::OpenMP_CXX)
set_source_files_properties(framework/runtime/openmp.cpp framework/runtime/threads.cpp
  PROPERTIES COMPILE_FLAGS "${OpenMP_CXX_FLAGS}")
# Without contraction, a product and a sum round alike in every kernel and on every processor.
target_compile_options(brim_objects PRIVATE -ffp-contract=off -fno-math-errno -fno-semantic-interposition -fno-plt)
# A program compiles its own copies of inline functions, so the library need not export them, or keep the unused ones.
set_target_properties(brim_objects PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(brim_objects PRIVATE -ffunction-sections)
# Only kernels repay the compile time of -O3.
set(kernel_sources ${sources})
list(FILTER kernel_sources INCLUDE REGEX /backends/cpu/)
list(FILTER kernel_sources EXCLUDE REGEX "/passes/|/linalg/|/onednn/|/algorithms\\.cpp$")
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release,MinSizeRel>:-O3>)
add_compile_options($<$<CONFIG:Release>:-O2>)
target_compile_options(brim_objects PRIVATE $<$<CONFIG:Release>:-O2>)
brim_compile_by_folder(brim_objects)

add_library(brim SHARED $<TARGET_OBJECTS:brim_objects>)
target_link_libraries(brim PUBLIC brim_headers PRIVATE ${private_libraries})
# Calls within the library go straight to their functions.
target_link_options(brim PRIVATE LINKER:-Bsymbolic-functions LINKER:--gc-sections
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(brim PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# A package puts the libraries that Brim needs there, where a program does not look for its own.
set_target_properties(brim PROPERTIES INSTALL_RPATH $ORIGIN/brim)
add_library(brim::brim ALIAS brim)

add_library(brim_archive STATIC $<TARGET_OBJECTS:brim_objects>)
set_target_properties(brim_archive PROPERTIES OUTPUT_NAME brim)

add_subdirectory(cli)
if(BRIM_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(BRIM_BUILD_PYTHON)
  brim_require(Python python3-dev 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  add_subdirectory(python_bindings)
endif()
include(cmake/Install.cmake)
if(BRIM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
