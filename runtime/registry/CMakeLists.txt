stockade_module(registry FOLDERS . USES stockade_policy)

# For stockade-snapshot alone: libcurl is shared, and stays out of the static runtime.
stockade_import(curl curl/curl.h NONE curl)
stockade_module(registry_client FOLDERS client USES stockade_registry dep::curl dep::crypto)
