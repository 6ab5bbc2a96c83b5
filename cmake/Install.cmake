include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/brim)
install(TARGETS brim brim_headers EXPORT brimTargets)
install(TARGETS brim_cli)
install(CODE "set(source [[${PROJECT_SOURCE_DIR}]])\nset(destination [[${CMAKE_INSTALL_INCLUDEDIR}]])")
install(SCRIPT cmake/InstallHeaders.cmake)
install(EXPORT brimTargets NAMESPACE brim:: DESTINATION ${package_dir})
install(DIRECTORY examples/tutorial DESTINATION ${CMAKE_INSTALL_DATADIR}/brim)

configure_package_config_file(cmake/brimConfig.cmake.in brimConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(brimConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/brimConfig.cmake ${PROJECT_BINARY_DIR}/brimConfigVersion.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/brim.pc.in brim.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/brim.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# A component of its own, since it needs Brim's dependencies installed, and the relocatable archive leaves it out.
install(TARGETS brim_archive EXPORT brimStaticTargets COMPONENT static)
install(EXPORT brimStaticTargets NAMESPACE brim:: DESTINATION ${package_dir} COMPONENT static)
install(FILES cmake/PlainLibraries.cmake DESTINATION ${package_dir} COMPONENT static)
