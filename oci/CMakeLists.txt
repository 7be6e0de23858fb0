find_package(Git QUIET)
execute_process(COMMAND ${GIT_EXECUTABLE} describe --always --abbrev=12
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE commit
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS
  "STOCKADE_VERSION=\"${PROJECT_VERSION}\";STOCKADE_COMMIT=\"${commit}\"")

get_property(modules GLOBAL PROPERTY STOCKADE_MODULES)
stockade_module(oci FOLDERS . cli cli/commands lifecycle state USES ${modules})

add_executable(stockade cli/main.cpp)
target_link_libraries(stockade PRIVATE stockade_oci)
if(STOCKADE_STATIC)
  target_link_options(stockade PRIVATE -static-pie)
  include(CheckLinkerFlag)
  set(layout ${CMAKE_CURRENT_SOURCE_DIR}/layout.ld)
  check_linker_flag(CXX LINKER:-T,${layout} TAKES_LAYOUT)
  if(TAKES_LAYOUT)
    target_link_options(stockade PRIVATE LINKER:-T,${layout})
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
