find_path(protozero_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
stockade_module(criu FOLDERS . USES stockade_sys)
target_include_directories(stockade_criu SYSTEM PRIVATE ${protozero_INCLUDE_DIR})
