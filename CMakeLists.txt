cmake_minimum_required(VERSION 3.25)
project(stockade VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "An OCI container runtime and a jail for untrusted code")

# A warning that a newer compiler invents should not stop a user's build.
string(REGEX MATCH "^(GNU 12|Clang 19)\\." compiler_of_ci
  "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(compiler_of_ci)
  set(compiler_of_ci ON)
endif()
option(STOCKADE_WERROR "Treat compiler warnings as errors" ${compiler_of_ci})
option(STOCKADE_FUZZ "Link the fuzz targets with libFuzzer" OFF)
option(BUILD_TESTING "Build the tests" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# A command spends its time on page faults, not in loops, so the smaller program is the faster.
set(CMAKE_CXX_FLAGS_RELEASE "-Os -DNDEBUG -D_FORTIFY_SOURCE=2")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Designated initialisers leave members out on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
  -Wno-missing-field-initializers $<$<BOOL:${STOCKADE_WERROR}>:-Werror>
  -fstack-protector-strong -ffunction-sections -fdata-sections)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # g++ 12 reports these inside std::string and std::optional when it optimises.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized
    "$<$<CONFIG:Release>:-Wno-array-bounds;-Wno-stringop-overflow;-Wno-stringop-overread>")
else()
  # clang reports that libstdc++ 12's stable_sort uses a function that it deprecates itself.
  add_compile_options(-Wno-deprecated-declarations)
endif()
add_link_options(LINKER:--gc-sections LINKER:-z,relro,-z,now)

include(cmake/libraries.cmake)
include(cmake/modules.cmake)

add_subdirectory(runtime)
add_subdirectory(hooks)
add_subdirectory(bundle)
add_subdirectory(oci)
add_subdirectory(contrib/packaging)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(contrib/vmm)
endif()
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
