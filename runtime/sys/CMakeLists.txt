stockade_module(sys FOLDERS . USES dep::yajl dep::cap dep::nl)
target_include_directories(stockade_sys SYSTEM PUBLIC ${fmt_INCLUDE_DIR} ${boost_INCLUDE_DIR})
# The separator and FMT_USE_LOCALE keep <locale> and its start-up work out of the program.
if(EXISTS ${fmt_INCLUDE_DIR}/fmt/base.h)
  # This is fmt 11 or later. Version 12.2 deprecates two things that fmt 9 has no other way to do:
  # fmt::format from <fmt/core.h>, and the conversion of a format_string to a string_view.
  target_compile_definitions(stockade_sys PUBLIC
    FMT_USE_LOCALE=0 FMT_DEPRECATED_HEAVY_CORE FMT_DEPRECATED=)
else()
  target_compile_definitions(stockade_sys PUBLIC "FMT_STATIC_THOUSANDS_SEPARATOR=','")
endif()
