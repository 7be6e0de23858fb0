add_subdirectory(sys)
