set(examples accuracy classify_photo fashion_mnist fine_tune fourier_operator generate keyword_spotter smollm unet)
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
target_link_libraries(smollm PRIVATE nlohmann_json::nlohmann_json)

find_package(Threads REQUIRED)
add_executable(serve serve.c)
target_link_libraries(serve PRIVATE brim::brim Threads::Threads)

# custom_operator/ and tutorial/ are projects of their own. The tests load the plug-in, and clang-tidy needs the commands.
if(BRIM_BUILD_TESTS)
  add_library(recurrence MODULE custom_operator/plugin.cpp)
  add_library(other_projects OBJECT EXCLUDE_FROM_ALL custom_operator/smooth.cpp
    tutorial/train.cpp tutorial/serve.cpp tutorial/denoiser_test.cpp)
  target_link_libraries(recurrence PRIVATE brim::brim)
  target_link_libraries(other_projects PRIVATE brim::brim)
endif()
