execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "Brim's Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# The package is whole in the build tree too, for the tests: put its parent on PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/brim)
file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/brim
  brim/*.py brim/*.pyi brim/py.typed)
file(GLOB_RECURSE links ${package}/*.py)
foreach(link IN LISTS links)
  if(NOT EXISTS ${link})  # its source is gone
    file(REMOVE ${link})
  endif()
endforeach()
foreach(source IN LISTS python_sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/brim/${source} ${package}/${source} SYMBOLIC)
endforeach()

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp functions/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_DOMAIN brim NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_core PRIVATE .)
brim_compile_by_folder(_core)
target_link_libraries(_core PRIVATE brim::brim fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(_core PRIVATE BRIM_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/lib/brim")

add_custom_command(OUTPUT ${package}/_core/__init__.pyi DEPENDS _core brim write_modules.py
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/write_modules.py $<TARGET_FILE:_core> ${package}/_generated)
add_custom_target(python_package ALL DEPENDS ${package}/_core/__init__.pyi brim_cli)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

# A wheel holds the component "python", with the library and the command inside the package.
install(TARGETS _core LIBRARY DESTINATION brim COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS brim_cli RUNTIME DESTINATION brim/bin COMPONENT python EXCLUDE_FROM_ALL)
install(FILES $<TARGET_FILE:brim> DESTINATION brim/lib RENAME $<TARGET_SONAME_FILE_NAME:brim>
  COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${package}/_core ${package}/_generated DESTINATION brim COMPONENT python EXCLUDE_FROM_ALL
  PATTERN __pycache__ EXCLUDE)
