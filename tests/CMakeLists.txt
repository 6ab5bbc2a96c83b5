brim_require(GTest libgtest-dev CONFIG)

# Tests spend their time in the library, so optimising them would only slow the build.
add_compile_options(-O0)

add_library(brim_testing STATIC testing.cpp)
target_link_libraries(brim_testing PUBLIC brim::brim GTest::gtest fmt::fmt)
target_include_directories(brim_testing PUBLIC .)
target_compile_definitions(brim_testing PUBLIC
  BRIM_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data" BRIM_CLI="$<TARGET_FILE:brim_cli>")

# One program per folder.
foreach(suite framework ops autograd graph nn cli)
  file(GLOB_RECURSE suite_sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  if(suite_sources)
    add_executable(${suite}_test ${suite_sources})
    target_link_libraries(${suite}_test PRIVATE brim_testing)
    add_test(NAME ${suite} COMMAND ${suite}_test --gtest_brief=1)
  endif()
endforeach()
