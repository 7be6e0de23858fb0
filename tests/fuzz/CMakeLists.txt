# Each NAME_fuzz.cpp defines LLVMFuzzerTestOneInput and is the target fuzz_NAME; its seeds are in
# seeds/NAME. The `fuzz` preset links libFuzzer. Other builds link replay.cpp, and run the seeds as
# a test, so that the targets keep compiling and a fixed crash stays fixed.
get_property(modules GLOBAL PROPERTY STOCKADE_MODULES)
if(NOT STOCKADE_FUZZ)
  add_library(fuzz_replay OBJECT replay.cpp)
  target_link_libraries(fuzz_replay PRIVATE stockade_sys)
endif()

add_custom_target(fuzzers)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzz.cpp)
foreach(source IN LISTS sources)
  string(REPLACE _fuzz.cpp "" name ${source})
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE ${modules})
  set_target_properties(fuzz_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(fuzzers fuzz_${name})
  if(STOCKADE_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
    add_test(NAME fuzz.${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
    set_tests_properties(fuzz.${name} PROPERTIES LABELS unit)
  endif()
endforeach()
target_link_libraries(fuzz_egress_dns PRIVATE stockade_wire)
target_link_libraries(fuzz_egress_http PRIVATE stockade_wire)
target_link_libraries(fuzz_layer PRIVATE stockade_archiver)
