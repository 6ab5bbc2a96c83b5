# Most of a source's compile time goes to its headers and their templates, so the sources of a folder are compiled as
# one. Their private names must therefore differ. A source with flags of its own, such as a kernel, stays by itself.
function(brim_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BRIM_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header.
  target_compile_options(${target} PRIVATE $<$<AND:$<BOOL:${BRIM_UNITY}>,$<CXX_COMPILER_ID:GNU>>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
