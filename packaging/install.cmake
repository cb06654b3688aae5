# Two components: `runtime` runs packages, and `compiler` adds what makes them. `cpack` gives an archive of each.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rlxc)
file(RELATIVE_PATH prefix_from_pc /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)

function(rlxc_install component program target library)
  install(TARGETS ${program} COMPONENT ${component})
  install(TARGETS ${target} EXPORT rlxc-${component} COMPONENT ${component} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT rlxc-${component} NAMESPACE rlxc:: FILE ${component}-targets.cmake DESTINATION ${cmake_folder} COMPONENT ${component})
  configure_file(packaging/rlxc.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${component})
endfunction()

rlxc_install(runtime rlxc-run runtime rlxc_runtime)
if(RLXC_COMPILER)
  rlxc_install(compiler rlxc compiler rlxc)
endif()

write_basic_package_version_file(rlxc-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES packaging/rlxc-config.cmake ${PROJECT_BINARY_DIR}/rlxc-config-version.cmake DESTINATION ${cmake_folder} COMPONENT runtime)
install(DIRECTORY include/rlxc TYPE INCLUDE COMPONENT runtime)
install(FILES README.md LICENSE-APACHE LICENSE-MIT TYPE DOC COMPONENT runtime)
install(DIRECTORY docs TYPE DOC COMPONENT runtime)
install(FILES third_party/README.md TYPE DOC RENAME THIRD-PARTY.md COMPONENT runtime)

set(CPACK_GENERATOR TGZ)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
include(CPack)
