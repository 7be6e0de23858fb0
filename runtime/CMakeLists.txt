add_subdirectory(sys)
add_subdirectory(seccomp)
add_subdirectory(policy)
add_subdirectory(jail)
