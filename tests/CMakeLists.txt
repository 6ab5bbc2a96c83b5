brim_require(GTest libgmock-dev CONFIG)
if(NOT TARGET GTest::gmock)
  message(FATAL_ERROR "Brim's tests need GoogleMock. On Debian or Ubuntu: sudo apt-get install libgmock-dev")
endif()

# Tests spend their time in the library, so optimising them would only slow the build.
add_compile_options(-O0)

add_library(brim_testing STATIC main.cpp testing.cpp)
target_link_libraries(brim_testing PUBLIC brim::brim GTest::gtest fmt::fmt)
target_include_directories(brim_testing PUBLIC .)
set(command $<TARGET_FILE:brim_cli>)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  file(GENERATE OUTPUT brim CONTENT "#!/bin/sh\nexec ${emulator} '${command}' \"$@\"\n"
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  set(command ${CMAKE_CURRENT_BINARY_DIR}/brim)
  set_source_files_properties(framework/resources_test.cpp PROPERTIES COMPILE_DEFINITIONS BRIM_EMULATED)
endif()
target_compile_definitions(brim_testing PUBLIC BRIM_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data" BRIM_CLI="${command}")

# One program per folder.
foreach(suite framework ops autograd graph nn optim data checkpoint pad cli portable toy_backend cuda)
  file(GLOB_RECURSE suite_sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  if(NOT suite STREQUAL cuda OR NOT CMAKE_CROSSCOMPILING)
    add_executable(${suite}_test ${suite_sources})
    target_link_libraries(${suite}_test PRIVATE brim_testing)
    brim_compile_by_folder(${suite}_test)
    add_test(NAME ${suite} COMMAND ${suite}_test --gtest_brief=1)
  endif()
endforeach()
add_dependencies(cli_test brim_cli)
# Their tests switch between the instruction sets.
target_link_libraries(ops_test PRIVATE hwy::hwy dlpack::dlpack)
target_link_libraries(pad_test PRIVATE hwy::hwy)
target_link_libraries(graph_test PRIVATE hwy::hwy)
target_link_libraries(nn_test PRIVATE hwy::hwy GTest::gmock)
target_sources(pad_test PRIVATE ops/layouts.cpp)

# The rest starts compilers, or other programs, of the machine that it is built for.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

file(GLOB samples CONFIGURE_DEPENDS ops/samples.cpp ops/samples/*.cpp)
target_sources(cuda_test PRIVATE ${samples} graph/random_program.cpp)
add_subdirectory(fuzz)

add_executable(distributed_test distributed/ranks_test.cpp cuda/on_gpu.cpp cuda/stand_in.cpp)
target_link_libraries(distributed_test PRIVATE brim_testing)
add_test(NAME distributed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/distributed/launch 2 $<TARGET_FILE:distributed_test>)
# Open MPI does not free all its memory.
set_tests_properties(distributed PROPERTIES ENVIRONMENT LSAN_OPTIONS=detect_leaks=0
  SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "skipped: no MPI")

add_executable(operator_reference ../tools/operator_reference.cpp)
target_link_libraries(operator_reference PRIVATE brim::brim fmt::fmt)
add_test(NAME operator_reference WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND sh -c
  "\"$0\" | diff docs/operators.md - || { echo 'docs/operators.md is stale: run ./dev operators'; exit 1; }"
  $<TARGET_FILE:operator_reference>)

file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/generic_lambda.cpp
  "#include <brim/brim.h>\nauto y = brim::hybridize([](auto x) { return x + 1; })(brim::ones({1}));\n")
add_test(NAME generic_lambda
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_BINARY_DIR}/include generic_lambda.cpp)
set_tests_properties(generic_lambda PROPERTIES
  PASS_REGULAR_EXPRESSION "name the types" FAIL_REGULAR_EXPRESSION "error: .*error: ")

file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/misspelt_gradient.cpp [[
#include <brim/extend.h>
using namespace brim::extend;
struct Same {
  static constexpr std::string_view name = "same";
  static constexpr Traits traits{};
  static Outputs infer(Arrays inputs) { return {inputs[0]}; }
  static void program(Arrays inputs, Program& program) { program.store(program.load(0, inputs[0].dtype)); }
  static brim::Tensors gradiant(const Backward& backward) { return {backward.grad()}; }
};
auto y = call(Same{}, {brim::ones({1})});
]])
add_test(NAME misspelt_gradient
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_BINARY_DIR}/include misspelt_gradient.cpp)
set_tests_properties(misspelt_gradient PROPERTIES
  PASS_REGULAR_EXPRESSION "one function named `gradient`" FAIL_REGULAR_EXPRESSION "error: .*error: ")

add_test(NAME install COMMAND ${CMAKE_COMMAND} -DBUILD_DIR=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR}
  -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${CMAKE_CXX_FLAGS} -P ${CMAKE_CURRENT_SOURCE_DIR}/install/check.cmake)

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
  add_test(NAME docs COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/docs/check_examples.py
    $<TARGET_FILE:brim> ${CMAKE_CXX_COMPILER} ${flags} -I${PROJECT_BINARY_DIR}/include)
else()
  add_test(NAME docs COMMAND ${CMAKE_COMMAND} -E echo "skipped: the examples are extracted with Python 3.10 or later")
  set_tests_properties(docs PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()

if(BRIM_BUILD_PYTHON)
  foreach(suite python release)
    add_test(NAME ${suite} COMMAND ${Python_EXECUTABLE} -m pytest --quiet tests/${suite}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()
  set_tests_properties(python release PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()

# The tests of the GPU run on its stand-in here. On a real one, the kit runs them.
add_subdirectory(stand_in)
if(TARGET stand_in)
  set(on_stand_in cuda distributed)
  if(BRIM_BUILD_PYTHON)
    add_test(NAME cuda_python COMMAND ${Python_EXECUTABLE} -m pytest --quiet tests/python/test_cuda.py tests/cuda_kit
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(cuda_python PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
    list(APPEND on_stand_in cuda_python)
    add_custom_target(cuda_kit_parts)
    add_dependencies(cuda_kit_parts accuracy brim_cli cuda_test distributed_test fashion_mnist python_package stand_in)
  endif()
  set_property(TEST ${on_stand_in} APPEND PROPERTY ENVIRONMENT
    BRIM_CUDA_LIBRARIES=${PROJECT_BINARY_DIR}/stand-in BRIM_CACHE_DIR=/dev/null BRIM_BRIEF_TESTS=1)
else()
  set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")
endif()
