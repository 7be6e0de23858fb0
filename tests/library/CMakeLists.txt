add_executable(library_driver driver.cpp)
target_link_libraries(library_driver PRIVATE stockade::jail)
# UBSan checks a virtual call through a pipe, which a vCPU thread may not make.
target_compile_options(library_driver PRIVATE -fno-sanitize=vptr)
set_target_properties(library_driver PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
