foreach(example accuracy classify_photo fashion_mnist pad_modes)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE brim::brim)
endforeach()

target_include_directories(pad_modes SYSTEM PRIVATE ${STB_INCLUDE_DIR})
