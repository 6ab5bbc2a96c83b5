include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/brim)
install(TARGETS brim brim_headers brim_archive EXPORT brimTargets)
install(TARGETS brim_cli)
install(CODE "set(source [[${PROJECT_SOURCE_DIR}]])\nset(destination [[${CMAKE_INSTALL_INCLUDEDIR}]])")
install(SCRIPT cmake/InstallHeaders.cmake)
install(EXPORT brimTargets NAMESPACE brim:: DESTINATION ${package_dir})

configure_package_config_file(cmake/brimConfig.cmake.in brimConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(brimConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/brimConfig.cmake ${PROJECT_BINARY_DIR}/brimConfigVersion.cmake
  cmake/FindEXIF.cmake cmake/FindMiniZip.cmake DESTINATION ${package_dir})
