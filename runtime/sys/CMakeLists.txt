stockade_module(sys FOLDERS . USES dep::yajl dep::cap dep::nl)
target_include_directories(stockade_sys SYSTEM PUBLIC ${fmt_INCLUDE_DIR})
target_include_directories(stockade_sys SYSTEM PRIVATE ${boost_INCLUDE_DIR})
# Keeps <locale> and its start-up work out of the program.
target_compile_definitions(stockade_sys PUBLIC "FMT_STATIC_THOUSANDS_SEPARATOR=','")
