add_executable(library_driver driver.cpp)
target_link_libraries(library_driver PRIVATE stockade::jail)
set_target_properties(library_driver PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
