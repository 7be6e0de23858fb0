stockade_module(jail FOLDERS . layers USES stockade_landlock stockade_seccomp stockade_sys)
