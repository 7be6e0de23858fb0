stockade_module(seccomp FOLDERS . USES stockade_sys dep::seccomp)
