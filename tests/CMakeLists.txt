add_subdirectory(unit)
add_subdirectory(probe)
add_subdirectory(integration)
add_subdirectory(fuzz)
