stockade_module(egress FOLDERS .
  USES stockade_cgroup stockade_jail stockade_policy stockade_seccomp stockade_sys)

# What parses the container's bytes stands alone, for the fuzzers.
add_library(stockade_wire STATIC wire/dns_message.cpp wire/http_message.cpp
  wire/http_response.cpp)
target_link_libraries(stockade_wire PUBLIC stockade_egress)
# Beast 1.81 wrongly asserts that no piece ends one byte after a last chunk of "0\r\n".
target_compile_definitions(stockade_wire PRIVATE BOOST_DISABLE_ASSERTS)

# Not a module. These libraries read hostile input, so they are shared and get the system's updates.
stockade_import(cares ares.h NONE cares)
stockade_import(crypto openssl/crypto.h NONE crypto)
stockade_import(ssl openssl/ssl.h NONE ssl)
file(GLOB sources CONFIGURE_DEPENDS proxy/*.cpp)
add_library(stockade_proxy STATIC ${sources})
target_link_libraries(stockade_proxy
  PUBLIC stockade_wire dep::cares dep::ssl dep::crypto)
target_compile_definitions(stockade_proxy PRIVATE BOOST_ASIO_DISABLE_THREADS)
file(GLOB sources CONFIGURE_DEPENDS monitor/*.cpp)
add_executable(stockade-egress ${sources})
target_link_libraries(stockade-egress PRIVATE stockade_proxy)
if(STOCKADE_STATIC)
  # Loading and relocating these would take a tenth of a guarded container's start.
  target_link_options(stockade-egress PRIVATE -static-libstdc++ -static-libgcc)
endif()
