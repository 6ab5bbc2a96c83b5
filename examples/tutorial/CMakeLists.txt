cmake_minimum_required(VERSION 3.25)
project(tutorial LANGUAGES CXX)

find_package(brim REQUIRED)
foreach(program train serve)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE brim::brim)
endforeach()

find_package(GTest CONFIG)
if(TARGET GTest::gmock_main)
  add_executable(denoiser_test denoiser_test.cpp)
  target_link_libraries(denoiser_test PRIVATE brim::brim GTest::gmock_main)
endif()
