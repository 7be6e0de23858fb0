stockade_module(jail FOLDERS . layers USES stockade_seccomp stockade_sys)
