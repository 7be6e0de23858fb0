stockade_import(boost_test boost/test/unit_test.hpp boost_unit_test_framework
  boost_unit_test_framework)
get_property(modules GLOBAL PROPERTY STOCKADE_MODULES)

add_library(unit_support STATIC support/temp_dir.cpp)
target_link_libraries(unit_support PUBLIC ${modules} dep::boost_test)
if(NOT boost_test_LIBRARY MATCHES "\\.a$")
  target_compile_definitions(unit_support PUBLIC BOOST_TEST_DYN_LINK)
endif()
# Optimising tests doubles their compile time and finds nothing more.
target_compile_options(unit_support PUBLIC -O0 -U_FORTIFY_SOURCE)
add_library(unit_main OBJECT support/main.cpp)
target_link_libraries(unit_main PUBLIC unit_support)

# Each folder of *_test.cpp files is one program and one CTest test.
file(GLOB all_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM all_tests REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  set(sources ${all_tests})
  list(FILTER sources INCLUDE REGEX "^${folder}/")
  add_executable(unit_${folder} ${sources})
  target_link_libraries(unit_${folder} PRIVATE unit_main)
  target_compile_definitions(unit_${folder} PRIVATE
    FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  set_target_properties(unit_${folder} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME unit.${folder} COMMAND unit_${folder} --report_level=short)
  set_tests_properties(unit.${folder} PROPERTIES LABELS unit)
endforeach()
target_link_libraries(unit_egress PRIVATE stockade_wire)
target_link_libraries(unit_snapshot PRIVATE stockade_archiver)
