# Finds the system's libraries, and decides between static and dynamic linking.

# The static program starts faster, but some distributions ship few static archives or none.
if(NOT DEFINED STOCKADE_STATIC)
  set(absent)
  foreach(archive IN ITEMS libc.a libstdc++.a libyajl_s.a libseccomp.a libcap.a libnl-3.a)
    unset(found)
    find_library(found ${archive} HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} NO_CACHE)
    if(NOT found)
      list(APPEND absent ${archive})
    endif()
  endforeach()
  if(absent)
    list(JOIN absent ", " absent)
    message(STATUS "Linking dynamically, for want of ${absent}")
    set(can_link_statically OFF)
  else()
    set(can_link_statically ON)
  endif()
endif()
option(STOCKADE_STATIC "Link the stockade program statically" ${can_link_statically})

# stockade_import(NAME HEADER ARCHIVE SHARED): a system library as the target dep::NAME.
# A static build prefers the static archive, unless ARCHIVE is NONE.
function(stockade_import name header archive shared)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES libnl3 REQUIRED)
  if(STOCKADE_STATIC AND NOT archive STREQUAL NONE)
    set(static lib${archive}.a)
  endif()
  find_library(${name}_LIBRARY NAMES ${static} ${shared} REQUIRED)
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
