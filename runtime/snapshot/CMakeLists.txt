stockade_module(snapshot FOLDERS . USES stockade_jail stockade_policy stockade_registry stockade_sys)

# For stockade-snapshot alone: libarchive is shared, and stays out of the static runtime.
stockade_import(archive archive.h NONE archive)
stockade_import(zlib zlib.h NONE z)
stockade_import(zstd zstd.h NONE zstd)
stockade_module(archiver FOLDERS archiver
  USES stockade_registry_client stockade_snapshot dep::archive dep::zlib dep::zstd)
add_executable(stockade-snapshot archiver/main.cpp)
target_link_libraries(stockade-snapshot PRIVATE stockade_archiver)
