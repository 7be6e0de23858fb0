stockade_module(cgroup FOLDERS . USES stockade_sys)

stockade_import(systemd systemd/sd-bus.h NONE systemd)
add_executable(stockade-systemd companion/main.cpp companion/encode.cpp)
target_link_libraries(stockade-systemd PRIVATE stockade_cgroup dep::systemd)
if(STOCKADE_STATIC)
  # Loading libstdc++ would double the cost of starting it.
  target_link_options(stockade-systemd PRIVATE -static-libstdc++ -static-libgcc)
endif()
