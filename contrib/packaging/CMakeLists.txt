# Installing, and the .deb and tarball that `cpack` makes. The target `product` builds all of it.
include(GNUInstallDirs)
set(companions stockade-egress stockade-snapshot stockade-systemd)
add_custom_target(product DEPENDS stockade stockade-jail ${companions})

# The runtime looks for its companions at ../libexec/stockade, so these two folders are fixed.
install(TARGETS stockade DESTINATION bin)
install(TARGETS ${companions} DESTINATION libexec/stockade)

# Under these names the runtime reads the operator configs strict.json and vm.json.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
foreach(config strict vm)
  set(link ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stockade.${config})
  file(CREATE_LINK stockade ${link} SYMBOLIC)
  install(FILES ${link} DESTINATION bin)
endforeach()
install(PROGRAMS ${PROJECT_SOURCE_DIR}/contrib/vm-kernel.sh DESTINATION share/stockade)

install(DIRECTORY ../apparmor ../kubernetes DESTINATION ${CMAKE_INSTALL_DATADIR}/stockade)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "No man pages or completions: they need CMAKE_CROSSCOMPILING_EMULATOR")
else()
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  add_executable(write_manuals manuals.cpp)
  target_link_libraries(write_manuals PRIVATE stockade_cli)
  string(TIMESTAMP today %Y-%m-%d UTC) # SOURCE_DATE_EPOCH, where that is set.
  target_compile_definitions(write_manuals PRIVATE BUILD_DATE="${today}"
    COMPLETION_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}")
  set_target_properties(write_manuals PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_custom_command(OUTPUT ${generated}/stockade ${generated}/_stockade
    COMMAND write_manuals ${generated}
    DEPENDS write_manuals completion.sh completion.bash completion.zsh VERBATIM)
  add_custom_target(manuals ALL DEPENDS ${generated}/stockade)
  add_dependencies(product manuals)
  install(DIRECTORY ${generated}/man1 DESTINATION ${CMAKE_INSTALL_MANDIR})
  install(FILES ${generated}/stockade
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${generated}/_stockade DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The Stockade developers")
set(CPACK_PACKAGE_DESCRIPTION "A drop-in for runc under Podman, containerd, Docker and Kubernetes.
Annotations add a hardened jail, Landlock, an egress allow-list and snapshots.")
set(CPACK_PACKAGE_FILE_NAME stockade-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, uidmap")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "criu, kmod, nftables, qemu-system-x86, virtiofsd")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/debian_layout.cmake)
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)
