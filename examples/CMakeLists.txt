foreach(example accuracy fashion_mnist)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE brim::brim)
endforeach()
