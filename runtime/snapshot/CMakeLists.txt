stockade_module(snapshot FOLDERS . USES stockade_jail stockade_policy stockade_sys)

# Not a module: libarchive is shared, and stays out of the static runtime.
stockade_import(archive archive.h NONE archive)
add_library(stockade_archiver STATIC archiver/export.cpp archiver/import.cpp
  archiver/tar_writer.cpp)
target_link_libraries(stockade_archiver PUBLIC stockade_snapshot dep::archive)
add_executable(stockade-snapshot archiver/main.cpp)
target_link_libraries(stockade-snapshot PRIVATE stockade_archiver)
