add_subdirectory(sys)
add_subdirectory(policy)
