stockade_module(landlock FOLDERS . watch learn log USES stockade_policy stockade_seccomp)
