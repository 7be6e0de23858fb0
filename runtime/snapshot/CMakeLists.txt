stockade_module(snapshot FOLDERS . USES stockade_jail stockade_policy stockade_sys)

# Not a module: libarchive is shared, and stays out of the static runtime.
stockade_import(archive archive.h NONE archive)
stockade_import(zlib zlib.h NONE z)
stockade_import(zstd zstd.h NONE zstd)
add_library(stockade_archiver STATIC archiver/compression.cpp archiver/entries.cpp
  archiver/envelope.cpp archiver/export.cpp archiver/import.cpp archiver/layers.cpp
  archiver/tar_reader.cpp archiver/tar_writer.cpp archiver/tree_builder.cpp)
target_link_libraries(stockade_archiver PUBLIC stockade_snapshot dep::archive dep::zlib dep::zstd)
add_executable(stockade-snapshot archiver/main.cpp)
target_link_libraries(stockade-snapshot PRIVATE stockade_archiver)
