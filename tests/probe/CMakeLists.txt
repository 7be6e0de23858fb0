# It runs in roots that contain no library, so it is static and free of sanitizers in every build.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(probe ${sources})
target_include_directories(probe PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(probe PRIVATE -fno-sanitize=all)
target_link_options(probe PRIVATE -fno-sanitize=all -static -s)
set_target_properties(probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
