stockade_module(sys FOLDERS . USES dep::yajl dep::cap dep::nl)
target_include_directories(stockade_sys SYSTEM PUBLIC ${fmt_INCLUDE_DIR} ${boost_INCLUDE_DIR})
# The separator and FMT_USE_LOCALE keep <locale> and its start-up work out of the program.
if(EXISTS ${fmt_INCLUDE_DIR}/fmt/base.h)
  # This is fmt 11 or later. From 12.2, <fmt/core.h> declares fmt::format only on request.
  target_compile_definitions(stockade_sys PUBLIC FMT_USE_LOCALE=0 FMT_DEPRECATED_HEAVY_CORE)
else()
  target_compile_definitions(stockade_sys PUBLIC "FMT_STATIC_THOUSANDS_SEPARATOR=','")
endif()
