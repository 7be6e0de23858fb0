# Builds with the project, or alone against the installed package.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET stockade::jail)
  project(stockade_vmm_example CXX)
  find_package(stockade REQUIRED)
endif()

add_executable(example-vmm vmm.cpp machine.cpp)
add_executable(example-vmm-spawner spawner.cpp)
foreach(program example-vmm example-vmm-spawner)
  target_link_libraries(${program} PRIVATE stockade::jail)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
