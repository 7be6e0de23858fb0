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
  # Every command reads its relocations, and packed ones take a fiftieth of the pages.
  include(CheckLinkerFlag)
  check_linker_flag(CXX LINKER:--fatal-warnings,-z,pack-relative-relocs PACKS_RELOCATIONS)
  if(PACKS_RELOCATIONS)
    target_link_options(stockade PRIVATE $<$<CONFIG:Release>:LINKER:-z,pack-relative-relocs>)
  endif()
endif()
add_custom_command(TARGET stockade POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink stockade $<TARGET_FILE_DIR:stockade>/runtime)
