# A user's project. check.cmake copies it out of the checkout and builds it against an installed Brim.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

if(LINKAGE STREQUAL static)
  find_package(brim REQUIRED COMPONENTS static)
else()
  find_package(brim 0.1 REQUIRED)
endif()
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE brim::${LINKAGE})
