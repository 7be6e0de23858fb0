# stockade_module(NAME FOLDERS dir... USES target... [OPTION...])
#
# Builds the sources in those folders as the static library stockade_NAME. They may include one
# another, the modules in USES, and what those modules use in turn. Any other #include of the
# project's headers fails the build. The options narrow or widen that:
#
#   PRIVATE_FOLDERS dir...    more folders of the module, which its users may not include
#   PRIVATE_USES target...    more dependencies, which its users may not include through it
#   FRIEND_OF target...       modules whose private folders and dependencies it may include
#
# A subfolder that no module lists, such as a companion program's, follows the rules of the module
# around it, and only other such subfolders of that module may include it.
function(stockade_module name)
  set(lists FOLDERS PRIVATE_FOLDERS USES PRIVATE_USES FRIEND_OF)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "${lists}")
  set(target stockade_${name})

  set(patterns ${arg_FOLDERS} ${arg_PRIVATE_FOLDERS})
  list(TRANSFORM patterns APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC ${arg_USES} ${arg_PRIVATE_USES})
  set_property(GLOBAL APPEND PROPERTY STOCKADE_MODULES ${target})

  file(RELATIVE_PATH here ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  foreach(list IN ITEMS arg_FOLDERS arg_PRIVATE_FOLDERS)
    list(TRANSFORM ${list} PREPEND "${here}/")
    list(TRANSFORM ${list} REPLACE "^/|/\\.$" "")
  endforeach()
  set(facts "list(APPEND modules ${target})\n")
  foreach(list IN LISTS lists)
    string(APPEND facts "set(${target}_${list} \"${arg_${list}}\")\n")
  endforeach()
  file(APPEND ${PROJECT_BINARY_DIR}/module_table.cmake "${facts}")
  add_dependencies(${target} check_includes)
endfunction()

file(WRITE ${PROJECT_BINARY_DIR}/module_table.cmake "")
add_custom_target(check_includes VERBATIM
  COMMAND ${CMAKE_COMMAND} -D root=${PROJECT_SOURCE_DIR}
    -D table=${PROJECT_BINARY_DIR}/module_table.cmake
    -P ${CMAKE_CURRENT_LIST_DIR}/check_includes.cmake)
