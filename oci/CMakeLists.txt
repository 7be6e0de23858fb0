find_package(Git QUIET)
execute_process(COMMAND ${GIT_EXECUTABLE} describe --always --abbrev=12
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE commit
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS
  "STOCKADE_VERSION=\"${PROJECT_VERSION}\";STOCKADE_COMMIT=\"${commit}\"")

# Each module may include only those that it USES, and so only those above it here.
stockade_module(settings FOLDERS . USES stockade_sys)
stockade_module(state FOLDERS state USES stockade_bundle stockade_settings)
stockade_module(jail_command FOLDERS jail USES stockade_library)
# Only the commands may name an extension. All else reaches them through their table.
stockade_module(extensions FOLDERS extensions
  PRIVATE_FOLDERS extensions/hardened extensions/landlock extensions/egress extensions/snapshot
    extensions/notify extensions/vm
  USES stockade_state PRIVATE_USES stockade_egress stockade_jail_command stockade_library
    stockade_snapshot stockade_vm)
stockade_module(checkpoint FOLDERS checkpoint USES stockade_criu stockade_extensions)
stockade_module(executor FOLDERS executor executor/native PRIVATE_FOLDERS executor/vm
  USES stockade_checkpoint PRIVATE_USES stockade_vm)
stockade_module(lifecycle FOLDERS lifecycle USES stockade_executor)
stockade_module(reports FOLDERS reports reports/engines USES stockade_library stockade_lifecycle)
stockade_module(guest FOLDERS guest USES stockade_reports PRIVATE_USES stockade_vm)
stockade_module(cli FOLDERS cli cli/commands USES stockade_guest stockade_jail_command stockade_reports
  FRIEND_OF stockade_extensions)

add_executable(stockade cli/main.cpp)
target_link_libraries(stockade PRIVATE stockade_cli)
if(STOCKADE_STATIC)
  target_link_options(stockade PRIVATE -static-pie)
  include(CheckLinkerFlag)
  set(layout ${CMAKE_CURRENT_SOURCE_DIR}/layout.ld)
  check_linker_flag(CXX LINKER:-T,${layout} TAKES_LAYOUT)
  if(TAKES_LAYOUT)
    target_link_options(stockade PRIVATE LINKER:-T,${layout}
      LINKER:-Map=${CMAKE_CURRENT_BINARY_DIR}/stockade.map)
    set_property(TARGET stockade PROPERTY LINK_DEPENDS ${layout})
  endif()
  # libnl refers to these in functions that we never call. They would bring glibc's resolver along.
  foreach(lookup getaddrinfo getnameinfo getprotobyname getprotobynumber)
    target_link_options(stockade PRIVATE LINKER:--defsym,${lookup}=abort)
  endforeach()
  # Every command reads its relocations, and packed ones take a fiftieth of the pages.
  check_linker_flag(CXX LINKER:--fatal-warnings,-z,pack-relative-relocs PACKS_RELOCATIONS)
  if(PACKS_RELOCATIONS)
    target_link_options(stockade PRIVATE $<$<CONFIG:Release>:LINKER:-z,pack-relative-relocs>)
  endif()
endif()
add_custom_command(TARGET stockade POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink stockade $<TARGET_FILE_DIR:stockade>/runtime)
