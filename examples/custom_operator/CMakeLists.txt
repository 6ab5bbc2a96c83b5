# A project of its own: copy this folder, and build it against an installed Brim.
cmake_minimum_required(VERSION 3.25)
project(custom_operator LANGUAGES CXX)
find_package(brim REQUIRED)

add_library(recurrence MODULE plugin.cpp)
target_link_libraries(recurrence PRIVATE brim::brim)

add_executable(smooth smooth.cpp)
target_link_libraries(smooth PRIVATE brim::brim)
