cmake_minimum_required(VERSION 3.25)
project(stockade VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "An OCI container runtime and a jail for untrusted code")

option(STOCKADE_STATIC "Link the stockade program statically" ON)
option(STOCKADE_WERROR "Treat compiler warnings as errors" ON)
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

include(cmake/modules.cmake)

# stockade_import(NAME HEADER ARCHIVE SHARED): a system library as the target dep::NAME.
# It is the static archive in a static build, unless ARCHIVE is NONE.
function(stockade_import name header archive shared)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES libnl3 REQUIRED)
  if(STOCKADE_STATIC AND NOT archive STREQUAL NONE)
    find_library(${name}_LIBRARY lib${archive}.a REQUIRED)
  else()
    find_library(${name}_LIBRARY ${shared} REQUIRED)
  endif()
  add_library(dep::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(dep::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

stockade_import(yajl yajl/yajl_gen.h yajl_s yajl)
stockade_import(seccomp seccomp.h seccomp seccomp)
stockade_import(cap sys/capability.h cap cap)
stockade_import(nl netlink/netlink.h nl-3 nl-3)
find_path(fmt_INCLUDE_DIR fmt/core.h REQUIRED)
find_path(boost_INCLUDE_DIR boost/json/src.hpp REQUIRED)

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
