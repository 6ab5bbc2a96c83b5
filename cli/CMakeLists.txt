file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(brim_cli ${sources})
target_link_libraries(brim_cli PRIVATE brim::brim CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(brim_cli PRIVATE BRIM_VERSION="${PROJECT_VERSION}")
# Parsing the arguments takes no time, and optimising the parser would take long.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
brim_compile_by_folder(brim_cli)
file(RELATIVE_PATH library_dir /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_target_properties(brim_cli PROPERTIES OUTPUT_NAME brim INSTALL_RPATH "$ORIGIN/${library_dir};$ORIGIN/${library_dir}/brim")
