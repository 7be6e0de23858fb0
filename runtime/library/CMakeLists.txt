stockade_module(library FOLDERS . USES stockade_jail stockade_landlock stockade_seccomp stockade_sys)
target_include_directories(stockade_library PUBLIC include)
add_library(stockade::jail ALIAS stockade_library)

# What is installed: one archive of the modules above, and the one header.
set(objects library jail landlock policy seccomp sys)
list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:stockade_\\0>")
add_library(stockade-jail STATIC ${objects})
set_target_properties(stockade-jail PROPERTIES EXPORT_NAME jail LINKER_LANGUAGE CXX)
set(system_libraries seccomp cap yajl nl-3)
target_link_libraries(stockade-jail INTERFACE ${system_libraries})
target_compile_features(stockade-jail INTERFACE cxx_std_17)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stockade)
install(TARGETS stockade-jail EXPORT stockade INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/stockade TYPE INCLUDE)
install(EXPORT stockade NAMESPACE stockade:: FILE stockade-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(stockade-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/stockade-config-version.cmake DESTINATION ${package_dir})

# The pkg-config file finds the rest from its own place, so any prefix works.
file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN system_libraries " -l" link_flags)
configure_file(stockade.pc.in stockade.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/stockade.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
