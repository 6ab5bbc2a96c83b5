set(examples accuracy classify_photo fashion_mnist)
# pad_modes draws its captions with this font.
find_path(EASY_FONT_INCLUDE_DIR stb_easy_font.h PATH_SUFFIXES stb)
if(EASY_FONT_INCLUDE_DIR)
  list(APPEND examples pad_modes)
  include_directories(SYSTEM ${EASY_FONT_INCLUDE_DIR})
endif()

foreach(example IN LISTS examples)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE brim::brim)
endforeach()
